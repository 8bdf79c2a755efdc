"""The slots that one worker cycles through, as a state machine without I/O.

    FREE -> ASSIGNED -> READY -> LEASED -> FREE        and any of them -> RETIRED

Invariant: a slot is ASSIGNED, which lets a worker write to it, only while it has no lease and no
forked child can hold a view of it. States live in the trainer's private memory, so a worker that
dies at any instruction corrupts none of them.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

# A free slot that this many tasks passed over is left from a burst of kept batches. It is long
# enough for a trainer that gathers and then drops batches to find its slots again.
IDLE_TASKS = 128
# A slot is retired after this many batches in a row that each leave most of it empty.
SPARSE_BATCHES = 8
_ALWAYS_WORTH_KEEPING = 1 << 20


class State(Enum):
    FREE = auto()
    ASSIGNED = auto()
    READY = auto()
    LEASED = auto()
    RETIRED = auto()


@dataclass(slots=True, eq=False)
class Slot:
    """One shared-memory object, which holds one batch at a time."""

    id: int
    size: int
    memory: Any  # a _core.Mapping
    kind: str
    state: State = State.READY
    known_to_worker: bool = True
    inheritable: bool = True  # a GPU driver may keep the pages that it has pinned from a fork
    registered: bool = False  # with a GPU driver, which may read its pages for as long as this is
    sparse_batches: int = 0
    freed_at: int = 0

    def free_pages_if_unused(self) -> None:
        """Both the pool and the driver's side call it, each once it has let go of the slot."""
        if self.state is State.RETIRED and not self.registered:
            self.memory.discard()

    def is_far_larger_than(self, used: int) -> bool:
        return self.size > _ALWAYS_WORTH_KEEPING and self.size > 4 * used


FREE, ASSIGNED, READY, LEASED, RETIRED = State  # reading a member from the class is slow


class Ring:
    """Each slot is in `free`, in `leased`, in `retired`, or with the task that it was given to."""

    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}
        self.free: list[Slot] = []  # a stack, so that the warmest slot is next
        self.leased: list[Slot] = []
        self.retired: list[Slot] = []  # until the pool has settled its accounts
        self.to_unmap: list[int] = []  # retired slots that the worker has not been told of
        self.reserved = 0  # the allowances of its tasks
        self._tasks = 0

    def assign(self) -> Slot | None:
        """A slot for the next task, or None if the worker has to create one."""
        self._tasks += 1
        if not self.free:
            return None
        slot = self.free.pop()
        slot.state = ASSIGNED
        if self.free and self._tasks - self.free[0].freed_at > IDLE_TASKS:
            self.retire(self.free.pop(0))
        return slot

    def adopt(self, slot: Slot) -> None:
        """Take in a slot that the worker created and filled."""
        self.slots[slot.id] = slot

    def fill(self, slot: Slot, used: int) -> None:
        slot.state = READY
        slot.sparse_batches = slot.sparse_batches + 1 if slot.is_far_larger_than(used) else 0

    def release(self, slot: Slot) -> None:
        """The loader is done with the slot, though the user may not be."""
        if slot.memory.leases:
            slot.state = LEASED
            self.leased.append(slot)
        elif (
            slot.memory.exposed or not slot.known_to_worker or slot.sparse_batches >= SPARSE_BATCHES
        ):
            self.retire(slot)
        else:
            slot.state = FREE
            slot.freed_at = self._tasks
            self.free.append(slot)

    def reclaim(self) -> None:
        """Free the slots whose last view has died."""
        for slot in self.leased[:]:
            if not slot.memory.leases:
                self.leased.remove(slot)
                self.release(slot)

    def retire(self, slot: Slot) -> None:
        """Give up a slot that is in neither `free` nor `leased`."""
        slot.state = RETIRED
        self.retired.append(self.slots.pop(slot.id))

    def reset(self) -> None:
        """With no worker left, every slot is free unless the user holds it."""
        self.free, self.leased, self.reserved = [], [], 0
        for slot in list(self.slots.values()):
            self.release(slot)

    def retire_all(self) -> None:
        self.free, self.leased = [], []
        for slot in list(self.slots.values()):
            self.retire(slot)

    def hand_over(self, *, inherit: bool) -> dict[int, Any]:
        """Prepare for a new worker, and return the mappings that it inherits by forking."""
        self.to_unmap.clear()
        self.reclaim()
        for slot in self.slots.values():
            slot.known_to_worker = inherit and slot.inheritable and slot.state is not LEASED
        free, self.free = self.free, []
        for slot in free:
            self.release(slot)
        return {slot.id: slot.memory for slot in self.slots.values() if slot.known_to_worker}
