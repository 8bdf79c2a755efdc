"""States taken during an interrupt, beside other loaders, or where a replay cannot be exact."""

import itertools
import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils import data

import shmloader
from shmloader._runtime.state.stored import write
from tests.resume.test_exact import PicksFromWhatIsLeft, StaysAtItsEnd
from tests.resume.test_own_iterator import Rewinds
from tests.support import Augmented, Computed, StatefulStream, assert_same, draws, seed_everything


class Interrupting(data.BatchSampler):
    """Sends SIGUSR1 from within its seventh draw, which is the middle of a step."""

    armed = False

    def __iter__(self):
        for number, indices in enumerate(super().__iter__()):
            if number == 6 and self.armed:
                os.kill(os.getpid(), signal.SIGUSR1)
            yield indices


@pytest.mark.parametrize("raises", [False, True], ids=["in the handler", "after it"])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_state_from_the_middle_of_a_step_is_that_from_before_it(workers, raises):
    def make():
        seed_everything(0)
        sampler = Interrupting(data.RandomSampler(range(20)), 2, drop_last=False)
        return shmloader.DataLoader(Augmented(20, 2), batch_sampler=sampler, num_workers=workers)

    def handle(*_):
        if raises:
            raise KeyboardInterrupt
        stops.append((len(seen), loader.state_dict()))

    expected, loader, seen, stops = list(make()), make(), [], []
    loader.batch_sampler.armed = True
    before = signal.signal(signal.SIGUSR1, handle)
    try:
        for batch in loader:
            seen.append(batch)
    except KeyboardInterrupt:
        stops.append((len(seen), loader.state_dict()))
    finally:
        signal.signal(signal.SIGUSR1, before)
    ((count, state),) = stops
    resumed = make()
    resumed.load_state_dict(state)
    assert 0 < count < 10
    assert_same([*seen[:count], *resumed], expected)


@pytest.mark.parametrize("workers", [0, 2])
def test_a_second_resumed_loader_does_not_rewind_the_generators_again(workers):
    def make():
        options = {"batch_size": 2, "shuffle": True, "num_workers": workers}
        return [shmloader.DataLoader(Augmented(length, 2), **options) for length in (10, 4)]

    def run(*passes):
        return [(batch, draws()) for batches in passes for batch in batches]

    seed_everything(0)
    training, validation = make()
    run(training, validation)
    batches = iter(training)
    next(batches)
    states = [training.state_dict(), validation.state_dict()]
    expected = run(batches, validation, training)

    seed_everything(1)
    training, validation = make()
    training.load_state_dict(states[0])
    validation.load_state_dict(states[1])
    assert_same(run(training, validation, training), expected)


@pytest.mark.parametrize("shared_generator", [False, True])
def test_nor_does_one_that_was_cut_short(shared_generator):
    def make():
        generator = torch.Generator().manual_seed(0) if shared_generator else None
        return [
            shmloader.DataLoader(range(24), 4, mix, generator=generator) for mix in (True, False)
        ]

    training, validation = make()
    list(training), next(iter(validation))
    states = [training.state_dict(), validation.state_dict()]
    expected = [list(training), list(training)]

    training, validation = make()
    training.load_state_dict(states[0])
    validation.load_state_dict(states[1])
    first, _, second = list(training), list(validation), list(training)
    assert_same([first, second], expected)


def test_an_iter_that_was_interrupted_can_be_tried_again(monkeypatch):
    def make():
        sampler = shmloader.ShardedSampler(100)
        return shmloader.DataLoader(range(100), 4, sampler=sampler, num_workers=2)

    def interrupt():
        raise KeyboardInterrupt

    loader, resumed = make(), make()
    seen = list(itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "fork", interrupt)
        iter(resumed)
    assert_same([*seen, *resumed], list(make()))


@pytest.mark.parametrize("stop", [70, 250])
def test_a_large_state_and_many_random_draws_resume_exactly(stop):
    def make():
        sampler = PicksFromWhatIsLeft(300, ballast=500_000)
        return shmloader.DataLoader(range(300), None, sampler=sampler, num_workers=1)

    def run(batches):
        return [(index, random.random()) for index in batches]

    loader, resumed = make(), make()
    batches = iter(loader)
    run(itertools.islice(batches, stop))
    resumed.load_state_dict(loader.state_dict())
    assert run(batches) == run(resumed)


