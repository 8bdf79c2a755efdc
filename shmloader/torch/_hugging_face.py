"""Has a shuffled Hugging Face stream replayed, since its state omits the rows in its buffer."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from .._worker.dataset_state import is_hugging_face_stream


def without_lossy_state(dataset: Any) -> Any:
    """What the workers should iterate over in place of `dataset`."""
    if not is_hugging_face_stream(dataset):
        return dataset
    steps = getattr(dataset, "_ex_iterable", None)
    return _Stateless(dataset) if steps is None or _has_shuffle_buffer(steps) else dataset


def _has_shuffle_buffer(step: Any) -> bool:
    sources = [getattr(step, "ex_iterable", None), *getattr(step, "ex_iterables", ())]
    return "BufferShuffled" in type(step).__name__ or any(
        _has_shuffle_buffer(source) for source in sources if source is not None
    )


class _Stateless:
    state_dict = load_state_dict = None

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stateless, (self._dataset,)

    # A worker_init_fn reaches the dataset through this object.
    def __getattr__(self, name: str) -> Any:
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __iter__(self) -> Iterator[Any]:
        rows: Iterator[Any] = iter(self._dataset)
        return rows
