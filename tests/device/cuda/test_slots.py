"""When slots are registered and reused, and what happens when the driver will not read them."""

import gc
import multiprocessing
import time

import pytest
import torch

from shmloader._transport.memory.ring import Slot
from shmloader.torch import _device
from tests.device.cuda.common import keep_the_stream_busy, on_device, on_host
from tests.device.stand_in import FAILS, GIVES_ZEROS
from tests.support import Computed, Rows, assert_rows, assert_same, row, wait_until


def test_the_stand_in_catches_a_slot_that_is_reused_early(cuda, monkeypatch):
    monkeypatch.setattr(_device.Link, "hold_until", lambda *_: None)
    cuda.copy_delay = 50_000
    loader = on_device(Rows(40), persistent_workers=True)
    batches = on_host(list(loader))
    with pytest.raises(AssertionError, match="is wrong"):
        assert_rows(batches, 20, 2)


def test_slots_are_registered_once_and_unregistered_before_they_go(cuda):
    with on_device(Rows(20), persistent_workers=True) as loader:
        for _ in range(3):
            assert_rows(on_host(loader), 10, 2)
        assert cuda.registrations == loader.stats()["slots_created"] <= 5
        assert (cuda.direct_copies, cuda.staged_copies) == (30, 0)
    assert not cuda.registered


def test_a_dropped_loader_unregisters_too(cuda):
    next(iter(on_device(Rows(20))))
    assert cuda.registrations
    wait_until(lambda: gc.collect() >= 0 and not cuda.registered)


def test_new_workers_inherit_no_registered_slot(cuda):
    loader = on_device(Rows(20))
    for _ in range(4):
        assert_rows(on_host(loader), 10, 2)
    assert cuda.registered <= 6 < cuda.registrations
    assert loader.stats()["restarts"] == 0


def test_copies_run_ahead_of_the_trainer(cuda):
    batches = iter(on_device(Rows(20), prefetch_factor=3))
    wait_until(lambda: cuda.direct_copies == 3)
    assert_rows(on_host(batches), 10, 2)


def test_the_stand_in_catches_pages_that_are_freed_while_registered(cuda, monkeypatch):
    monkeypatch.setattr(Slot, "free_pages_if_unused", lambda slot: slot.memory.discard())

    def two_epochs():
        with on_device(Rows(8)) as loader:
            on_host(loader), on_host(loader)

    process = multiprocessing.get_context("fork").Process(target=two_epochs)
    process.start()
    process.join()
    assert process.exitcode


def test_no_more_batches_wait_on_the_gpu_behind_a_slow_sample():
    dataset = Rows(60, hook=lambda index: time.sleep(1 if index == 4 else 0))
    loader = on_device(dataset, 1, num_workers=2, seeding="sample")
    assert_rows(on_host(loader), 60, 1)
    assert loader.stats()["slots_created"] > 2 * 2 + 4
    assert torch.cuda.max_memory_allocated() <= (2 * 2 + 4) * row(0).nbytes


def test_a_new_loader_reuses_the_last_ones_gpu_memory():
    reserved = []
    for _ in range(4):
        on_host(on_device(Rows(2), num_workers=0))
        torch.cuda.synchronize()
        reserved.append(torch.cuda.memory_reserved())
    assert len(set(reserved)) == 1


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        ({"register_error": 2}, "error 2"),
        ({"direct_fault": GIVES_ZEROS}, "other bytes"),
        ({"direct_fault": FAILS}, "failed .*invalid argument"),
        ({"direct_fault": FAILS, "sound_copies": 9}, "failed .*invalid argument"),
    ],
)
def test_a_broken_direct_path_falls_back_and_says_so(cuda, faults, reason):
    for name, value in faults.items():
        setattr(cuda, name, value)
    samples = [[row(n) * n, row(n + 1) * n] for n in range(10)]  # the first is all zeros
    with pytest.warns(RuntimeWarning, match=f"stages batches.*{reason}") as caught:
        loader = on_device(Computed(10, samples.__getitem__), None, persistent_workers=True)
        assert_same([on_host(batch) for batch in loader], samples)
    assert (len(caught), cuda.registered) == (1, 0)


def test_a_refused_registration_does_not_break_the_next_kernel(cuda):
    cuda.register_error = 2
    link = _device.Link(torch.device("cuda", 0))
    assert link.cuda.register(0, 4096) == 2
    keep_the_stream_busy()
