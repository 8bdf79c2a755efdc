"""Arrays that the trainer writes and all its workers see, whatever the start method."""

from __future__ import annotations

import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader import _core
from shmloader._transport.memory.limits import available_memory, format_size, name_the_limit
from shmloader._transport.memory.segment import create_segment
from shmloader._transport.memory.shared import SharedBytes

_ALIGNMENT = 64


class SharedArrays:
    """Zeroed arrays by name, in one segment. Pickles and copies for other uses get their own."""

    def __init__(self, **shapes: tuple[type[np.generic], int]) -> None:
        """Each is a dtype and a length."""
        self._places: dict[str, tuple[type[np.generic], int, int]] = {}
        size = 0
        for name, (dtype, count) in shapes.items():
            self._places[name] = dtype, count, size
            size += -(-count * np.dtype(dtype).itemsize // _ALIGNMENT) * _ALIGNMENT
        if size > (room := available_memory()):
            raise MemoryError(
                f"the documents' tables take {format_size(size)}, and only {format_size(room)} "
                "are available"
            )
        try:
            self._bytes = SharedBytes(create_segment(size).fd)
        except OSError as error:
            raise name_the_limit(error, "store the documents' tables") from None
        self._map()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def __getstate__(self) -> tuple[Any, ...]:
        return self._places, self._bytes

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._places, self._bytes = state
        self._map()

    def __deepcopy__(self, memo: object) -> Any:
        return pickle.loads(pickle.dumps(self))

    def _map(self) -> None:
        memory: Any = _core.Mapping(self._bytes.fd, self._bytes.size, "write")
        self._arrays = {name: np.frombuffer(memory, *place) for name, place in self._places.items()}
