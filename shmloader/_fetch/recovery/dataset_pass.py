"""Takes and restores the position of an iterable dataset, through its own two methods."""

from __future__ import annotations

import logging
import pickle
from collections.abc import Iterator
from typing import Any

from shmloader._fetch.dataset_state import keeps_state, same_state, traits_of
from shmloader._fetch.recovery.contents import OwnObjects
from shmloader._introspect.members import class_member


def state_between_passes(own: bytes | None) -> bytes | None:
    """A dataset's own pickled state, in the form that `DatasetPass` takes."""
    return own and _pickled([pickle.loads(own), None])


def load_between_passes(dataset: Any, state: bytes | None) -> bool:
    """Returns whether there was anything to load."""
    own = pickle.loads(state)[0] if state else None
    if own is not None:
        dataset.load_state_dict(own)
        _InnerStreams(dataset).forget()
    return own is not None


def forget_loaded_states(dataset: Any) -> None:
    _InnerStreams(dataset).forget()


class DatasetPass:
    """One pass over a dataset, from its start or from a state that was taken within a pass."""

    def __init__(
        self, dataset: Any, state: bytes | None = None, *, load_first: bool = True
    ) -> None:
        """A dataset that is its own iterator may be unable to `load_first`, before `__iter__`."""
        self._dataset = dataset
        self._has_failed = False
        self._inner: _InnerStreams | None = None
        own, of_iterator, *idle = pickle.loads(state) if state else (None, None)
        self.has_loaded_dataset = own is not None and of_iterator is None
        if own is not None and load_first:
            dataset.load_state_dict(own)
        self.iterator: Iterator[Any] = iter(dataset)
        separate = self.iterator is not dataset and keeps_state(self.iterator)
        self._sources: tuple[Any, Any] = (
            dataset if keeps_state(dataset) else None,
            self.iterator if separate else None,
        )
        if state is None:
            return
        if of_iterator is not None:
            self.iterator.load_state_dict(of_iterator)
        elif own is not None and self.iterator is dataset:
            # Its __iter__ has often just rewound it. If that has applied the loaded state instead,
            # a second one would wait for the next pass.
            own = pickle.loads(state)[0]
            if not load_first or not same_state(_pickled(dataset.state_dict()), _pickled(own)):
                dataset.load_state_dict(own)
        self.watch_inner_streams().have_loaded(*idle)

    @property
    def has_state(self) -> bool:
        return any(source is not None for source in self._sources)

    def watch_inner_streams(self) -> _InnerStreams:
        """Call before the first item, if any state is going to be taken."""
        self._inner = self._inner or _InnerStreams(*self._sources)
        return self._inner

    def after_samples(self) -> None:
        """Call after the first sample, and after each batch."""
        if self._inner and self._inner.unread:
            self._inner.look()

    def state(self, *, of_iterator: bool = True) -> bytes | None:
        """None if there is none that could be loaded again."""
        dataset, iterator = self._sources
        if (dataset is None and (iterator is None or not of_iterator)) or (
            self._inner and self._inner.unread
        ):
            return None
        try:
            states = [None if dataset is None else dataset.state_dict(), None]
            if of_iterator and iterator is not None:
                states[1] = iterator.state_dict()
            if of_iterator and self._inner and (idle := self._inner.look()):
                states.append(idle)
            return _pickled(states)
        except Exception as error:
            self._report(error)
            return None

    def _report(self, error: Exception) -> None:
        """Logged, since torch's loader never asks for the state and iterates without an error."""
        if not self._has_failed:
            self._has_failed = True
            logging.getLogger("shmloader").warning(
                "shmloader cannot take the state of %s (%s: %s). Loading goes on, but a resume "
                "or a restart will replay the epoch so far.",
                type(self._dataset).__qualname__,
                type(error).__name__,
                error,
            )


class _InnerStreams:
    """The streams in a dataset that would apply a loaded state to every later pass too.

    Until such a stream is iterated, it reports the state of its last pass, whatever it was given.
    """

    def __init__(self, dataset: Any, iterator: Any = None) -> None:
        nodes = OwnObjects({"dataset": dataset, "iterator": iterator}).nodes
        self._unmoved = {
            node.path: (node.value, _pickled(node.value.state_dict()))
            for node in nodes
            if class_member(type(node.value), "load_state_dict")
            and traits_of(node.value).keeps_loaded_state
        }
        self.unread: set[str] = set()  # the paths of those that have yet to read a loaded state

    def have_loaded(self, idle: list[str] | None = None) -> None:
        """`idle` had not begun when the state was taken, so their part of it is an old one."""
        self.unread = self._unmoved.keys() - (idle or ())
        for path in self._unmoved.keys() - self.unread:
            self._unmoved[path][0].load_state_dict(None)

    def forget(self) -> None:
        self.have_loaded(list(self._unmoved))

    def look(self) -> list[str]:
        """The paths of those that have not begun. The others are told to forget their state."""
        for path, (stream, before) in list(self._unmoved.items()):
            if _pickled(stream.state_dict()) != before:
                del self._unmoved[path]
                if path in self.unread:
                    self.unread.remove(path)
                    stream.load_state_dict(None)
        return list(self._unmoved)


def _pickled(state: Any) -> bytes:
    return pickle.dumps(state, pickle.HIGHEST_PROTOCOL)
