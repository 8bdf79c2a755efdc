"""When `num_workers="auto"` may load in the trainer, and what other iterators then see."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, TensorDataset

import shmloader
from shmloader._engine.workers import _trainer_can_load
from shmloader._runtime.epoch.sizing import WorkerCount
from shmloader.timeseries import Windows
from tests.support import Computed, unchanged


class Rows(TensorDataset):
    pass


def tensors():
    return TensorDataset(torch.arange(8))


def can_load(dataset, kind=shmloader.DataLoader, **options):
    settings = kind(dataset, num_workers="auto", **options)._epoch_settings()
    return _trainer_can_load(settings.job, settings.timeout)


def windows(**options):
    return Windows(np.arange(50.0), context=4, horizon=2, **options)


def test_only_where_no_code_of_the_users_runs(monkeypatch):
    joined = ConcatDataset([Subset(tensors(), [1]), tensors()])
    for dataset in range(8), np.ones(8), [{"x": 1}], joined, windows(), shmloader.SharedList([1]):
        assert can_load(dataset) and can_load(dataset, shmloader.Loader, batch_size=None)
    own = Computed(8, int)
    for dataset in own, Subset(own, [0]), Rows(torch.ones(8)), windows(transform=unchanged):
        assert not can_load(dataset)
    for options in {"collate_fn": unchanged}, {"worker_init_fn": int}, {"timeout": 5}:
        assert not can_load(tensors(), **options)
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda self, index: index)
    assert not can_load(tensors())


def test_workers_come_back_for_an_epoch_that_has_the_users_code():
    count = WorkerCount(2, 8)
    count.size, count._before = 0, (2, None)
    assert (count.for_epoch(lambda: True).size, count.for_epoch(lambda: False).size) == (0, 2)


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("sizes", [(0, 1), (1, 0), (0, 0)])
def test_each_iterator_has_a_size_of_its_own(monkeypatch, persistent, sizes):
    def update(count, totals):
        count._before, count.size = (1, None), wanted
        return wanted

    monkeypatch.setattr(WorkerCount, "update", update)
    monkeypatch.setattr("shmloader._runtime.epoch.self_sizing._CHECK_SECONDS", 0)
    options = {"num_workers": "auto", "persistent_workers": persistent}
    with shmloader.Loader(range(60), None, **options) as loader:
        iterators, seen = [iter(loader), iter(loader)], [[], []]
        for turn in range(6):
            wanted = sizes[turn % 2]
            seen[turn % 2] += itertools.islice(iterators[turn % 2], 21)
    assert seen == [list(range(60))] * 2
