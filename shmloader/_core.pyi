from collections.abc import Callable, Iterable
from typing import Any, Literal, final

# How arrays are laid out in a slot; csrc/transport/plain.h says why.
ALIGNMENT: int
COPY_ALIGNMENT: int
COPY_BELOW: int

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

@final
class GeneratorStates:
    """Works on several random generators at once.

    Each entry is a `Generator`, the number of its stream, and its `StateMemory`, for which the
    caller vouches. Where that is None, the generator's own methods are called.
    """

    def __new__(cls, entries: tuple[tuple[Any, int, Any], ...], /) -> GeneratorStates: ...
    def seed(self, epoch_seed: int, position: int, /) -> None: ...
    def seed_collate(self, epoch_seed: int, position: int, /) -> None: ...
    def seed_row(self, epoch_seed: int, first: int, stride: int, row: int, /) -> None:
        """`seed(epoch_seed, first + row * stride)`."""

    def save(self) -> object: ...
    def restore(self, saved: object, /) -> None: ...
    def moved(self, saved: object, /) -> list[int]:
        """The places of the generators whose state is not the saved one."""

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

def memory_at(address: int, size: int, /) -> memoryview:
    """A writable view of bytes. The caller vouches for them, for as long as it is used."""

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

def defer_plain(
    samples: Iterable[Any], defer_other: Callable[[Any], Any], rules: tuple[Any, ...], /
) -> tuple[Any, int]:
    """The batch with a `Pending` for each plain leaf, and their count. See `PlainRules`."""

def copy_rows(slot: Any, offset: int, rows: tuple[Any, bytes, int], /) -> None:
    """Write rows end to end. `rows` is their owner, their addresses and the size of one."""

def pick_ints(values: list[Any], out: Any, indices: Any = ..., /) -> bool:
    """`out[:] = values[indices]`, or the first values. False for any but plain ints in range."""

def group_by_member(starts: Any, indices: Any, out: Any, /) -> list[tuple[int, int, int]]:
    """Sort indices by the member that holds them, given the index at which each member starts.

    `out[0]` gets the indices within their members, and `out[1]` their places in `indices`.
    Returns each member that holds any, with the start and end of its columns in `out`.
    """

def fetch_samples(
    dataset: Any,
    indices: Iterable[Any],
    marker: Any,
    before_sample: Callable[[int], object] | None = None,
    /,
) -> list[Any]:
    """`[dataset[i] for i in indices]`, calling `before_sample(row)` before each.

    `marker` has four int64s. Number 0 gets each row before it is fetched. Numbers 2 and 3 get
    the slowest row so far and its nanoseconds, also when a sample raises.
    """

def memfd_create(name: str, /) -> int:
    """As `os.memfd_create`, which conda's Python lacks. Off Linux, an OSError with ENOSYS."""

def pidfd_open(pid: int, /) -> int:
    """As `os.pidfd_open`, which conda's Python lacks. Off Linux, an OSError with ENOSYS."""

def random_bytes(key: int, size: int, /) -> bytes:
    """The bytes from which a generator's state is made. They depend on the 64-bit key alone."""

def twister_below(
    left: int, position: int, words: int, bounds: tuple[int, ...], /
) -> tuple[int, ...] | None:
    """The next outputs of the Mersenne Twister at those addresses, each modulo its bound.

    None, with nothing drawn, if it would need new words or a bound is not from 1 to 2**24.
    """

def send_frame(socket: int, data: bytes, /) -> int | None:
    """Send a header and `data` without waiting. None if all went, else the count of bytes sent."""

def receive_frames(
    socket: int, inbox: bytearray, fds: list[int], loads: Any, /
) -> list[tuple[Any, bytearray | None]]:
    """Read once, and load the leading messages that are whole and have no body.

    The rest is added to `inbox`, or all if that was not empty, and descriptors are added to `fds`.
    """

def checksum_ints(value: object, so_far: int, /) -> int | None:
    """None unless `value` is a list of ints that fit in 64 bits, with at least one."""

def digest_batch(
    batch: Any, places: int, rules: tuple[Any, ...], writes: list[Any], slot: Any, /
) -> int:
    """61 bits from about so many places of the batch. See `Digester` for the other arguments."""

def exit_with_trainer(pidfd: int, socket: int, /) -> None:
    """End this process when `pidfd` (-1 for none) is readable or `socket` hangs up."""

def keep_freed_memory() -> None:
    """Stop malloc from returning each batch's samples to the kernel, to fault them in again."""

def may_drop_keys(samples: Any, most_fields: int, /) -> bool:
    """False if the only dicts are the samples, and have one size. Longer sequences are data."""

def globals_holding(modules: dict[str, Any], first: Any, second: Any, /) -> list[Any]:
    """A module's name, its globals and a key, in a flat list, for each global that is either."""

def has_values(names: dict[str, Any], values: tuple[Any, ...], /) -> bool:
    """Whether it holds just those objects, in that order."""

def first_changed(rows: tuple[Any, ...], start: int, /) -> int:
    """`rows` has a mapping, a key and a value for each name. Where one differs, or -1."""
