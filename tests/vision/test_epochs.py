"""What one epoch's workers have learned spares those of the next."""

import contextlib
import functools
import gc
import io
import os
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image
from torch.nn.modules.module import register_module_forward_hook
from torch.overrides import TorchFunctionMode
from torchvision import transforms
from torchvision.transforms import v2

import shmloader
from shmloader._accel import idling, libraries, ops, scope
from shmloader._accel.thread import current
from shmloader._adapters.torchvision import image_types
from shmloader.vision import fuse
from tests.support import Computed, assert_same
from tests.vision.pictures import encode, noise

JPEG = encode(noise(200, 260))
STEPS = transforms.Compose([transforms.RandomResizedCrop(32), transforms.ToTensor()])


def cropped(_):
    return STEPS(Image.open(io.BytesIO(JPEG)).convert("RGB"))


def epoch(loader):
    torch.manual_seed(0)
    return list(loader)


@pytest.fixture
def checkers(tmp_path, monkeypatch):
    """Gives the processes that have run a self-check since the last call."""
    log, check = tmp_path / "log", ops.self_check
    log.touch()
    gc.collect()  # for a file that a test has left open, workers would watch os.read and check anew

    def logged(*arguments):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        return check(*arguments)

    def take():
        pids = set(map(int, log.read_text().split()))
        log.write_text("")
        return pids

    monkeypatch.setattr(ops, "self_check", logged)
    for op in ops.OPS:
        op.forget()
    return take


def test_later_workers_inherit_the_self_checks(checkers):
    dataset, seen = Computed(8, cropped), []
    loader = shmloader.DataLoader(dataset, 4, num_workers=1)
    expected = epoch(torch.utils.data.DataLoader(dataset, 4, num_workers=1))
    for _ in range(3):
        assert_same(epoch(loader), expected)
        seen.append(checkers())
    assert len(seen[0] - {os.getpid()}) == 1 and seen[1:] == [set(), set()]
    assert loader.stats()["fast_paths"]["RandomResizedCrop"] == {"ran": 24, "declined": {}}


def test_a_function_that_is_swapped_between_epochs_is_checked_again(checkers, monkeypatch):
    flip = transforms.Compose([STEPS.transforms[0], transforms.RandomVerticalFlip(1), np.array])
    dataset = Computed(8, lambda _: flip(Image.open(io.BytesIO(JPEG)).convert("RGB")))
    loader = shmloader.DataLoader(dataset, 4, num_workers=1)
    epoch(loader)
    monkeypatch.setattr(transforms.functional, "vflip", transforms.functional.hflip)
    assert_same(epoch(loader), epoch(torch.utils.data.DataLoader(dataset, 4, num_workers=1)))
    counts = loader.stats()["fast_paths"]["RandomVerticalFlip"]
    assert counts == {"ran": 8, "declined": {ops.DIFFERS: 8}}


@pytest.mark.parametrize("workers", [0, 1])
def test_epochs_go_unwatched_while_nothing_is_gained_and_a_change_is_still_found(workers):
    dataset = Computed(8, lambda _: current.fetch is not None)
    loader = shmloader.DataLoader(dataset, 4, num_workers=workers)
    assert [bool(torch.cat(list(loader)).any()) for _ in range(3)] == [True, False, False]
    dataset.make = cropped
    for _ in range(7):
        list(loader)
    assert loader.stats()["fast_paths"]["RandomResizedCrop"]["ran"] == 16


@pytest.mark.parametrize(("seconds", "tries"), [(0, 1), (1000, 0)])
def test_a_long_idle_epoch_is_watched_again_once_that_costs_little(seconds, tries, monkeypatch):
    monkeypatch.setattr(idling, "_IDLE_SECONDS", seconds)
    idle = scope.Scope(True, idle_tallies={})
    assert sum(idle.run(lambda: current.fetch is not None) for _ in range(600)) == tries


def test_unwatched_batches_are_taken_to_decode_as_the_watched_ones_did():
    Image.fromarray(np.asarray(noise(200, 260))).save(file := io.BytesIO(), "WEBP")

    def load(_):
        return Image.open(io.BytesIO(file.getvalue())).getpixel((0, 0)), current.fetch is not None

    loader = shmloader.Loader(Computed(12, load), 2)
    watched = sum(batch[1].sum() for _ in range(2) for batch in loader)
    assert watched == 4 and loader.stats()["decoded_bytes"] == 24 * 200 * 260 * 3


