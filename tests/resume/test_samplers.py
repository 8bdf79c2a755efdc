"""Samplers whose state the training loop changes, or holds no position, and odd kinds of index."""

import dataclasses
import itertools
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import shmloader
from tests.resume.test_exact import PicksFromWhatIsLeft, stored
from tests.support import Computed, assert_same


class Curriculum:
    limit = 10

    def __iter__(self):
        return iter(range(self.limit))

    def state_dict(self):
        return {"limit": torch.tensor(self.limit)}

    def load_state_dict(self, state):
        self.limit = int(state["limit"])


class Prioritised:
    def __init__(self, length, form):
        self.weights, self.at, self.form = np.ones(length), 0, form
        self.random = random.Random(0)

    def __iter__(self):
        while self.at < 40:
            self.at += 1
            yield self.form(self.random.choices(range(len(self.weights)), self.weights, k=4))
        self.at = 0

    def state_dict(self):
        return {"weights": self.weights.tolist(), "at": self.at, "random": self.random.getstate()}

    def load_state_dict(self, state):
        self.weights, self.at = np.array(state["weights"]), state["at"]
        self.random.setstate(state["random"])


def resumed(loader, make):
    other = make()
    other.load_state_dict(stored(loader.state_dict()))
    return other


def flat(batches):
    return [index for batch in batches for index in batch.tolist()]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", ["before the first", 1, 3, "after the last"])
def test_a_curriculum_keeps_its_stage_and_its_position(workers, stop):
    def make():
        return shmloader.DataLoader(range(100), 2, sampler=Curriculum(), num_workers=workers)

    loader, rest = make(), []
    if stop == "after the last":
        list(loader)
    elif stop != "before the first":
        batches = iter(loader)
        list(itertools.islice(batches, stop))
        rest = [list(range(2 * stop, 10))]
    loader.sampler.limit = 50
    other = resumed(loader, make)
    assert [flat(other) for _ in range(len(rest) + 1)] == [*rest, list(range(50))]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("length", [20, 3000])
@pytest.mark.parametrize("form", [list, np.array])
@pytest.mark.parametrize("stop", [1, 2, 13, 40])
def test_priorities_survive(workers, length, form, stop):
    def make():
        sampler = Prioritised(length, form)
        return shmloader.DataLoader(range(length), batch_sampler=sampler, num_workers=workers)

    def train(loader, batches):
        for batch in batches:
            loader.batch_sampler.weights[batch.numpy()] *= 0.01
            yield batch

    loader = make()
    batches = train(loader, loader)
    list(itertools.islice(batches, stop))
    other = resumed(loader, make)
    assert np.array_equal(other.batch_sampler.weights, loader.batch_sampler.weights)
    assert flat(train(other, other)) == flat(batches)
    assert flat(train(other, other)) == flat(train(loader, loader))


def test_a_state_after_the_last_batch_does_not_start_the_samplers_next_pass():
    def make():
        return shmloader.DataLoader(range(6), 2, sampler=PicksFromWhatIsLeft(6))

    loader = make()
    list(itertools.islice(loader, 3))
    assert list(resumed(loader, make)) == []


def test_a_class_is_not_trusted_for_its_name():
    class BatchSampler:
        def __init__(self, sampler):
            self.sampler, self.batch_size = sampler, 8

        def __iter__(self):
            indices = iter(self.sampler)
            while batch := list(itertools.islice(indices, 3)):
                yield batch

    sampler = BatchSampler(shmloader.ShardedSampler(100, shuffle=False))
    assert flat(shmloader.DataLoader(range(100), batch_sampler=sampler)) == list(range(100))


@dataclasses.dataclass
class Key:
    number: int


class Plain:
    def __init__(self, number):
        self.number = number


FORMS = {
    "bytes": lambda n: b"%d" % n,
    "dict": lambda n: {"row": n},
    "set": lambda n: frozenset({str(n), "a", "b"}),
    "dataclass": Key,
    "object": Plain,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_order_of_indices_that_are_not_numbers_is_checked(form):
    def make(order):
        sampler = [FORMS[form](number) for number in order]
        return shmloader.DataLoader(Computed(6, lambda _: 0), 2, sampler=sampler)

    loader = make(range(6))
    next(iter(loader))
    assert len(list(resumed(loader, lambda: make(range(6))))) == 2
    with pytest.raises(ValueError, match="another order"):
        iter(resumed(loader, lambda: make(reversed(range(6)))))


def test_a_datapipe_is_reseeded_even_with_the_last_epochs_seed():
    def epochs(kind):
        pipe = IterableWrapper(range(20)).shuffle().sharding_filter()
        loader = kind(pipe, num_workers=2, shuffle=True, persistent_workers=True)
        return [(torch.manual_seed(1), list(loader))[1] for _ in range(3)]

    assert_same(epochs(shmloader.DataLoader), epochs(data.DataLoader))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("before", "after", "steps"), [(2, 3, 4), (3, 2, 1)])
def test_a_samplers_own_world_size_may_change(before, after, steps):
    def make(rank, world_size):
        sampler = shmloader.ShardedSampler(61, rank=rank, world_size=world_size, remainder="keep")
        return shmloader.Loader(range(61), 2, sampler=sampler, num_workers=1)

    loaders = [make(rank, before) for rank in range(before)]
    seen = [flat(itertools.islice(loader, steps)) for loader in loaders]
    seen += [flat(resumed(loaders[0], partial(make, rank, after))) for rank in range(after)]
    assert sorted(itertools.chain(*seen)) == list(range(61))


def test_a_sampler_that_is_its_own_iterator_is_read_once():
    class Rewinds:
        at = 0

        def __iter__(self):
            return self

        def __next__(self):
            self.at = (self.at + 1) % 6
            if not self.at:
                raise StopIteration
            return self.at

    batches = shmloader.Loader(range(6), 2, sampler=Rewinds())
    assert flat(itertools.islice(batches, 10)) == [1, 2, 3, 4, 5]


def test_a_sampler_that_counts_an_index_too_late_is_refused():
    class Late(Curriculum):
        def __iter__(self):
            while self.limit < 40:
                yield self.limit
                self.limit += 1

    def make():
        return shmloader.DataLoader(range(40), 2, sampler=Late(), num_workers=1)

    loader = make()
    list(itertools.islice(loader, 3))
    with pytest.raises(ValueError, match="count an index before it yields it"):
        iter(resumed(loader, make))
