"""Takes and restores the position of an iterable dataset, through its own two methods."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any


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


def state_for_a_new_pass(own: bytes) -> bytes:
    """A dataset's own pickled state, in the form that `StatefulPass` takes."""
    return pickle.dumps([pickle.loads(own), None], pickle.HIGHEST_PROTOCOL)


class StatefulPass:
    """One pass over a dataset, from `state` if there is one; from its middle unless `new_pass`."""

    def __init__(self, dataset: Any, state: bytes | None, *, new_pass: bool) -> None:
        self._dataset = dataset
        traits = traits_of(dataset)
        self._dataset_has_state = traits.has_state
        if new_pass and traits.starts_afresh:
            state = None
        own, of_iterator = pickle.loads(state) if state else (None, None)
        self._was_loaded = own is not None
        if self._was_loaded:
            dataset.load_state_dict(own)
        self._open()
        if state and not new_pass:
            if of_iterator is not None:
                self.iterator.load_state_dict(of_iterator)  # type: ignore[attr-defined]
            elif self._was_loaded and self.iterator is dataset:
                _load_unless_there(dataset, pickle.loads(state)[0])
        self._new_pass = new_pass
        self._last = None if new_pass else state
        self._has_failed = False

    def first(self) -> Any:
        """The first item. By then a generator has read the state that it was given."""
        try:
            return next(self.iterator)
        except StopIteration:
            # After the state of a finished pass, some datasets first yield its empty rest.
            if not (self._new_pass and self._was_loaded):
                raise
        finally:
            if self._was_loaded:
                self._forget_loaded_state()
        self._open()
        return next(self.iterator)

    def state(self, *, has_moved: bool) -> bytes | None:
        """None if there is no state, or if it stands still while the pass moves."""
        if self._sources[0] is None and self._sources[1] is None:
            return None
        try:
            states = [None if each is None else each.state_dict() for each in self._sources]
            state = pickle.dumps(states, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            self._report(error)
            return None
        previous, self._last = self._last, state
        return None if has_moved and state == previous else state

    def _open(self) -> None:
        self.iterator: Iterator[Any] = iter(self._dataset)
        separate = self.iterator is not self._dataset and keeps_state(self.iterator)
        self._sources: list[Any] = [
            self._dataset if self._dataset_has_state else None,
            self.iterator if separate else None,
        ]

    def _report(self, error: Exception) -> None:
        """Logged, since torch's loader never asks for the state and iterates without an error."""
        if not self._has_failed:
            self._has_failed = True
            logging.getLogger("shmloader").warning(
                "shmloader cannot take the state of %s (%s: %s). Loading goes on, but a resume "
                "will replay the epoch so far, and a dead worker cannot be replaced.",
                type(self._dataset).__qualname__,
                type(error).__name__,
                error,
            )

    def _forget_loaded_state(self) -> None:
        # A wrapper's load_state_dict() hands the state on to a dataset that it holds.
        for each in (self._dataset, *getattr(self._dataset, "__dict__", {}).values()):
            if isinstance(each, Iterable) and traits_of(each).keeps_loaded_state:
                each.load_state_dict(None)  # type: ignore[attr-defined]


def _load_unless_there(dataset: Any, state: Any) -> None:
    """For a dataset that is its own iterator: its `__iter__` has often just rewound it.

    If `__iter__` has applied the loaded state instead, a second one would wait for the next pass.
    """
    if pickle.dumps(pickle.loads(pickle.dumps(dataset.state_dict()))) != pickle.dumps(state):
        dataset.load_state_dict(state)
