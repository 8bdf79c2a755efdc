"""Uses a Hugging Face streaming dataset's own state only where it is exact.

That state omits the rows in a shuffle buffer, so loading it would lose them. And once loaded it
applies to every later pass with the same epoch number, so those would be cut short too.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from typing import Any


def with_exact_state(dataset: Any, *, skip_errors: bool) -> Any:
    """What the workers should iterate over in place of `dataset`."""
    kind = getattr(sys.modules.get("datasets.iterable_dataset"), "IterableDataset", None)
    if kind is None or not isinstance(dataset, kind):
        return dataset
    steps = getattr(dataset, "_ex_iterable", None)
    # Skipping must see the dataset's own generator, to know that it cannot go on after an error.
    return _Stream(dataset, steps is None or skip_errors or _has_shuffle_buffer(steps))


def _has_shuffle_buffer(step: Any) -> bool:
    sources = [getattr(step, "ex_iterable", None), *getattr(step, "ex_iterables", ())]
    return "BufferShuffled" in type(step).__name__ or any(
        _has_shuffle_buffer(source) for source in sources if source is not None
    )


def _ignore(state: Any) -> None:
    pass


class _Stream:
    """The dataset, with its state moved to the pass that it belongs to, or hidden."""

    def __init__(self, dataset: Any, replayed: bool) -> None:
        vars(self).update(_dataset=dataset, _replayed=replayed)
        # Nothing carries over between passes; saying so lets a worker restart before its first row.
        vars(self).update(
            state_dict=None if replayed else dict, load_state_dict=None if replayed else _ignore
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stream, (self._dataset, self._replayed)

    # A worker_init_fn reaches the dataset through this object.
    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._dataset) if self._replayed else _Pass(self._dataset)


class _Pass(Iterator[Any]):
    def __init__(self, dataset: Any) -> None:
        self._dataset, self._rows = dataset, iter(dataset)
        self._loaded: dict[str, Any] = {}
        self._started = False

    def __next__(self) -> Any:
        starting, self._started = not self._started, True
        if not (starting and self._loaded):
            return next(self._rows)
        self._dataset.load_state_dict(self._loaded)
        try:
            return next(self._rows)
        finally:
            self._dataset.load_state_dict({})

    def state_dict(self) -> dict[str, Any]:
        return self._dataset.state_dict() if self._started else self._loaded

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._loaded = state
