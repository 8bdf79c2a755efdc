"""All the rings of one loader under one byte budget.

Only a worker knows a batch's size, so workers create slots, within an allowance that comes with
each task. Slots and allowances together never exceed a limit that the user gave. A batch that
outgrows its allowance comes through the socket, and raises the estimate for the next ones.
"""

from __future__ import annotations

import _thread
import itertools
import os
import threading
import weakref
from collections.abc import Callable
from typing import NamedTuple

from shmloader._transport.memory.ring import Ring, Slot

# Beyond this, batches are being collected and not trained on, and belong in ordinary memory.
MAX_HELD_SLOTS = 64
_UNLIMITED = 1 << 62
# All loaders of a process that have no workers keep this much warm between them. The last two to
# run, usually those for training and validation, keep their slots whatever their size.
IDLE_BYTES = 128 << 20
_ALWAYS_WARM = 2

_idle: weakref.WeakKeyDictionary[SlotPool, None] = weakref.WeakKeyDictionary()  # oldest first
os.register_at_fork(after_in_child=_idle.clear)


class Grant(NamedTuple):
    slot: Slot | None
    allowance: int  # the largest slot that the worker may create in place of `slot`
    reserved: int


NO_MEMORY = Grant(None, 0, 0)


def limit_idle_memory(latest: SlotPool) -> None:
    """`latest` has just lost its workers. Free the warm slots of those that have idled longest."""
    _idle.pop(latest, None)
    _idle[latest] = None
    warm = 0
    for age, reference in enumerate(reversed(_idle.keyrefs())):
        # A pool whose lock is taken is in use, and waiting for it could deadlock.
        if (pool := reference()) and not pool.is_held_here() and pool.lock.acquire(blocking=False):
            try:
                warm += pool.spare_bytes()
                if warm > IDLE_BYTES and age >= _ALWAYS_WARM:
                    pool.drop_spare_rings()
                    _idle.pop(pool, None)
            finally:
                pool.lock.release()


