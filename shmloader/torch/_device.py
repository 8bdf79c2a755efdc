"""`device="cuda"`: copies batches to the GPU straight from their slots, ahead of the trainer.

Invariants: a slot stays leased until the event after its copies has completed; it is unregistered
before its pages are freed; and no view of a registered slot reaches the user, whose own
`non_blocking` copy of it would race with the slot's reuse.
"""

from __future__ import annotations

import contextlib
import copy
import os
import sys
import threading
from collections import UserDict, deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from shmloader._transport.memory.ring import Slot, State
from shmloader._tree import map_leaves
from shmloader._warnings import warn
from shmloader.torch._cuda import Cuda, relax_capture_mode

# One batch being copied and one queued keep the bus busy; more would only hold slots.
_COPIES_IN_FLIGHT = 2
# Zeros that arrive as zeros prove nothing, so up to this many direct copies are read back.
_MAX_CHECKS = 8
_ATOMS = (str, bytes, int, float, type(None))


class Link:
    """A loader's registered slots and unfinished copies. It outlasts epochs, as the slots do.

    All methods but `close` are called inside `held()`.
    """

    def __init__(self, device: torch.device) -> None:
        self.device, self.cuda = device, Cuda(device)
        self.notices: deque[str] = deque()
        self._lock = threading.RLock()
        self._checks_left = _MAX_CHECKS
        self._broken = self._warned = False
        self._registered: dict[Slot, bool] = {}  # False where it was refused
        self._in_flight: deque[tuple[Any, Any]] = deque()  # an event, and the batch that it reads
        self._pid = os.getpid()

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if "_pid" in vars(self) and not is_finalizing():  # by then torch may be half gone
            self.close()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        with self._lock, self.cuda.selected():
            yield

    def start_copy(self, tensor: torch.Tensor, slot: Slot | None) -> torch.Tensor:
        """Straight from the slot if that works, and otherwise through torch's pinned memory."""
        in_slot = slot and 0 <= tensor.data_ptr() - slot.memory.address < slot.size
        if slot and in_slot and self._is_registered(slot):
            try:
                moved = self.cuda.start_copy(tensor)
                if not self._checks_left or self._arrived_intact(moved, tensor):
                    return moved
                self._stop_direct_copies("gave other bytes")
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                self._stop_direct_copies(f"failed ({str(error).partition(chr(10))[0]})")
        # pin_memory() does not copy what is pinned or registered, and refuses what is expanded.
        if tensor.is_pinned() or 0 in tensor.stride():
            tensor = tensor.clone()
        return self.cuda.start_copy(tensor.pin_memory())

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
            with self.held():
                self.settle(0)
                self._unregister(list(self._registered))

    def _is_registered(self, slot: Slot) -> bool:
        """Whether the GPU can read the slot itself. Registers it at the first call."""
        if self._broken:
            return False
        if slot not in self._registered:
            slot.inheritable, slot.registered = False, True
            code = self.cuda.register(slot.memory.address, slot.size)
            self._registered[slot] = code == 0
            if code:
                self._notify(f"cudaHostRegister failed with error {code}")
        return self._registered[slot]

    def _arrived_intact(self, moved: torch.Tensor, tensor: torch.Tensor) -> bool:
        sent = _bytes_of(tensor)
        self._checks_left = 0 if sent.any() else self._checks_left - 1
        return torch.equal(_bytes_of(self.cuda.read_back(moved)), sent)

    def _stop_direct_copies(self, what_happened: str) -> None:
        self._broken = True
        self._notify(f"a copy straight from shared memory {what_happened}")
        self.cuda.record().synchronize()  # this batch's earlier tensors may be on their way
        self._unregister(list(self._registered))

    def _unregister(self, slots: list[Slot]) -> None:
        for slot in slots:
            if self._registered.pop(slot):
                self.cuda.unregister(slot.memory.address)
            slot.registered = False
            slot.free_pages_if_unused()

    def _notify(self, reason: str) -> None:
        if not self._warned:
            self._warned = True
            self.notices.append(
                "shmloader stages batches through torch's pinned memory, at the cost of one more "
                f"copy: {reason}."
            )


class _Prepared(NamedTuple):
    batch: Any
    event: Any
    tensors: list[torch.Tensor]
    has_objects_to_move: bool


class DeviceStage:
    """Starts each batch's copies on a side stream, and makes the trainer's stream wait for them."""

    def __init__(self, link: Link) -> None:
        self._link = link

    def enter_thread(self) -> None:
        torch.set_num_threads(1)
        torch.cuda.set_device(self._link.device)
        relax_capture_mode()  # for good: freeing a tensor on this thread calls CUDA too

    def leave_thread(self) -> None:
        self.idle()

    def idle(self) -> None:
        with self._link.held():
            self._link.settle(0)

    def prepare(self, batch: Any, slot: Slot | None) -> _Prepared:
        link = self._link
        tensors: list[torch.Tensor] = []
        objects: list[Any] = []

        def move(leaf: Any) -> Any:
            if isinstance(leaf, _ATOMS):
                return leaf
            if _is_dense_on_host(leaf):
                tensors.append(link.start_copy(leaf, slot))
                return tensors[-1]
            if self._is_moved_on_delivery(leaf):
                objects.append(leaf)
            on_gpu = isinstance(leaf, torch.Tensor) and leaf.is_cuda
            return copy.deepcopy(leaf) if slot and slot.memory.leases and not on_gpu else leaf

        with link.held():
            link.settle(_COPIES_IN_FLIGHT - 1)
            try:
                moved = map_leaves(move, batch, _moves_itself)
            finally:  # copies may have started before an error
                event = link.cuda.record()
                link.hold_until(event, batch)
        return _Prepared(moved, event, tensors, bool(objects))

    def deliver(self, prepared: _Prepared) -> Any:
        link = self._link
        while link.notices:
            warn(link.notices.popleft())
        link.cuda.hand_over(prepared.event, prepared.tensors)
        if not prepared.has_objects_to_move:
            return prepared.batch
        # On the trainer's own stream, since the tensors inside them cannot be handed over.
        return map_leaves(
            lambda leaf: leaf.to(link.device) if self._is_moved_on_delivery(leaf) else leaf,
            prepared.batch,
            _moves_itself,
        )

    def _is_moved_on_delivery(self, leaf: Any) -> bool:
        if isinstance(leaf, torch.Tensor):
            return leaf.device != self._link.device and not leaf.is_meta
        return _moves_itself(leaf)


def _moves_itself(value: Any) -> bool:
    """Like PackedSequence or TensorDict, whose own `to` knows what must stay behind."""
    return callable(getattr(type(value), "to", None)) and not isinstance(value, dict | UserDict)


def _is_dense_on_host(leaf: Any) -> bool:
    if not isinstance(leaf, torch.Tensor):
        return False
    return (
        leaf.is_cpu and leaf.layout is torch.strided and not (leaf.is_nested or leaf.is_quantized)
    )


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().contiguous().view(-1).view(torch.uint8)
