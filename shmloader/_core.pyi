from collections.abc import Iterable, Sequence
from typing import Any, Literal, final

@final
class Lease:
    """A buffer that counts as a reference to its mapping until it is deallocated."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

@final
class Mapping:
    """A buffer over shared memory. It keeps no descriptor, and is unmapped with its last user.

    The modes are "read", "write", "copy" (writes stay private), and "slot": as "write", and
    subject to `leave_slots`.
    """

    def __new__(
        cls, fd: int, size: int, mode: Literal["read", "write", "copy", "slot"], offset: int = 0
    ) -> Mapping: ...
    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def address(self) -> int: ...
    @property
    def size(self) -> int: ...
    @property
    def leases(self) -> int: ...
    @property
    def exposed(self) -> bool:
        """Whether the process ever forked while there was a lease."""

    def lease(self, offset: int, size: int, /) -> Lease: ...
    def populate(self) -> None:
        """Map all pages now, which is cheaper than faulting on each."""

    def discard(self) -> None:
        """Free the pages in every process, unless the mapping is leased or exposed."""

def count_mappings() -> int:
    """How many `Mapping` objects are alive."""

def leave_slots(kept: tuple[Mapping, ...], /) -> None:
    """In a forked child: make leased slots copy-on-write, and unmap the rest except `kept`."""

def copy_in(slot: Any, offset: int, source: tuple[Any, int, int], /) -> None:
    """Copy into the buffer `slot`. `source` is an owner, and the address and size of its bytes."""

def copy_out(slot: Any, offset: int, address: int, size: int, /) -> None:
    """Copy out of the buffer `slot`. The caller vouches for `size` bytes at `address`."""

def bytes_at(address: int, size: int, /) -> bytes:
    """The caller vouches for them."""

def plan_plain(
    batch: Any,
    writes: list[Any],
    array: type,
    tensor: type | None,
    pending: type,
    codes: dict[Any, int],
    copy_in: Any,
    /,
) -> tuple[Any, int, int, int] | None:
    """The skeleton, size, and counts of small and large leaves; None unless the batch is plain."""

def build_plain(skeleton: Any, slot: Any, lease: bool, array: type, kinds: Any, /) -> Any:
    """The batch again: views of `slot` where `lease` allows and it pays, else copies."""

def stack_arrays(slot: Any, offset: int, samples: Sequence[Any], /) -> bool:
    """Write arrays end to end. False unless all are contiguous, of one type, dtype and shape."""

def stack_tensors(slot: Any, offset: int, samples: Sequence[Any], /) -> bool:
    """The same for plain CPU tensors."""

def fetch_samples(dataset: Any, indices: Iterable[Any], marker: Any, /) -> list[Any]:
    """`[dataset[i] for i in indices]`, writing each position to the int64 `marker` first."""

def exit_with_trainer(pidfd: int, socket: int, /) -> None:
    """End this process when `pidfd` (-1 for none) is readable or `socket` hangs up."""

def keep_freed_memory() -> None:
    """Stop malloc from returning each batch's samples to the kernel, to fault them in again."""
