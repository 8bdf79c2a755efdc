"""The entries and their index, in csrc/cache. entries.h describes the file."""

import builtins
from collections.abc import Callable
from typing import Any

from numpy.typing import NDArray

HEADER_BYTES: int

class Entries:
    """It borrows the descriptor. A key has 16 bytes, which must look random."""

    def __init__(self, fd: int, /) -> None: ...
    def find(self, key: builtins.bytes, /) -> tuple[int, int, builtins.bytes] | None:
        """The payload's offset in the file, its size, and the note."""

    def add(self, key: builtins.bytes, note: builtins.bytes, payload: Any, /) -> bool:
        """False if the limit leaves no room, or the note is long. OSError if the system refuses."""

    def __buffer__(self, flags: int, /) -> memoryview:
        """The first gigabytes of the file, read-only. Only entries may be touched."""

    def has_room(self, size: int, /) -> bool: ...
    def bytes(self) -> int:
        """Of the entries and the index."""

def private_array(
    fd: int, offset: int, size: int, api: Any, empty: Callable[..., Any], arguments: Any, /
) -> NDArray[Any] | None:
    """`empty(*arguments)`, holding those bytes of the file. None if they cannot be mapped.

    `api` is numpy's table of C functions.
    """