class SlotPool:
    """Decides which slot each task gets, and when a slot is made, kept or freed."""

    def __init__(self, budget: int, *, strict: bool) -> None:
        """Unless `strict`, a batch that is needed now gets a slot even beyond the budget."""
        self.budget = budget
        self.strict = strict
        self.lock = threading.RLock()  # guards the slots and the workers that use them
        self.numbers = itertools.count()  # for tasks; a slot is named after the task that made it
        self.rings: list[Ring] = []
        self.bytes = self.peak_bytes = self.reserved = 0
        self.created = self.reused = 0
        self._spare: list[Ring] = []
        self.batch_bytes: int | None = None

    def is_held_here(self) -> bool:
        """True in a finalizer or a signal handler that has cut into this thread's bookkeeping."""
        return bool(self.lock._is_owned())  # type: ignore[attr-defined]

    def outside_lock(self, action: Callable[[], None]) -> None:
        """Run an action that takes the lock: now, or as soon as this thread has let go of it."""
        if self.is_held_here():
            _thread.start_new_thread(action, ())
        else:
            action()

    def take_ring(self) -> Ring:
        """A ring for a new worker; warm if an earlier epoch left one."""
        if self._spare:
            return self._spare.pop(0)
        self.rings.append(Ring())
        return self.rings[-1]

    def return_ring(self, ring: Ring) -> None:
        """The ring's worker has exited, and the batches that were not delivered are void.

        The books are redone from the slots, since an interrupt may have cut any step short.
        """
        ring.reset()
        self.settle(ring)
        self.bytes = sum(slot.size for each in self.rings for slot in each.slots.values())
        self.reserved = sum(each.reserved for each in self.rings)
        self._spare.append(ring)

    def spare_bytes(self) -> int:
        return sum(slot.size for ring in self._spare for slot in ring.slots.values())

    def drop_spare_rings(self) -> None:
        """Free what no worker uses. A leased slot lives on for as long as its views do."""
        with self.lock:
            for ring in self._spare:
                ring.retire_all()
                self.settle(ring)

    def admit(self, ring: Ring, in_flight: int, urgent: bool) -> Grant | None:
        """Memory for one of `in_flight` tasks, or None if one that is not `urgent` must wait."""
        if ring.leased:
            ring.reclaim()
        have = ring.free[-1].size if ring.free else 0
        need = self.batch_bytes
        if need is None:
            need = self.budget if self.strict else 0
        # Half of the budget is shared out in advance, so that a larger batch can grow its slot.
        wanted = self.budget // (2 * in_flight)
        if have >= need and not self.strict and self.bytes + self.reserved <= self.budget // 2:
            return tuple.__new__(Grant, (ring.assign(), wanted, 0))  # the usual case: room for all
        if have < need:
            if need > self._room():
                self._evict(need)
                if need > self._room() and not urgent:
                    return None
            wanted = max(wanted, need + need // 4 if have else need)
        elif wanted <= have:
            wanted = 0
        reserved = max(0, min(wanted, self._room()))
        self._reserve(ring, reserved)
        allowance = _UNLIMITED if urgent and not self.strict else reserved
        return tuple.__new__(Grant, (ring.assign(), allowance, reserved))

    def cancel(self, ring: Ring, grant: Grant, size: int = 0) -> None:
        """The task ended without a batch in shared memory, or with one of `size` in the socket."""
        if size and grant is not NO_MEMORY:
            self._observe(size)
        self._reserve(ring, -grant.reserved)
        if grant.slot:
            ring.release(grant.slot)

    def receive(self, ring: Ring, grant: Grant, created: Slot | None, used: int) -> Slot:
        """The task's batch is in its slot, or in the one that the worker `created` instead."""
        if grant.reserved:
            self._reserve(ring, -grant.reserved)
        if used != self.batch_bytes:
            self._observe(used)
        slot = created or grant.slot
        assert slot is not None
        if created:
            if grant.slot:
                ring.retire(grant.slot)
                self.settle(ring)
            ring.adopt(created)
            self.created += 1
            self.bytes += created.size
            self.peak_bytes = max(self.peak_bytes, self.bytes)
        else:
            self.reused += 1
        ring.fill(slot, used)
        return slot

    def may_lease(self, slot: Slot, used: int) -> bool:
        """Whether to deliver views. Half of the budget always stays free for batches in flight."""
        if slot.is_far_larger_than(used):
            return False
        if self._can_hold(slot):
            return True
        with self.lock:
            self.reclaim()
        return self._can_hold(slot)

    def held(self) -> list[Slot]:
        return [slot for ring in self.rings for slot in ring.leased]

    def reclaim(self) -> None:
        for ring in self.rings:
            ring.reclaim()
            self.settle(ring)

    def settle(self, ring: Ring) -> None:
        """Free the ring's retired slots, and note them for its worker to unmap."""
        while ring.retired:
            slot = ring.retired.pop()
            self.bytes -= slot.size
            slot.free_pages_if_unused()
            ring.to_unmap.append(slot.id)

    def _observe(self, size: int) -> None:
        """Track the largest recent batch; a single outlier fades within some dozens."""
        self.batch_bytes = max(size, (self.batch_bytes or 0) * 15 // 16)

    def _can_hold(self, slot: Slot) -> bool:
        count, size = 1, slot.size
        for ring in self.rings:
            for held in ring.leased:
                count += 1
                size += held.size
        return count <= MAX_HELD_SLOTS and size <= self.budget // 2

    def _reserve(self, ring: Ring, size: int) -> None:
        ring.reserved += size
        self.reserved += size

    def _room(self) -> int:
        return self.budget - self.bytes - self.reserved

    def _evict(self, needed: int) -> None:
        """Make room from free slots, if they are enough to make it."""
        self.reclaim()
        free = [(ring, slot) for ring in self.rings for slot in ring.free]
        if self._room() + sum(slot.size for _, slot in free) < needed:
            return
        for ring, slot in sorted(free, key=lambda pair: pair[1].size):
            if self._room() < needed:
                ring.free.remove(slot)
                ring.retire(slot)
                self.settle(ring)
