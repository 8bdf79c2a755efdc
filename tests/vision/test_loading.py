"""Images through the loaders, in worker processes."""

import multiprocessing
import pickle
import re
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

import shmloader
from shmloader.vision import Decode, ImageFolder, fuse
from tests.vision.comparing import outcome, summary
from tests.vision.pictures import MEAN, STD, make_folder
from tests.vision.test_fuse import assert_same, training

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
Theirs = torchvision.datasets.ImageFolder


@pytest.fixture
def root(tmp_path):
    return make_folder(tmp_path / "images")


def two_epochs(loader_type, dataset, **options):
    torch.manual_seed(0)
    loader = loader_type(dataset, batch_size=4, shuffle=True, **options)
    return [batch for _ in range(2) for batch in loader]


def assert_same_batches(ours, theirs, **options):
    expected = two_epochs(torch.utils.data.DataLoader, theirs, **options)
    for batch, other in zip(
        two_epochs(shmloader.DataLoader, ours, **options), expected, strict=True
    ):
        assert type(batch) is type(other)
        assert_same(batch[0], other[0])
        assert_same(batch[1], other[1])


def v2_recipe(dtype):
    steps = [v2.ToImage(), v2.RandomResizedCrop(64), v2.ToDtype(dtype, scale=True)]
    return v2.Compose([*steps, v2.Normalize(MEAN, STD)])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "transform",
    [
        training(v1, size=64),
        training(v1, v1.RandAugment(), size=64),
        v1.Compose([training(v1), v1.RandomErasing()]),
        v2_recipe(torch.float32),
        v2_recipe(torch.bfloat16),
    ],
    ids=["plain", "randaugment", "erasing", "v2", "bfloat16"],
)
def test_batches_are_torchs_with_torchvision(root, transform, workers):
    assert_same_batches(ImageFolder(root, transform), Theirs(root, transform), num_workers=workers)


class Scales:
    """Travels to a process, and notes how many bytes the dataset takes on the same journey."""

    def __init__(self, dataset):
        self.dataset, self.sent = dataset, 0

    def __reduce__(self):
        self.sent = len(ForkingPickler.dumps(self.dataset))
        return int, ()


def test_spawned_workers_get_the_same_batches_and_no_copy_of_the_file_list(root):
    for index in range(2000):
        (root / "dog" / f"link{index}.jpg").symlink_to(root / "dog" / "0.jpg")
    dataset = ImageFolder(root, Decode(16, crop="random"))
    journey = multiprocessing.get_context("spawn").Process(
        target=id, args=(scales := Scales(dataset),)
    )
    journey.start()
    journey.join()

    def batches(context):
        options = {"seed": 1, "num_workers": 1, "multiprocessing_context": context}
        return [x for x, _ in shmloader.Loader(dataset, 4, sampler=range(0, 80, 10), **options)]

    np.testing.assert_array_equal(batches("spawn"), batches("fork"))
    assert 0 < scales.sent < 5000 < 100_000 < len(pickle.dumps(dataset))


def test_decode_fills_numpy_batches(root):
    decode = Decode(64, mean=MEAN, std=STD, dtype="float16", layout="HWC")
    dataset = ImageFolder(root, decode)
    [(images, labels)] = shmloader.Loader(dataset, batch_size=10, num_workers=1)
    expected = np.array([decode(path) for path, _ in dataset.samples])
    np.testing.assert_array_equal(images, expected, strict=True)
    assert labels.tolist() == dataset.targets


@pytest.mark.parametrize("kept", [0, 100, -20])
def test_a_bad_file_is_named_or_skipped(root, kept):
    path = root / "cat" / "2.jpg"
    path.write_bytes(path.read_bytes()[:kept])
    dataset = ImageFolder(root, training(v1, size=64))
    with pytest.raises(OSError, match=re.escape(str(path))):
        list(shmloader.DataLoader(dataset, batch_size=5, num_workers=1))
    with pytest.warns(match="2.jpg"):
        batches = list(shmloader.DataLoader(dataset, batch_size=5, num_workers=1, on_error="skip"))
    assert [labels.tolist() for _, labels in batches] == [[0] * 4, [1] * 5]


def test_images_of_different_sizes_fail_as_in_torch(root):
    loader = shmloader.DataLoader(ImageFolder(root, v1.ToTensor()), batch_size=4, num_workers=1)
    with pytest.raises(RuntimeError, match="equal size"):
        list(loader)


class Augmented:
    def __init__(self, samples, transform):
        self.samples, self.transform = samples, transform

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        image, label = self.samples[index]
        return self.transform(image), label


def test_random_crops_over_a_cache_of_decoded_images(root):
    decoded = shmloader.cache(ImageFolder(root, np.asarray), num_workers=1)
    transform = training(v1)
    assert_same_batches(Augmented(decoded, fuse(transform)), Theirs(root, transform), num_workers=2)


class Photos:
    """A tutorial's dataset, which keeps what it has opened and stands in for a bad file."""

    def __init__(self, root, transform):
        self.paths, self.transform, self.opened = sorted(root.glob("*/*")), transform, {}

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        if index not in self.opened:
            try:
                self.opened[index] = Image.open(self.paths[index]).convert("RGB")
            except OSError:
                self.opened[index] = Image.new("RGB", (50, 50))
        return self.transform(self.opened[index]), index


@pytest.mark.parametrize("context", [None, "fork", "spawn"])
def test_a_users_dataset_gets_the_native_steps(root, context):
    (root / "cat" / "2.jpg").write_bytes((root / "cat" / "2.jpg").read_bytes()[:-50])
    transform = training(v1, v1.ColorJitter(0.4, 0.4, 0.4, 0.1), v1.RandAugment())
    workers = int(context is not None)
    options = {"batch_size": 4, "num_workers": workers, "persistent_workers": bool(workers)}
    loader = shmloader.DataLoader(
        Photos(root, transform), multiprocessing_context=context, **options
    )
    stock = torch.utils.data.DataLoader(Photos(root, transform), **options)
    assert outcome(lambda: [*loader, *loader])[::2] == outcome(lambda: [*stock, *stock])[::2]
    # An epoch's first sample only shows that the dataset makes images, if it was cached.
    assert loader.stats()["fast_paths"]["ColorJitter"]["ran"] in (19, 20)
    loader.close()


def test_images_that_leave_a_dataset_are_plain(root):
    dataset = Photos(root, v1.Resize(30))
    [batch] = shmloader.DataLoader(dataset, batch_size=10, collate_fn=list)
    expected = Photos(root, v1.Resize(30))
    assert summary(batch) == summary([expected[index] for index in range(10)])
    assert summary(dataset.opened) == summary(expected.opened)
