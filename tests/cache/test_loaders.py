"""`cache=` on the loaders: equal batches, the counts, and who shares one."""

import gc
import multiprocessing
import os
import random
import signal
import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
from torchvision import datasets, transforms

import shmloader
from shmloader._image.cache import store
from tests.cache.common import encoded, opened
from tests.cache.photos import COUNT, Photos

IMAGE_BYTES = 72 * 56 * 3


def epochs(loader, count=3):
    random.seed(0), torch.manual_seed(0)
    return [[np.asarray(batch).tobytes() for batch in loader] for _ in range(count)]


def counts(loader):
    stats = loader.stats()["cache"]
    return stats["hits"], stats["misses"]


def held_stores():
    links = [f"/proc/self/fd/{number}" for number in os.listdir("/proc/self/fd")]
    return sum("memfd:shmloader" in os.readlink(link) for link in links if os.path.exists(link))


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_batches_are_torchs(workers, persistent, native):
    options = {"shuffle": True, "num_workers": workers, "persistent_workers": persistent}
    with shmloader.DataLoader(Photos(), 4, cache="auto", native=native, **options) as loader:
        assert epochs(loader) == epochs(torch.utils.data.DataLoader(Photos(), 4, **options))
        assert counts(loader) == (2 * COUNT, COUNT)
        stats = loader.stats()["cache"]
        assert COUNT * IMAGE_BYTES < stats["bytes"] < 1.1 * COUNT * IMAGE_BYTES < stats["limit"]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_it_outlives_new_workers_and_killed_ones(method):
    options = {"num_workers": 1, "seeding": "sample", "seed": 0, "persistent_workers": True}
    loader = shmloader.Loader(Photos(), 4, cache="1MiB", multiprocessing_context=method, **options)
    with loader, shmloader.Loader(Photos(), 4, **options) as plain:
        found = epochs(loader, 1)
        os.kill(loader._engine.worker_pids()[0], signal.SIGKILL)
        with pytest.warns(RuntimeWarning):
            found += epochs(loader, 1)
        assert found == epochs(plain, 2)
        assert counts(loader) == (COUNT, COUNT) and loader.stats()["cache"]["limit"] == 1 << 20


@pytest.mark.parametrize("workers", [0, 1])
def test_images_that_are_written_straight_into_the_batch_are_counted(workers, tmp_path):
    (tmp_path / "class").mkdir()
    for seed in range(8):
        (tmp_path / "class" / f"{seed}.jpg").write_bytes(encoded(seed=seed, width=90, height=70))
    steps = [transforms.Resize(32), transforms.RandomCrop(24), transforms.ToTensor()]
    folder = datasets.ImageFolder(tmp_path, transforms.Compose(steps))
    options = {"num_workers": workers, "persistent_workers": bool(workers)}
    with shmloader.DataLoader(folder, 4, cache="auto", **options) as loader:
        found = []
        for each in loader, torch.utils.data.DataLoader(folder, 4, **options):
            torch.manual_seed(0)
            found.append(torch.cat([images for _ in range(2) for images, _ in each]))
        stats = loader.stats()
    assert torch.equal(*found) and counts(loader) == (8, 8)
    assert stats["decode_seconds"] > 0 and stats["decoded_bytes"] == 16 * 32 * 41 * 3


def test_half_the_room_gives_half_the_hits():
    limit = 4096 + COUNT // 2 * (IMAGE_BYTES + 300) + 500
    loader = shmloader.Loader(Photos(), 4, shuffle=True, cache=limit)
    epochs(loader)
    assert counts(loader) == (COUNT, 2 * COUNT)
    assert limit - IMAGE_BYTES < loader.stats()["cache"]["bytes"] <= limit


