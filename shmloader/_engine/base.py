"""The methods that both public loaders have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, Self

from shmloader._diagnostics.explain import report, usage
from shmloader._diagnostics.explain.profile import Profile
from shmloader._engine.engine import Engine
from shmloader._engine.explaining import ProfileHook, describe
from shmloader._runtime.epoch.settings import Settings


class LoaderBase:
    """A subclass sets `_engine`, defines `_epoch_settings`, and starts epochs by `_iterate`."""

    _engine: Engine

    def _epoch_settings(self) -> Settings:
        """Read from the public attributes each time, since trainers change them."""
        raise NotImplementedError

    def _iterate(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        for each in self._engine.hooks:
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
        (hook,) = (each for each in self._engine.hooks if isinstance(each, ProfileHook))
        return totals, describe(self._epoch_settings()), hook.profile

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, random generators included. Starts no workers."""
        capture = partial(self._engine.state_dict, self._epoch_settings())
        for each in self._engine.hooks:
            capture = partial(each.state_dict, self, capture)
        return capture()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Go on from `state_dict` at the next `iter()`. An empty dict starts afresh.

        That `iter()` raises ValueError if the resume cannot be shown to be exact. With
        `strict=False` it warns, and goes on from as near as it can.
        """
        settings = self._epoch_settings()
        load = partial(self._engine.load_state_dict, state_dict, settings, strict=strict)
        for each in self._engine.hooks:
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
