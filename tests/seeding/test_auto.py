"""`num_workers="auto"` with real workers. Its choices are tested in tests/model."""

import time

import pytest
import threadpoolctl
import torch
from torchvision import datasets, transforms

import shmloader
from tests.seeding.common import Draws, samples_of, seeded_loader, train
from tests.support import run_script, wait_until, workers_of
from tests.vision.pictures import make_folder


class Blocked(Draws):
    def __getitem__(self, index):
        time.sleep(0.03)
        return super().__getitem__(index)


def until_size(loader, is_reached):
    """The samples up to then."""
    samples = []
    for batch in loader:
        samples += samples_of(batch)
        if is_reached(loader.stats()["workers"]):
            return samples
    pytest.fail(f"the epoch ended with {loader.stats()['workers']} workers")


@pytest.mark.parametrize("persistent", [True, False])
def test_it_grows_on_slow_storage_and_keeps_its_size(persistent):
    torch.manual_seed(0)
    others = set(workers_of())
    options = {"num_workers": "auto", "max_workers": 6, "persistent_workers": persistent}
    with shmloader.DataLoader(Blocked(4000), 2, **options) as loader:
        samples = until_size(loader, lambda size: size == 6)
        batches = iter(loader)
        assert loader.stats()["workers"] == 6
        wait_until(lambda: next(batches) and len(set(workers_of()) - others) == 6)
    assert [samples] == train(seeded_loader(Draws(len(samples)), 2, 0), 1)[0]


def test_it_retires_every_worker_if_batches_are_cheap():
    with shmloader.DataLoader(range(10**6), 1, num_workers="auto") as loader:
        for expected, batch in enumerate(loader):
            assert batch.item() == expected
            if expected % 100 == 0 and loader.stats()["workers"] == 0:
                break
        assert loader.stats()["workers"] == 0


def test_it_leaves_descriptors_for_the_trainer(tmp_path):
    source = """
        import resource, time, shmloader
        from shmloader._transport.memory.machine import spare_descriptors

        class Slow:
            def __len__(self): return 500
            def __getitem__(self, index): time.sleep(0.05); return index

        resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
        loader = shmloader.Loader(Slow(), num_workers="auto")
        spare = min(spare_descriptors() for _ in loader)
        print(loader.stats()["workers"], spare)
    """
    workers, spare = map(int, run_script(tmp_path, source).split())
    assert workers > 4 and spare >= 30


def most_threads(samples):
    return max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())


def test_its_workers_have_one_thread_in_each_pool():
    with threadpoolctl.threadpool_limits(2):
        loader = shmloader.DataLoader(range(2), num_workers="auto", collate_fn=most_threads)
        assert list(loader) == [1, 1]


def test_the_native_image_path_gives_the_same_samples(tmp_path):
    steps = [transforms.RandomResizedCrop(24), transforms.RandomHorizontalFlip()]
    steps = transforms.Compose([*steps, transforms.ToTensor()])
    dataset = datasets.ImageFolder(make_folder(tmp_path / "images"), steps)
    stock = seeded_loader(dataset, 1, 0, native=False)
    expected = torch.cat([images for images, _ in stock])
    for workers in 0, "auto":
        loader = seeded_loader(dataset, 5, workers)
        assert torch.equal(torch.cat([images for images, _ in loader]), expected)
        assert any(step["ran"] for step in loader.stats()["fast_paths"].values())