def test_a_state_that_omits_the_samplers_own_generator_is_refused():
    def make():
        sampler = PicksFromWhatIsLeft(100)
        sampler.pick = random.SystemRandom().randrange
        return shmloader.DataLoader(range(100), 4, sampler=sampler, num_workers=2)

    loader, resumed = make(), make()
    seen = list(itertools.islice(loader, 5))
    resumed.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match=r"another order.*strict=False"):
        iter(resumed)
    resumed.load_state_dict(loader.state_dict(), strict=False)
    with pytest.warns(RuntimeWarning, match="another order"):
        assert sorted(torch.cat([*seen, *resumed]).tolist()) == list(range(100))


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda row: [(i, 7) for i in row]])
def test_another_order_is_noticed_in_any_form_of_index(form):
    class Secret(data.Sampler):
        def __iter__(self):
            return map(form, np.random.default_rng().permutation(100).reshape(25, 4))

    loader = shmloader.DataLoader(Computed(100, lambda _: 0), batch_sampler=Secret())
    next(iter(loader))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="another order"):
        iter(loader)


def test_a_sampler_with_too_many_random_draws_to_replay_is_refused():
    class Endless(data.Sampler):
        def __iter__(self):
            return (random.randrange(1000) for _ in itertools.count())

    loader = shmloader.DataLoader(range(1000), sampler=Endless())
    for _ in itertools.islice(loader, 200):
        random.random()
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="global generators in over 128 draws"):
        iter(loader)


@pytest.mark.parametrize("kind", [StatefulStream, Rewinds, StaysAtItsEnd])
def test_an_epoch_after_an_abandoned_one_begins_where_it_would_have(kind):
    loader, resumed = (shmloader.DataLoader(kind(0 if kind is Rewinds else 6)) for _ in "ab")
    next(iter(loader))
    batches = iter(loader)
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(batches), list(resumed))


@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (0, {}),
        (0, {"seeding": "sample"}),
        (1, {"generator": True}),
        (1, {"seeding": "sample", "persistent_workers": True}),
    ],
)
def test_an_interrupt_at_any_call_leaves_a_state_that_resumes(workers, options):
    """Python runs a signal's handler as a function starts and as a built-in one returns."""

    def make():
        seed_everything(0)
        own = {"generator": torch.Generator().manual_seed(1)} if "generator" in options else {}
        dataset = Computed(5, lambda index: (index, random.random()))
        return shmloader.DataLoader(dataset, 2, True, num_workers=workers, **options | own)

    def at_each_call(frame, event, argument):
        is_ours = "shmloader" in Path(frame.f_code.co_filename).parts[-4:-1]
        if event in ("call", "c_return") and is_ours and os.getpid() == trainer:
            stops.append((len(seen), loader._engine.capture(settings)))

    def two_epochs(loader, seen):
        while seen.count("end") < 2:
            batches = iter(loader)  # kept, since its __del__ would run before "end" is noted
            for batch in batches:
                seen += [batch]
            seen += ["end"]
        return seen

    loader, seen, stops, trainer = make(), [], [], os.getpid()
    settings = loader._epoch_settings()
    sys.setprofile(at_each_call)
    try:
        two_epochs(loader, seen)
    finally:
        sys.setprofile(None)
    distinct = {repr(stop): stop for stop in stops}
    assert len(stops) > 200 and len(distinct) >= len(seen)
    for count, state in distinct.values():
        resumed = make()
        resumed.load_state_dict(write(state))
        assert_same(two_epochs(resumed, seen[:count]), seen)


def test_of_two_like_loaders_only_the_first_sets_the_generators():
    def make():
        generators = (torch.Generator().manual_seed(0) for _ in "ab")
        return [shmloader.DataLoader(range(10), 5, generator=each) for each in generators]

    def run(loaders):
        return [draws() for loader in loaders for _ in loader]

    loaders, resumed = make(), make()
    run(loaders)
    for old, new in zip(loaders, resumed, strict=True):
        new.load_state_dict(old.state_dict())
    assert run(loaders) == run(resumed)
