"""`device="cuda"`: copies batches to the GPU straight from their slots, ahead of the trainer.

Invariants: a slot stays leased until the event after its copies has completed; it is unregistered
before it is unmapped; and no view of a registered slot reaches the user, whose own
`non_blocking` copy of it would race with the slot's reuse.
"""

from __future__ import annotations

import copy
import os
import threading
from collections import deque
from typing import Any, NamedTuple

import torch

from .._engine.stats import warn
from .._memory.ring import Slot, State
from ._cuda import Cuda
from ._nested import map_leaves, moves_itself

# One batch being copied and one queued keep the bus busy; more would only hold slots.
_COPIES_IN_FLIGHT = 2
_ATOMS = (str, bytes, int, float, type(None))


class Link:
    """A loader's registered slots and unfinished copies. It outlasts epochs, as the slots do."""

    def __init__(self, cuda: Cuda) -> None:
        self.cuda = cuda
        self.lock = threading.RLock()
        self.notices: deque[str] = deque()
        self.verified = False
        self._broken = self._warned = False
        self._registered: dict[Slot, bool] = {}  # False where it was refused
        self._in_flight: deque[tuple[Any, Any]] = deque()  # an event, and the batch that it reads
        self._pid = os.getpid()

    def __del__(self) -> None:
        try:
            self.close()
        except RuntimeError:  # the interpreter is exiting and starts no more threads
            return

    def is_direct(self, slot: Slot) -> bool:
        """Whether the GPU can read the slot itself. Registers it at the first call."""
        if self._broken:
            return False
        if slot not in self._registered:
            slot.inheritable = False
            code = self.cuda.register(slot.memory.address, slot.size)
            self._registered[slot] = code == 0
            if code and not self._warned:
                self._warned = True
                self._fall_back(f"cudaHostRegister failed with error {code}")
        return self._registered[slot]

    def distrust(self, reason: str) -> None:
        self._broken = True
        self._fall_back(reason)

    def hold_until(self, event: Any, batch: Any) -> None:
        self._in_flight.append((event, batch))

    def settle(self, keep: int) -> None:
        """Wait until at most `keep` copies are unfinished, and let go of what is not needed."""
        in_flight = self._in_flight
        while in_flight and (len(in_flight) > keep or in_flight[0][0].query()):
            in_flight[0][0].synchronize()
            in_flight.popleft()
        self._unregister([slot for slot in self._registered if slot.state is State.RETIRED])

    def close(self) -> None:
        if self._pid == os.getpid():  # CUDA cannot be called after a fork
            with self.lock:
                self.settle(0)
                self._unregister(list(self._registered))

    def _unregister(self, slots: list[Slot]) -> None:
        for slot in slots:
            if self._registered.pop(slot):
                self.cuda.unregister(slot.memory.address)

    def _fall_back(self, reason: str) -> None:
        self.notices.append(
            f"shmloader stages batches through torch's pinned memory, at the cost of one more "
            f"copy: {reason}."
        )


class _Prepared(NamedTuple):
    batch: Any
    event: Any
    tensors: list[torch.Tensor]
    has_objects_to_move: bool


class DeviceStage:
    def __init__(self, link: Link) -> None:
        self._link, self._cuda = link, link.cuda

    def enter_thread(self) -> None:
        torch.set_num_threads(1)
        self._cuda.enter_thread()

    def leave_thread(self) -> None:
        self.idle()

    def idle(self) -> None:
        with self._link.lock:
            self._link.settle(0)

    def prepare(self, batch: Any, slot: Slot | None) -> _Prepared:
        tensors: list[torch.Tensor] = []
        objects: list[Any] = []

        def move(leaf: Any) -> Any:
            if isinstance(leaf, _ATOMS):
                return leaf
            if isinstance(leaf, torch.Tensor) and _is_dense_on_host(leaf):
                tensors.append(self._start_copy(leaf, slot))
                return tensors[-1]
            if _is_moved_on_delivery(leaf):
                objects.append(leaf)
            return copy.deepcopy(leaf) if slot and slot.memory.leases else leaf

        with self._link.lock:
            self._link.settle(_COPIES_IN_FLIGHT - 1)
            try:
                moved = map_leaves(move, batch)
            finally:  # copies may have started before an error
                event = self._cuda.record()
                self._link.hold_until(event, batch)
        return _Prepared(moved, event, tensors, bool(objects))

    def deliver(self, prepared: _Prepared) -> Any:
        while self._link.notices:
            warn(self._link.notices.popleft())
        self._cuda.hand_over(prepared.event, prepared.tensors)
        if not prepared.has_objects_to_move:
            return prepared.batch
        # On the trainer's own stream, since the tensors inside them cannot be handed over.
        return map_leaves(
            lambda leaf: self._cuda.move_object(leaf) if _is_moved_on_delivery(leaf) else leaf,
            prepared.batch,
        )

    def _start_copy(self, tensor: torch.Tensor, slot: Slot | None) -> torch.Tensor:
        link, cuda = self._link, self._cuda
        in_slot = slot and 0 <= tensor.data_ptr() - slot.memory.address < slot.size
        if slot and in_slot and link.is_direct(slot):
            if link.verified:
                return cuda.start_copy(tensor)
            try:
                moved = cuda.start_copy(tensor)
                link.verified = torch.equal(_bytes_of(cuda.read_back(moved)), _bytes_of(tensor))
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                link.distrust(f"a copy straight from shared memory failed ({error})")
            else:
                if link.verified:
                    return moved
                link.distrust("a copy straight from shared memory gave other bytes")
        if 0 in tensor.stride():
            tensor = tensor.contiguous()  # torch cannot pin an expanded tensor
        return cuda.start_copy(cuda.pinned_copy(tensor))


def _is_dense_on_host(tensor: torch.Tensor) -> bool:
    plain = tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)
    return plain and tensor.is_cpu


def _is_moved_on_delivery(leaf: Any) -> bool:
    if isinstance(leaf, torch.Tensor):
        return leaf.is_cpu and not _is_dense_on_host(leaf)
    return moves_itself(leaf)


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().view(-1).view(torch.uint8)
