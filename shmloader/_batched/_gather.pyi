from typing import Any, Literal

def gather(
    owner: Any, address: int | None, layout: bytes, threads: int, out: Any, /, *indices: Any
) -> Literal[0, 1, 2]:
    """Copy a block for each row of `out`, from `address` or else from the array `owner`.

    `layout` is what `Block.layout` gives, and the caller vouches for the memory that it reaches.
    Returns 2 if a float64 was too large for a float32, else 1 if one was too small, else 0.
    """

def read_rows(fd: int, start: int, stride: int, indices: Any, out: Any, /) -> None:
    """Fill each row of `out` from the file, at `start + index * stride`."""

def all_between(integers: Any, low: int, high: int, /) -> bool:
    """Whether each int64 is at least `low` and at most `high`."""

def slices_fit(starts: Any, stops: Any, size: int, length: int, /) -> bool:
    """Whether each slice has this size, and lies within this length, counted from its start."""

def calculate(sign: str, left: Any, right: Any, out: Any, /) -> bool:
    """Python's `+`, `-`, `*`, `%`, or `//` as "/", on int64s. False if one has no such result."""

def unpack_numbers(rows: list[Any], kind: str, out: Any, /) -> bool:
    """`out[:] = rows`. False unless they are lists and tuples of that shape, with such leaves.

    The kinds are "b" for bool, "i" for int, "f" for float, and "m" for ints and floats, with
    at least one float in each row.
    """

def split_channels(planes: int, pixels: int, count: int, /) -> None:
    """Copy `count` pixels of three 4-byte items to three planes. The first two are addresses."""

def memory_at(address: int, size: int, /) -> memoryview:
    """A writable view. The caller vouches for the memory for as long as the view lives."""
