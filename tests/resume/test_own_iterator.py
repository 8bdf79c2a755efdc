"""Datasets that are their own iterators, and datasets whose state cannot be taken."""

import itertools

import pytest
import torch
from torch.utils.data import IterableDataset

import shmloader
from tests.support import DieOnce


class Rewinds(IterableDataset):
    def __init__(self, hook=None):
        self.position, self.hook = 0, hook

    def __iter__(self):
        self.position = 0
        return self

    def __next__(self):
        if self.position == 20:
            raise StopIteration
        if self.hook:
            self.hook(self.position)
        self.position += 1
        return self.position - 1

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Defers(Rewinds):
    """A loaded state waits for the next `__iter__`."""

    start = 0

    def __iter__(self):
        self.position, self.start = self.start, 0
        return self

    def load_state_dict(self, state):
        self.start = state["position"]


def flat(batches):
    return [value for batch in batches for value in batch.tolist()]


@pytest.mark.parametrize("kind", [Rewinds, Defers])
@pytest.mark.parametrize("loader_class", [shmloader.DataLoader, shmloader.Loader])
@pytest.mark.parametrize("workers", [0, 1])
def test_resume_and_the_epoch_after_it(kind, loader_class, workers):
    first, second = (
        loader_class(kind(), 2, num_workers=workers, persistent_workers=bool(workers))
        for _ in range(2)
    )
    seen = flat(itertools.islice(first, 7))
    second.load_state_dict(first.state_dict())
    assert seen + flat(second) == flat(second) == list(range(20))


@pytest.mark.filterwarnings("ignore:.*restarted")
@pytest.mark.parametrize("kind", [Rewinds, Defers])
def test_restart(kind, tmp_path):
    loader = shmloader.DataLoader(kind(DieOnce(tmp_path, 15)), 2, num_workers=1)
    assert flat(loader) == list(range(20))
    assert loader.stats()["restarts"] == 1


def test_a_state_that_cannot_be_taken_is_reported_once(caplog):
    class Broken(Rewinds):
        def state_dict(self):
            raise KeyError("offset")

    assert flat(shmloader.DataLoader(Broken(), 2)) == list(range(20))
    (message,) = caplog.messages
    assert "Broken (KeyError: 'offset')" in message


@pytest.mark.filterwarnings("ignore:shmloader replays")
def test_a_modules_weights_are_not_taken_for_a_position():
    class Model(torch.nn.Linear, IterableDataset):
        def __iter__(self):
            return iter(range(6))

    first, second = (shmloader.DataLoader(Model(1, 1), 2) for _ in range(2))
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert flat(second) == [2, 3, 4, 5]
    assert second.dataset.weight != first.dataset.weight
