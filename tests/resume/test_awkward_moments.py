"""States taken during an interrupt, beside other loaders, or where a replay cannot be exact."""

import itertools
import os
import random
import signal

import pytest
from torch.utils import data

import shmloader
from tests.support import Augmented, StatefulStream, assert_same, draws, seed_everything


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


def test_a_sampler_with_too_many_random_draws_to_replay_warns():
    class Endless(data.Sampler):
        def __iter__(self):
            return (random.randrange(1000) for _ in itertools.count())

    loader = shmloader.DataLoader(range(1000), sampler=Endless())
    for _ in itertools.islice(loader, 200):
        random.random()
    loader.load_state_dict(loader.state_dict())
    with pytest.warns(RuntimeWarning, match="could not replay the sampler's order"):
        iter(loader)


def test_a_state_left_by_an_abandoned_epoch_warns():
    loader = shmloader.DataLoader(StatefulStream(6))
    next(iter(loader))
    iter(loader)
    resumed = shmloader.DataLoader(StatefulStream(6))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(RuntimeWarning, match="an earlier epoch was abandoned"):
        assert [int(index) for index, *_ in resumed] == [1, 2, 3, 4, 5]
