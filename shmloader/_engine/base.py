"""The methods that both public loaders have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

from shmloader._diagnostics.explain import report, usage
from shmloader._diagnostics.explain.profile import Profile
from shmloader._engine.engine import Engine
from shmloader._engine.explaining import ProfileObserver, describe
from shmloader._runtime.epoch.settings import Settings


class Middleware:
    """Stands between every loader and its engine, so that an integration can step in.

    Each method is given the loader and the call that would have been made. These just make it.
    """

    def iterate(self, loader: LoaderBase, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return start()

    def state_dict(
        self, loader: LoaderBase, capture: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        return capture()

    def load_state_dict(
        self, loader: LoaderBase, state: Mapping[str, Any], load: Callable[[], None]
    ) -> None:
        load()


middleware: list[Middleware] = []  # the last is the outermost


class LoaderBase:
    """A subclass sets `_engine`, defines `_epoch_settings`, and starts epochs by `_iterate`."""

    _engine: Engine

    def _epoch_settings(self) -> Settings:
        """Read from the public attributes each time, since trainers change them."""
        raise NotImplementedError

    def _iterate(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        for each in middleware:
            start = partial(each.iterate, self, start)
        return start()

    def stats(self) -> dict[str, Any]:
        """Totals since the loader was made, and the present state of its shared memory."""
        return self._engine.stats()

    def explain(self) -> str:
        """A short report for a person: where the time has gone, and what to change.

        With `profile=True` it also names the slowest functions and transforms.
        """
        return report.explain(*self._analysis_inputs())

    def _analysis_inputs(self) -> tuple[usage.Usage, usage.Settings, Profile | None]:
        totals = usage.Usage.of(self.stats())
        (observer,) = (each for each in self._engine.observers if isinstance(each, ProfileObserver))
        return totals, describe(self._epoch_settings()), observer.profile

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, random generators included. Starts no workers."""
        capture = partial(self._engine.state_dict, self._epoch_settings())
        for each in middleware:
            capture = partial(each.state_dict, self, capture)
        return capture()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from `state_dict` at the next `iter()`. An empty dict starts afresh."""
        load = partial(self._engine.load_state_dict, state_dict, self._epoch_settings())
        for each in middleware:
            load = partial(each.load_state_dict, self, state_dict, load)
        load()

    def close(self) -> None:
        """Stop the workers and free the shared memory. Batches stay valid; `iter()` starts anew."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        clone = type(self).__new__(type(self))
        vars(clone).update(vars(self), _engine=Engine())
        return clone
