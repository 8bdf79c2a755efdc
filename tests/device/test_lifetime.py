"""The logic of `device=` and `pin_memory=`, against a double for the hardware."""

import collections
import dataclasses
import gc
import types

import numpy as np
import pytest
import torch

import shmloader
from shmloader.torch import _cuda, _dataloader, _device
from tests.device.fake_cuda import FakeCuda, OnDevice
from tests.support import (
    Augmented,
    Computed,
    DieOnce,
    Rows,
    assert_rows,
    assert_same,
    row,
    unchanged,
    wait_until,
)


@pytest.fixture
def cuda(monkeypatch):
    fake = FakeCuda()
    monkeypatch.setattr(_cuda, "visible_devices", lambda: 1)
    monkeypatch.setattr(_dataloader, "Cuda", lambda device: fake)
    return fake


def on_device(dataset, batch_size=2, **options):
    return shmloader.DataLoader(dataset, batch_size, device="cuda", **{"num_workers": 1, **options})


def drain(loader, cuda):
    batches = list(loader)
    cuda.synchronize()
    return batches


@pytest.mark.parametrize("options", [{}, {"num_workers": 0}, {"memory_limit": "150KiB"}])
def test_late_copies_read_the_right_bytes(cuda, options):
    batches = drain(on_device(Rows(40), **options), cuda)
    assert {type(batch) for batch in batches} == {OnDevice}
    assert_rows(batches, 20, 2)


def test_the_double_catches_a_slot_that_is_reused_early(cuda, monkeypatch):
    monkeypatch.setattr(_device.Link, "hold_until", lambda *_: None)
    cuda.delay = 0.05
    loader = on_device(Rows(40), persistent_workers=True)
    batches = drain(loader, cuda)
    with pytest.raises(AssertionError, match="is wrong"):
        assert_rows(batches, 20, 2)


def test_slots_are_registered_once_and_unregistered_before_they_go(cuda):
    with on_device(Rows(20), persistent_workers=True) as loader:
        for _ in range(3):
            assert_rows(drain(loader, cuda), 10, 2)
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
        assert_rows(drain(loader, cuda), 10, 2)
    assert len(cuda.registered) <= 6 < cuda.registrations


def test_copies_run_ahead_of_the_trainer(cuda):
    batches = iter(on_device(Rows(20), prefetch_factor=3))
    wait_until(lambda: cuda.direct_copies == 3)
    assert_rows(drain(batches, cuda), 10, 2)


@pytest.mark.parametrize(
    ("fault", "reason"), [({"register_code": 2}, "error 2"), ({"corrupts": True}, "other bytes")]
)
def test_a_broken_direct_path_falls_back_and_says_so(cuda, fault, reason):
    vars(cuda).update(fault)
    with pytest.warns(RuntimeWarning, match=f"stages batches.*{reason}") as caught:
        assert_rows(drain(on_device(Rows(20)), cuda), 10, 2)
    assert (len(caught), cuda.staged_copies) == (1, 10)


Named = collections.namedtuple("Named", "tensor text")


@dataclasses.dataclass(frozen=True)
class Record:
    tensor: torch.Tensor


class Graph:
    def __init__(self, edges):
        self.edges = edges

    def to(self, device):
        raise NotImplementedError


def test_nested_batches_and_no_view_of_a_registered_slot_escapes(cuda):
    sample = {
        "named": Named(row(1), "text"),
        "list": [row(2, 3), None, (Record(row(3)),)],
        "array": row(4).numpy(),
        "opaque": types.SimpleNamespace(tensor=row(5)),
        "graph": Graph(row(6)),
    }
    loader = on_device([sample], None, collate_fn=unchanged, persistent_workers=True)
    (batch,) = drain(loader, cuda)
    moved = [batch["named"].tensor, batch["list"][0], batch["list"][2][0].tensor]
    assert_same(moved, [each.as_subclass(OnDevice) for each in (row(1), row(2, 3), row(3))])
    assert (batch["named"].text, batch["list"][1], batch["graph"][0]) == ("text", None, "moved")
    left = [batch["array"], batch["opaque"].tensor.numpy(), batch["graph"][1].edges.numpy()]
    assert np.array_equal(left, [row(4), row(5), row(6)])
    assert cuda.registered
    assert not any(cuda.is_registered(array.ctypes.data) for array in left)


@pytest.mark.filterwarnings("ignore:shmloader worker")
def test_errors_restarts_and_states_pass_through_the_thread(cuda, tmp_path):
    def hook(index):
        DieOnce(tmp_path, 9)(index)
        if index == 2:
            raise KeyError(index)

    loader = on_device(Augmented(20, hook=hook))
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyError):
        next(batches)
    state, rest = loader.state_dict(), drain(batches, cuda)
    loader.load_state_dict(state)
    assert_same(drain(loader, cuda), rest)
    assert (len(rest), loader.stats()["restarts"]) == (8, 1)


def test_a_fatal_death_reaches_the_trainer(cuda, tmp_path):
    with pytest.raises(RuntimeError, match="SIGKILL"):
        list(on_device(Rows(20, hook=DieOnce(tmp_path, 5)), max_restarts=0))


def test_abandoned_epochs(cuda):
    with on_device(Rows(40), persistent_workers=True) as loader:
        for _ in range(5):
            next(iter(loader))
        assert_rows(drain(loader, cuda), 20, 2)


class PinsItself:
    def pin_memory(self):
        return "pinned"


def test_pin_memory_copies_out_of_the_slot(monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(torch.accelerator, "set_device_index", lambda index: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.Tensor.clone)
    dataset = Computed(10, lambda index: (row(index), PinsItself()))
    loader = shmloader.DataLoader(dataset, None, num_workers=2, pin_memory=True)
    batches = list(loader)
    assert_same(batches, [[row(index), "pinned"] for index in range(10)])
    assert loader.stats()["slots_held"] == 0
