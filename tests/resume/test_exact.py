"""A loader that resumes from a state yields what the uninterrupted one would have."""

import io
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import shmloader
from tests.support import (
    Augmented,
    Computed,
    StatefulStream,
    Streamed,
    assert_same,
    draws,
    seed_everything,
    wait_until,
)

EPOCHS = 3


class CountingSampler(data.Sampler):
    """Counts its epochs by itself."""

    epoch_number = position = 0

    def __iter__(self):
        order = random.Random(self.epoch_number).sample(range(11), 11)
        while self.position < 11:
            self.position += 1
            yield order[self.position - 1]
        self.epoch_number, self.position = self.epoch_number + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch_number, "position": self.position}

    def load_state_dict(self, state):
        self.epoch_number, self.position = state["epoch"], state["position"]


class DrawsAsItGoes(data.Sampler):
    def __iter__(self):
        return (int(torch.randint(11, ())) for _ in range(11))


class ShufflesEachShard(data.Sampler):
    """Its first draws use no generator, and later ones do now and then."""

    def __iter__(self):
        yield from range(3)
        for shard in ([3, 4, 5, 6], [7, 8, 9, 10]):
            yield from random.sample(shard, 4)


class PicksFromWhatIsLeft(data.Sampler):
    """Its state says which samples are left, and a global generator says their order."""

    def __init__(self, length=11, ballast=0):
        self.length, self.left, self.ballast = length, [], "x" * ballast

    def __iter__(self):
        self.left = self.left or list(range(self.length))
        while self.left:
            yield self.left.pop(self.pick(len(self.left)))

    def pick(self, count):
        return random.randrange(count)

    def state_dict(self):
        return {"left": list(self.left), "ballast": self.ballast}

    def load_state_dict(self, state):
        self.left = list(state["left"])


class StaysAtItsEnd(Streamed):
    """Like Hugging Face's: a loaded state applies to one pass, and the end does not reset it."""

    position = start = 0

    def __iter__(self):
        self.position, self.start = self.start, 0
        for index in self.share()[self.position :]:
            self.position += 1
            yield self.sample(index)

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = self.start = state["position"]


def eleven():
    return Augmented(11, 2)


def seeded():
    return torch.Generator().manual_seed(4)


SOURCES = {
    "in order": lambda: (eleven(), {}),
    "shuffled": lambda: (eleven(), {"shuffle": True}),
    "own generator": lambda: (eleven(), {"shuffle": True, "generator": seeded()}),
    "sampler's generator": lambda: (
        eleven(),
        {"sampler": data.RandomSampler(range(11), generator=seeded())},
    ),
    "distributed": lambda: (eleven(), {"sampler": data.DistributedSampler(range(11), 2, 1)}),
    "sharded": lambda: (eleven(), {"sampler": shmloader.ShardedSampler(11, rank=1, world_size=2)}),
    "stateful sampler": lambda: (eleven(), {"sampler": CountingSampler()}),
    "lazy sampler": lambda: (eleven(), {"sampler": DrawsAsItGoes()}),
    "shard by shard": lambda: (eleven(), {"sampler": ShufflesEachShard()}),
    "stateful and lazy": lambda: (eleven(), {"sampler": PicksFromWhatIsLeft()}),
    "iterable": lambda: (Streamed(4), {}),
    "stateful iterable": lambda: (StatefulStream(4), {}),
    "stays at its end": lambda: (StaysAtItsEnd(4), {}),
    "datapipe": lambda: (IterableWrapper(range(11)).shuffle().sharding_filter(), {"shuffle": True}),
}


def stored(state):
    file = io.BytesIO()
    torch.save(state, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=True)


def train(loader, first_epoch=0):
    """Yields what happened at each step, the epoch to resume in, and the state after the step."""
    for epoch in range(first_epoch, EPOCHS):
        if hasattr(loader.sampler, "set_epoch"):
            loader.sampler.set_epoch(epoch)
        batches = iter(loader)
        yield None, epoch, loader.state_dict()
        for batch in batches:
            yield (batch, draws()), epoch, loader.state_dict()
        yield "end", epoch + 1, loader.state_dict()


def events(steps):
    return [event for event, _, _ in steps if event]


def assert_resumes(make_loader, choose):
    seed_everything(1)
    steps = list(train(make_loader()))
    for seed in (2, 3):  # the second time from a state of the resumed run
        stop = choose(len(steps))
        _, epoch, state = steps[stop]
        seed_everything(seed)
        loader = make_loader()
        loader.load_state_dict(stored(state))
        expected, steps = steps[stop + 1 :], list(train(loader, epoch))
        assert_same(events(steps), events(expected))
        if not steps:
            break


@st.composite
def arguments(draw):
    workers = draw(st.integers(0, 2))
    options = {"num_workers": workers, "batch_size": draw(st.sampled_from([None, 1, 2, 3]))}
    options["drop_last"] = bool(options["batch_size"]) and draw(st.booleans())
    if workers:
        options["persistent_workers"] = draw(st.booleans())
        options["prefetch_factor"] = draw(st.integers(1, 2))
    return options


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize("source", SOURCES)
@settings(max_examples=6)
@given(options=arguments(), choices=st.data())
def test_dataloader(source, options, choices):
    def make_loader():
        dataset, more = SOURCES[source]()
        return shmloader.DataLoader(dataset, **options, **more)

    assert_resumes(make_loader, lambda count: choices.draw(st.integers(0, count - 1)))


@settings(max_examples=8)
@given(arguments(), st.sampled_from([None, 5]), st.data())
def test_loader(options, seed, choices):
    def make_loader():
        dataset = Computed(11, lambda index: (index, draws()))
        return shmloader.Loader(dataset, shuffle=True, seed=seed, **options)

    assert_resumes(make_loader, lambda count: choices.draw(st.integers(0, count - 1)))


def test_out_of_order_loses_and_repeats_nothing(tmp_path):
    def first_waits(index):
        if index == 0:
            wait_until((tmp_path / "go").exists)
        return index

    def make_loader():
        return shmloader.DataLoader(Computed(20, first_waits), None, num_workers=2, in_order=False)

    loader, other = make_loader(), make_loader()
    batches = iter(loader)
    seen = [next(batches) for _ in range(7)]
    other.load_state_dict(stored(loader.state_dict()))
    (tmp_path / "go").touch()
    assert 0 not in seen
    assert sorted(seen + list(other)) == list(range(20))
