"""Takes and restores the position of an iterable dataset, through its own two methods."""

from __future__ import annotations

import pickle
from collections.abc import Iterator
from typing import Any


def keeps_state(source: Any) -> bool:
    methods = [getattr(source, name, None) for name in ("state_dict", "load_state_dict")]
    # A dataset that is also a torch Module has both, but for its weights.
    of_weights = getattr(methods[0], "__qualname__", "") == "Module.state_dict"
    return all(map(callable, methods)) and not of_weights


def is_hugging_face_stream(dataset: Any) -> bool:
    """These start each pass afresh, except that a loaded state applies to every later pass."""
    return "_starting_state_dict" in getattr(dataset, "__dict__", ())


class StatefulPass:
    """One pass over a dataset, from `state` if there is one; from its middle unless `new_pass`."""

    def __init__(self, dataset: Any, state: bytes | None, *, new_pass: bool) -> None:
        self._dataset = dataset
        if new_pass and is_hugging_face_stream(dataset):
            state = None
        own, of_iterator = pickle.loads(state) if state else (None, None)
        self._was_loaded = own is not None
        if self._was_loaded:
            dataset.load_state_dict(own)
        self.iterator: Iterator[Any] = iter(dataset)
        if of_iterator is not None and not new_pass:
            self.iterator.load_state_dict(of_iterator)
        self._new_pass = new_pass
        self._last = None if new_pass else state
        self._keeps_state = any(source is not None for source in self._sources())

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
        self.iterator = iter(self._dataset)
        return next(self.iterator)

    def state(self, *, has_moved: bool) -> bytes | None:
        """None unless it can be trusted. Plain iteration must never fail over it."""
        if not self._keeps_state:
            return None
        try:
            states = [None if each is None else each.state_dict() for each in self._sources()]
            state = pickle.dumps(states, pickle.HIGHEST_PROTOCOL)
        except Exception:
            return None
        previous, self._last = self._last, state
        return None if has_moved and state == previous else state

    def _sources(self) -> list[Any]:
        iterator = None if self.iterator is self._dataset else self.iterator
        return [each if keeps_state(each) else None for each in (self._dataset, iterator)]

    def _forget_loaded_state(self) -> None:
        for each in (self._dataset, *getattr(self._dataset, "__dict__", {}).values()):
            if is_hugging_face_stream(each):
                each.load_state_dict(None)
