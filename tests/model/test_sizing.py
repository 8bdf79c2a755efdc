"""The real `WorkerCount`, on a simulated machine whose best size can be worked out."""

import random
from dataclasses import dataclass, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from shmloader._runtime.epoch.sizing import Totals, WorkerCount

MOST, TICK = 64, 0.05


@dataclass(frozen=True)
class Machine:
    """Times are for one batch, in seconds."""

    cores: int = 2
    cpu: float = 0.01
    blocked: float = 0.0
    step: float = 0.0  # the trainer sleeps, as it does while a GPU works
    receiving: float = 1e-4
    channels: int = 1000  # reads that the storage serves at a time
    in_trainer: float = 1.0  # how much slower a batch is made there
    reports_cpu_wait: bool = True

    def interval(self, size):
        if size == 0:
            return self.step + self.in_trainer * (self.cpu + self.blocked)
        return max(
            self.step + self.receiving,
            (self.cpu + self.blocked) / size,
            (self.cpu + self.receiving) / self.cores,
            self.blocked / self.channels,
        )

    def one_batch(self, size):
        interval, busy, no_core = self.interval(size), self.cpu + self.blocked, 0.0
        if size and interval > self.step + self.receiving:  # then no worker is ever idle
            if interval > self.blocked / self.channels and self.reports_cpu_wait:
                no_core = size * interval - busy
            busy = size * interval
        return Totals(interval, interval - self.step, self.receiving, 1, 1, busy, self.cpu, no_core)


class Simulation:
    def __init__(self, cores, *, most=MOST, may_be_zero=True, noise=0.0):
        self.count = WorkerCount(cores, most).for_epoch(lambda: may_be_zero)
        self.totals, self.noise, self.chance = Totals(*[0] * 8), noise, random.Random(0)

    def run(self, machine, seconds):
        """The size at each tick."""
        sizes, end = [], self.totals.elapsed + seconds
        while self.totals.elapsed < end:
            slower = 1 + self.noise * self.chance.random()
            noisy = replace(machine, cpu=machine.cpu * slower, blocked=machine.blocked * slower)
            batch = noisy.one_batch(self.count.size)
            count = max(1, int(TICK / batch.elapsed))
            self.totals = Totals(*(a + count * b for a, b in zip(self.totals, batch, strict=True)))
            sizes.append(self.count.update(self.totals))
        return sizes


def assert_settled(machine, sizes):
    intervals = [machine.interval(size) for size in range(MOST + 1)]
    needed = next(n for n, each in enumerate(intervals) if each <= min(intervals) / 0.99)
    for size in sizes:
        assert intervals[size] <= min(intervals) / 0.9
        assert size <= max(1, 2 * needed)


@given(
    st.builds(
        Machine,
        cores=st.sampled_from([2, 4, 16, 64]),
        cpu=st.sampled_from([2e-5, 3e-4, 0.003, 0.03, 0.1]),
        blocked=st.sampled_from([0, 0, 0.01, 0.3]),
        step=st.sampled_from([0, 0.005, 0.04, 0.2]),
        channels=st.sampled_from([1000, 1000, 4, 12]),
        reports_cpu_wait=st.booleans(),
    )
)
def test_it_settles_near_the_best_rate_on_at_most_twice_the_workers_needed(machine):
    simulation = Simulation(machine.cores)
    simulation.run(machine, 10)
    assert_settled(machine, simulation.run(machine, 15))


def test_it_follows_a_workload_that_changes():
    simulation = Simulation(4)
    for machine in (
        Machine(4, cpu=2e-5),
        Machine(4, cpu=0.001, blocked=0.3, step=0.02),
        Machine(4, cpu=0.001, blocked=0.02, step=0.02),
    ):
        assert_settled(machine, simulation.run(machine, 8)[-1:])


def test_it_adds_spare_workers_to_those_that_only_just_keep_up():
    # Growth is fourfold at most, so it passes through 8, at which the trainer does not wait.
    assert Simulation(2).run(Machine(cpu=0.001, blocked=0.319, step=0.04), 10)[-1] == 13


def test_noise_does_not_start_and_stop_workers():
    machine, simulation = Machine(cpu=0.002, blocked=0.3, step=0.04), Simulation(2, noise=0.25)
    simulation.run(machine, 6)
    assert len(set(simulation.run(machine, 120))) == 1


def test_loading_in_the_trainer_is_given_up_if_it_is_slower():
    sizes = Simulation(2).run(Machine(cpu=1e-4, in_trainer=3), 100)
    assert 0 < sizes.count(0) < 0.02 * len(sizes)


def test_one_slow_moment_does_not_bring_the_workers_back():
    machine, simulation = Machine(cpu=2e-5), Simulation(2)
    simulation.run(machine, 3)
    sizes = simulation.run(replace(machine, cpu=0.1), 0.05) + simulation.run(machine, 3)
    assert set(sizes) == {0}


@pytest.mark.parametrize(
    ("machine", "options", "sizes"),
    [
        (Machine(blocked=1.0), {"most": 5}, {2, 5}),
        (Machine(cpu=2e-5), {"may_be_zero": False}, {1, 2}),
    ],
)
def test_its_bounds_hold(machine, options, sizes):
    assert set(Simulation(2, **options).run(machine, 100)) == sizes


def test_a_hold_ends():
    machine, simulation = Machine(cpu=0.001, blocked=0.1), Simulation(2)
    simulation.count.hold_at(3)
    assert max(simulation.run(machine, 25)) == 3
    assert simulation.run(machine, 15)[-1] == MOST