def test_the_estimate_for_unwatched_batches_stays_within_the_time_that_they_took():
    Image.fromarray(np.asarray(noise(200, 260))).save(file := io.BytesIO(), "WEBP")

    def load(index):
        return Image.open(io.BytesIO(file.getvalue())).getpixel((0, 0))[0] if index < 4 else 0

    list(loader := shmloader.Loader(Computed(28, load), 2))
    stats = loader.stats()
    assert stats["decoded_bytes"] > 4 * 200 * 260 * 3
    assert 0 < stats["decode_seconds"] <= stats["worker_cpu_seconds"]


def as_tensor(_):
    image = torchvision.io.decode_image(torch.frombuffer(bytearray(JPEG), dtype=torch.uint8))
    return v2.functional.resize(image, [150, 150])


@pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")
def test_workers_can_use_several_threads_in_later_epochs(checkers):
    """OpenMP hangs in the fork of a thread that has used it, as this test's own thread may have."""

    def train():
        options = {"num_workers": 1, "worker_init_fn": lambda _: torch.set_num_threads(2)}
        dataset = Computed(2, lambda index: as_tensor(index).float().sum().item())
        loader = shmloader.DataLoader(dataset, None, timeout=10, **options)
        torch.set_num_threads(2)
        return list(loader), list(loader)

    usual = torch.get_num_threads()
    try:
        with ThreadPoolExecutor(1) as trainer:
            first, second = trainer.submit(train).result()
    finally:
        torch.set_num_threads(usual)
    assert first == second and os.getpid() not in checkers()


def test_the_trainers_modes_and_warnings_see_nothing_of_the_checks(checkers):
    class Recording(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            calls.append(func)
            return func(*args, **kwargs or {})

    calls, loader = [], shmloader.DataLoader(Computed(2, as_tensor), 2, num_workers=1)
    with warnings.catch_warnings(record=True, action="always") as given:
        filters, first = warnings.filters[:], list(loader)
        with Recording():
            second = list(loader)
        assert warnings.filters == filters
    assert_same(first, second)
    assert torch.nn.functional.interpolate not in calls
    assert not [each for each in given if "torchvision" in each.filename]


@pytest.mark.parametrize("limit", ["unset", 7])
def test_a_worker_keeps_the_trainers_limit_on_tracebacks(limit, monkeypatch):
    if limit != "unset":
        monkeypatch.setattr(sys, "tracebacklimit", limit, raising=False)
    dataset = Computed(1, lambda _: getattr(sys, "tracebacklimit", "unset"))
    assert list(shmloader.DataLoader(dataset, None, num_workers=1)) == [limit]


@contextlib.contextmanager
def doubles_by_default():
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


def negating_modules():
    return register_module_forward_hook(
        lambda *call: -call[2] if torch.is_tensor(call[2]) else None
    )


@pytest.mark.parametrize("setting", [doubles_by_default, negating_modules])
def test_a_global_setting_of_one_epoch_leaves_no_trace_in_the_next(setting, checkers):
    image_types.start.cache_clear()  # the tables that this process has learned
    steps = transforms.Compose([STEPS, transforms.Normalize((0.4,), (0.3,))])
    dataset = Computed(2, lambda _: steps(Image.open(io.BytesIO(JPEG)).convert("RGB")))
    loader = shmloader.DataLoader(dataset, 2, num_workers=1)
    expected = epoch(torch.utils.data.DataLoader(dataset, 2, num_workers=1))
    epoch(loader)
    with setting():
        epoch(loader)
    assert_same(epoch(loader), expected)
    assert loader.stats()["fast_paths"]["Normalize"]["ran"] == 4


def test_printing_a_fused_transform_under_such_a_setting_leaves_no_trace():
    loader = shmloader.DataLoader(dataset := Computed(2, cropped), 2)
    epoch(loader)
    image_types.start.cache_clear()
    with doubles_by_default():
        text = repr(fuse(STEPS))
    assert_same(epoch(loader), epoch(torch.utils.data.DataLoader(dataset, 2)))
    assert "native" not in text


def test_a_fork_waits_for_an_adapter_that_another_thread_is_loading(tmp_path, monkeypatch):
    (tmp_path / "slow_adapter.py").write_text("import time\ntime.sleep(0.4)\n")
    monkeypatch.syspath_prepend(tmp_path)
    load = functools.partial(libraries.load, libraries.row("numpy"), "slow_adapter")
    dataset = Computed(1, lambda _: load().__name__)
    loader = shmloader.DataLoader(dataset, None, num_workers=1, timeout=5)
    with ThreadPoolExecutor(1) as other:
        loading = other.submit(load)
        while "slow_adapter" not in sys.modules and not loading.done():
            time.sleep(0.001)
        assert list(loader) == ["slow_adapter"]
