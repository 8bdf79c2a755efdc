"""Drives a real loader, with its schedule, pool and slots, through arbitrary orders of events."""

import os
import random
import warnings
from unittest import mock

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import shmloader
from shmloader._fetch.framework import Framework
from shmloader._runtime.pool.pool import WorkerPool
from shmloader._transport.memory.ring import State
from tests.model.stepped import SteppedLauncher

KB = 1 << 10
LENGTH, BATCH = 60, 3
real_poll = WorkerPool.poll


class Sized:
    """Sample i is full of i, and its batch's size is one of `sizes`."""

    def __init__(self, sizes):
        self.sizes = sizes

    def __len__(self):
        return LENGTH

    def __getitem__(self, index):
        return np.full(self.sizes[index // BATCH % len(self.sizes)] // BATCH, index, "u1")


def number_of(batch):
    """Which batch this is. Fails unless every byte is right."""
    first = int(batch[0, 0])
    assert (batch == np.arange(first, first + BATCH)[:, None]).all() and first % BATCH == 0
    return first // BATCH


class Loading(RuleBasedStateMachine):
    loader = None

    @initialize(
        workers=st.integers(1, 3),
        prefetch=st.integers(1, 3),
        in_order=st.booleans(),
        persistent=st.booleans(),
        seeding=st.sampled_from(["worker", "sample"]),
        limit=st.sampled_from([None, 100 * KB, 200 * KB, 600 * KB]),
        sizes=st.lists(st.sampled_from([30, 20 * KB, 70 * KB, 90 * KB]), min_size=1, max_size=4),
        seed=st.integers(0, 99),
    )
    def start(self, workers, prefetch, in_order, persistent, seeding, limit, sizes, seed):
        self.chance = random.Random(seed)
        self.patches = [
            mock.patch("shmloader._engine.workers.Launcher", SteppedLauncher),
            # torch's hooks would make this process a worker for good.
            mock.patch("shmloader.loader.active_framework", Framework),
            mock.patch.object(WorkerPool, "poll", lambda *arguments: self.poll(*arguments)),
            warnings.catch_warnings(action="ignore", category=RuntimeWarning),
        ]
        for patch in self.patches:
            patch.__enter__()
        self.loader = shmloader.Loader(
            Sized(sizes),
            BATCH,
            num_workers=workers,
            prefetch_factor=prefetch,
            in_order=in_order,
            persistent_workers=persistent,
            seeding=seeding,
            memory_limit=limit,
            max_restarts=1000,
        )
        self.kept, self.seen_by_a_child = [], set()
        self.begin_epoch()

    def poll(self, pool, poller, seconds):
        """Where the trainer would wait, some worker takes a step instead."""
        real_poll(pool, poller, 0)
        if seconds:
            processes = [each.process for each in pool.workers.values()]
            self.chance.shuffle(processes)
            progressed = any(process.step() for process in processes)
            self.idle_polls = 0 if progressed else self.idle_polls + 1
            assert self.idle_polls < 20, "the trainer waits, and no worker has anything to do"
            real_poll(pool, poller, 0)

    @rule()
    def begin_epoch(self):
        self.batches, self.idle_polls = None, 0
        self.batches, self.delivered = iter(self.loader), []
        self.source = self.batches._source
        self.pool = self.source._pool

    def worker(self, number):
        workers = list(self.pool.workers.values())
        return workers[number % len(workers)]

    @rule(number=st.integers(0, 3), steps=st.integers(1, 4))
    def work(self, number, steps):
        for _ in range(steps):
            self.worker(number).process.step()
            real_poll(self.pool, self.source._poller, 0)

    @rule(count=st.sampled_from([1, 1, 2, 12]), keep=st.booleans())
    def deliver(self, count, keep):
        for _ in range(count):
            batch = next(self.batches, None)
            if batch is None:
                assert sorted(self.delivered) == list(range(LENGTH // BATCH))
                self.begin_epoch()
                return
            self.delivered.append(number_of(batch))
            self.kept += [(batch, self.delivered[-1])] * keep

    @precondition(lambda self: self.kept)
    @rule(start=st.integers(0, 20), count=st.integers(1, 12))
    def drop_batches(self, start, count):
        del self.kept[start % len(self.kept) : start % len(self.kept) + count]

    @rule(number=st.integers(0, 3))
    def kill(self, number):
        self.worker(number).process.kill()

    @precondition(lambda self: self.loader.seeding == "sample")
    @rule(size=st.integers(1, 4))
    def resize(self, size):
        self.source.resize(size)

    @precondition(lambda self: self.kept and not self.seen_by_a_child)
    @rule()
    def fork(self):
        self.seen_by_a_child = {slot for slot in self.pool.slots.held() if slot.memory.leases}
        if (pid := os.fork()) == 0:
            os._exit(0)
        os.waitpid(pid, 0)

    @invariant()
    def no_kept_batch_is_overwritten(self):
        assert all(number_of(batch) == number for batch, number in self.kept)
        assert all(slot.state in (State.LEASED, State.RETIRED) for slot in self.seen_by_a_child)

    @invariant()
    def no_slot_is_lost(self):
        slots, workers = self.pool.slots, self.pool.workers.values()
        places = {
            State.ASSIGNED: [grant.slot for each in workers for _, grant in each.in_flight],
            State.READY: [result.slot for result in self.pool.results.values()],
            State.FREE: [slot for ring in slots.rings for slot in ring.free],
            State.LEASED: slots.held(),
        }
        known = [slot for ring in slots.rings for slot in ring.slots.values()]
        for state, found in places.items():
            expected = sorted(slot.id for slot in known if slot.state is state)
            assert sorted(slot.id for slot in found if slot) == expected

    @invariant()
    def the_budget_holds(self):
        slots = self.pool.slots
        live = sum(s.size for ring in slots.rings for s in [*ring.slots.values(), *ring.retired])
        assert slots.bytes == live
        if slots.strict:
            grants = [grant for each in self.pool.workers.values() for _, grant in each.in_flight]
            assert live + sum(grant.allowance for grant in grants) <= slots.budget

    @invariant()
    def every_batch_comes_once_and_from_its_worker(self):
        loader, pending = self.loader, self.source._schedule.pending
        order = self.delivered + [task.draw.number for task in pending]
        assert (order if loader.in_order else sorted(order)) == list(range(len(order)))
        if loader.in_order and loader.seeding == "worker":
            assert all(task.worker == task.draw.number % loader.num_workers for task in pending)

    def teardown(self):
        if self.loader is None:
            return
        self.kept = self.batches = None
        self.loader.close()
        for patch in self.patches:
            patch.__exit__(None, None, None)
        assert (self.pool.slots.bytes, self.pool.slots.reserved) == (0, 0)


TestLoading = Loading.TestCase
TestLoading.settings = settings(max_examples=100, stateful_step_count=40)
