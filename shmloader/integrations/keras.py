"""Lets Keras 3 take its batches from a `Loader` or a `Stream`."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from typing import Any

import keras

__all__ = ["as_dataset"]

_END: Any = object()
# Keras may look at this many batches to learn their shapes, and then asks for them again.
_PEEKED = 2


def as_dataset(batches: Any) -> Any:
    """A `keras.utils.PyDataset` for `fit`, `evaluate` and `predict`, in the order of `batches`."""
    return _Dataset(batches)


class _Dataset(keras.utils.PyDataset):  # type: ignore[misc]
    def __init__(self, batches: Any) -> None:
        super().__init__()
        try:
            self._length = len(batches)
        except TypeError as error:
            error.add_note("Keras needs the length of an epoch: give a Stream batches_per_epoch.")
            raise
        self._batches = batches
        self._pass: Iterator[Any] = iter(())
        self._asked: set[int] = set()  # in this pass
        self._peeked: dict[int, Any] = {}
        self._in_epoch = False
        self._lock = threading.Lock()  # TensorFlow fetches on threads of its own

    def __len__(self) -> int:
        return self._length

    def on_epoch_begin(self) -> None:
        self._in_epoch = True

    def on_epoch_end(self) -> None:
        self._in_epoch = False

    def __getitem__(self, index: int) -> Any:
        with self._lock:
            batch = self._peeked.pop(index) if index in self._peeked else self._next(index)
            if index < _PEEKED and not self._in_epoch:
                self._peeked[index] = batch
        return tuple(batch) if isinstance(batch, list) else batch

    def _next(self, index: int) -> Any:
        """The next batch whatever the index, unless the index shows that Keras has started over."""
        if index in self._asked or (batch := next(self._pass, _END)) is _END:
            self._asked, self._peeked, self._pass = set(), {}, iter(self._batches)
            batch = next(self._pass)
        self._asked.add(index)
        return batch