def test_it_stops_filling_while_no_file_has_come_twice(monkeypatch):
    monkeypatch.setattr(store, "_CHECK_EVERY_BYTES", 0)
    monkeypatch.setattr(store, "_PAUSE_SECONDS", 0)
    loader, used = shmloader.Loader(photos := Photos(), 4, cache="auto"), []
    files = photos.files
    for tail in 0, 1, 2, 0, 3:
        photos.files = [data + bytes(2 + 2 * tail) for data in files]
        epochs(loader, 1)
        used.append(loader.stats()["cache"]["bytes"] // (COUNT * IMAGE_BYTES))
    assert used == [1, 2, 2, 2, 3]


def test_closing_frees_it_and_the_option_can_change():
    gc.collect()
    before, loader = held_stores(), shmloader.Loader(Photos(), 4, cache="auto")
    assert loader.stats()["cache"] == {"bytes": 0, "limit": 0, "hits": 0, "misses": 0}
    epochs(loader, 1)
    assert held_stores() == before + 1
    loader.close()
    assert held_stores() == before and loader.stats()["cache"]["bytes"] == 0
    epochs(loader, 2)
    loader.cache = None
    epochs(loader, 1)
    assert counts(loader) == (COUNT, 2 * COUNT) and held_stores() == before


def test_enable_gives_it_to_torchs_loaders():
    loader = torch.utils.data.DataLoader(Photos(), 4)
    expected, before = epochs(loader), held_stores()
    shmloader.enable(cache="auto")
    try:
        assert epochs(loader) == expected and held_stores() == before + 1
        assert shmloader.DataLoader(Photos()).cache == "auto"
    finally:
        shmloader.disable()


def test_run_gives_it_to_every_loader():
    script = (
        "import shmloader; from tests.cache.photos import Photos; "
        "loader = shmloader.Loader(Photos(), 4); list(loader), list(loader); "
        "print(*loader.stats()['cache'].values())"
    )
    run = [sys.executable, "-m", "shmloader", "run", "--cache"]
    done = subprocess.run([*run, "2MiB", sys.executable, "-c", script], capture_output=True)
    assert done.stdout.split()[1:] == [b"%d" % each for each in (2 << 20, COUNT, COUNT)], done
    done = subprocess.run([*run, "lots", "train.py"], capture_output=True, text=True)
    assert done.returncode == 2 and "8GiB" in done.stderr


@pytest.mark.parametrize("value", [True, False, 0, -1, "", "lots", "8GiBs", float("nan"), [1]])
@pytest.mark.parametrize("make", [shmloader.Loader, shmloader.DataLoader, None])
def test_a_bad_value_shows_the_forms(make, value):
    with pytest.raises(ValueError, match=r'cache must be None, "auto", .*bytes .*"8GiB"'):
        make([1], cache=value) if make else shmloader.enable(cache=value)


def test_it_needs_native():
    loader = shmloader.Loader(Photos(), 4, cache="auto", native=False)
    with pytest.warns(RuntimeWarning, match="native=False"):
        epochs(loader, 1)
    assert loader.stats()["cache"]["limit"] == 0


def rank(pipe, environment):
    os.environ.update(environment)
    loader = shmloader.Loader(Photos(), 4, cache="auto")
    while pipe.recv():
        before = counts(loader)[0]
        epochs(loader, 1)
        pipe.send(counts(loader)[0] - before)


def test_only_the_ranks_of_one_job_on_one_machine_share_it():
    job = {"LOCAL_WORLD_SIZE": "3", "MASTER_ADDR": "localhost", "MASTER_PORT": str(os.getpid())}
    others = [{**job, "MASTER_PORT": "1"}, {**job, "GROUP_RANK": "1"}, {}]
    context, names, ranks = multiprocessing.get_context("fork"), os.listdir("/dev/shm"), []
    for environment in [job, job, job, *others]:
        ours, theirs = context.Pipe()
        ranks.append((context.Process(target=rank, args=(theirs, environment)), ours))
        ranks[-1][0].start()

    def hits(*numbers):
        for number in numbers:
            ranks[number][1].send(True)
        assert all(ranks[number][1].poll(60) for number in numbers)
        return [ranks[number][1].recv() for number in numbers]

    try:
        hits(0, 1)
        ranks[0][0].kill(), ranks[0][0].join()
        assert hits(2, 3, 4, 5) == [COUNT, 0, 0, 0]
    finally:
        for process, _ in ranks:
            process.kill(), process.join()
    assert not [name for name in set(os.listdir("/dev/shm")) - set(names) if "shmloader" in name]


@pytest.mark.parametrize("door", ["Pillow", "resized", "OpenCV"])
@pytest.mark.parametrize("name", ["JPEG", "WEBP"])
def test_without_it_decoding_is_measured_and_so_is_the_memory_that_it_would_take(name, door):
    files = [encoded(name, seed=seed, width=480, height=360) for seed in range(4)] * 8
    load = {
        "Pillow": lambda data: np.asarray(opened(data).crop((0, 300, 480, 360))),
        "resized": lambda data: np.asarray(opened(data).resize((240, 180))),
        "OpenCV": lambda data: cv2.imdecode(np.frombuffer(data, np.uint8), 1)[:8],
    }[door]

    class Images(list):
        def __getitem__(self, index):
            return load(files[index])

    opened(files[0])
    list(loader := shmloader.Loader(Images(files), 8))
    stats, is_resized = loader.stats(), (name, door) == ("JPEG", "resized")
    assert 0 < stats["decode_seconds"] <= stats["worker_cpu_seconds"]
    assert stats["decoded_bytes"] == 32 * 480 * 360 * 3 // (4 if is_resized else 1)
