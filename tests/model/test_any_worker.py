"""`AnyWorker`'s choices: how far ahead to load, and which batches workers share."""

import itertools
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from shmloader._runtime.epoch.schedule import MAX_DEEPENING, AnyWorker, Pace
from shmloader._runtime.pool.dispatch import Dispatcher
from shmloader._runtime.pool.task import Draw, Task

SLOW = Pace(load_seconds=0.4, step_seconds=0.0, bytes=1e4)
paces = st.none() | st.builds(Pace, st.floats(0, 10), st.floats(0, 1), st.floats(0, 1e9))


def schedule_of(workers, length=None, pace=SLOW, prefetch=2):
    schedule = AnyWorker(prefetch, in_order=True, length=length, pace=lambda: pace)
    schedule.resize(workers)
    return schedule


def parts_of(workers, length, pace, first=0):
    schedule = schedule_of(workers, length, pace)
    places = [schedule.place(number) for number in range(first, length)]
    assert {worker for worker, _ in places} == {None}
    return [parts for _, parts in places]


def test_slow_batches_are_shared_at_an_epochs_start_and_end():
    assert parts_of(4, 10, SLOW) == [4, 1, 1, 1, 1, 1, 1, 2, 2, 4]
    assert parts_of(4, 10, SLOW, first=5) == [4, 1, 2, 2, 4]  # as after a resume


def test_an_epoch_of_few_batches_is_shared_throughout():
    assert parts_of(8, 3, SLOW) == [8, 4, 8]


def test_batches_are_shared_less_and_less_as_loading_gets_ahead_of_the_trainer():
    parts = parts_of(12, 100, SLOW._replace(step_seconds=0.06))[:80]
    assert parts == sorted(parts, reverse=True)
    assert parts[1] > 1 and parts[30] == 1


def test_a_batch_is_not_shared_if_joining_it_would_cost_more():
    for pace in SLOW._replace(load_seconds=0.001), SLOW._replace(bytes=1e9):
        assert set(parts_of(4, 10, pace)) == {1}


@given(st.integers(1, 64), st.integers(1, 300), paces)
def test_a_batch_has_at_most_one_part_for_each_worker(workers, length, pace):
    assert all(1 <= parts <= workers for parts in parts_of(workers, length, pace))


@given(st.integers(1, 8), st.integers(1, 4), st.integers(0, 400))
def test_reading_ahead_past_a_slow_sample_is_bounded(workers, prefetch, fitting_memory):
    schedule, usual = schedule_of(workers, prefetch=prefetch), workers * prefetch
    while schedule.deepen(fitting_memory):
        pass
    assert schedule.capacity == max(usual, min(usual * MAX_DEEPENING, fitting_memory))
    schedule.resize(workers)
    assert schedule.capacity == usual


def test_the_first_shared_batch_is_joined_by_a_worker_with_nothing_else_to_do():
    dispatcher = Dispatcher(2, itertools.count(100))
    started = SimpleNamespace(greeted=True)
    workers = [SimpleNamespace(retiring=False, process=started, in_flight=[]) for _ in range(8)]
    for number, parts in enumerate(parts_of(8, 4, SLOW)):
        draw = Draw(number, list(range(64)), (0, 64 * number, 1), None)
        for part in dispatcher.split(Task(number, 0, None, draw, draw.indices, parts)):
            if worker := dispatcher.choose(part, workers):
                worker.in_flight.append((part, None))
    assert all(worker.in_flight[0][0].draw.number == 0 for worker in workers)
    assert [len(worker.in_flight) for worker in workers] == [1] + [2] * 7
