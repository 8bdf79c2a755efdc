"""The states that datasets and samplers keep themselves: who has one, and what it says."""

from __future__ import annotations

import io
import logging
import pickle
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from shmloader._fetch.job import Job


@dataclass(frozen=True)
class Traits:
    """How a dataset, iterator or sampler behaves, where its methods alone do not tell.

    Attributes:
        has_state: its `state_dict()` holds its whole position.
        starts_afresh: each pass starts at the beginning, wherever the last one stopped.
        keeps_loaded_state: a loaded state would apply to every later pass too, until
            `load_state_dict(None)` is called.
        is_stream: it is iterable-style, whatever other methods it has.
    """

    has_state: bool
    starts_afresh: bool = False
    keeps_loaded_state: bool = False
    is_stream: bool = False


# Integrations append to this. Each rule corrects the traits of the objects of one library.
rules: list[Callable[[Any, Traits], Traits]] = []


def traits_of(source: Any) -> Traits:
    methods = (getattr(source, name, None) for name in ("state_dict", "load_state_dict"))
    traits = Traits(has_state=all(map(callable, methods)))
    for rule in rules:
        traits = rule(source, traits)
    return traits


def keeps_state(source: Any) -> bool:
    return traits_of(source).has_state


def pickled_state(source: Any, level: int = logging.WARNING) -> bytes | None:
    """None if there is no source, or its state cannot be had: torch's loader never asks for it."""
    if source is None:
        return None
    try:
        return pickle.dumps(source.state_dict(), pickle.HIGHEST_PROTOCOL)
    except Exception as error:
        logging.getLogger("shmloader").log(
            level,
            "shmloader cannot take the state of %s (%s: %s), and will resume without it.",
            type(source).__qualname__,
            type(error).__name__,
            error,
        )
        return None


def pickled_dataset_state(job: Job) -> bytes | None:
    """The state from which the next pass over this process's copy of an iterable dataset starts."""
    traits = traits_of(job.dataset) if job.iterable else None
    if not traits or not traits.has_state or traits.starts_afresh:
        return None
    return pickled_state(job.dataset, logging.INFO)  # many have a state only once they are iterated


def same_state(one: bytes, other: bytes) -> bool:
    """Whether two pickles hold equal values. A tensor's pickle also holds its address."""
    return one == other or _by_value(one) == _by_value(other)


class _ValuePickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        is_tensor = hasattr(type(value), "__dlpack__") and not isinstance(value, np.ndarray)
        return (list, ([value.tolist()],)) if is_tensor else NotImplemented


def _by_value(pickled: bytes) -> bytes:
    file = io.BytesIO()
    _ValuePickler(file).dump(pickle.loads(pickled))
    return file.getvalue()
