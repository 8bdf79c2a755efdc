"""Makes a loader's state mean what Lightning takes it to mean.

Lightning opens a resumed loader before it sets the sampler's epoch, ends epochs without waiting
for StopIteration, and reads one batch ahead of a loader that has no length. The state protocol
tells none of this, so the loader looks for Lightning among its callers. Lightning is not imported.
"""

from __future__ import annotations

import copy
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from types import FrameType
from typing import Any

from .._engine.checkpoint import epoch_sampler
from .._engine.engine import Engine
from .._engine.recipe import Recipe
from .._engine.stats import warn
from .._random.rng import restore_all, snapshot_all
from .._worker.dataset_state import keeps_state

_PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_RNG_AFTER_READING_AHEAD = "rng_after_reading_ahead"


def _caller(module: str, method: str) -> Any:
    """The object of Lightning's `module` whose `method` is running, or None."""
    names = [f"{package}.{module}" for package in _PACKAGES]
    frame: FrameType | None = sys._getframe(1) if any(n in sys.modules for n in names) else None
    while frame:
        if frame.f_globals.get("__name__") in names and frame.f_code.co_name == method:
            return frame.f_locals["self"]
        frame = frame.f_back
    return None


@dataclass
class _Waiting:
    state: dict[str, Any]
    batch_progress: Any  # Lightning's count of the epoch's batches; None between epochs


class LightningStates:
    """Stands between a loader and its engine, and steps aside for any other caller."""

    def __init__(self) -> None:
        self._waiting: _Waiting | None = None
        self._before_last: dict[str, Any] | None = None  # set while Lightning holds a batch back

    def __reduce__(self) -> tuple[Any, ...]:
        return LightningStates, ()

    def keep(self, state: Mapping[str, Any]) -> bool:
        """If Lightning is loading `state`, hold it until Lightning asks for a batch."""
        self._waiting = self._before_last = None
        loop = _caller("loops.fit_loop", "_load_combined_loader_states")
        if loop is None or not state:
            return False
        self._waiting = _Waiting(copy.deepcopy(dict(state)), loop.epoch_loop.batch_progress)
        return True

    def state_dict(self, engine: Engine, recipe: Recipe) -> dict[str, Any]:
        if self._waiting:
            return copy.deepcopy(self._waiting.state)
        if self._before_last is None:
            return engine.state_dict(recipe)
        now = snapshot_all(recipe.generators)
        return {**copy.deepcopy(self._before_last), _RNG_AFTER_READING_AHEAD: now}

    def iterate(
        self, engine: Engine, recipe: Recipe, start: Callable[[], Iterator[Any]]
    ) -> Iterator[Any]:
        self._before_last = None
        fetcher = _caller("loops.fetchers", "__iter__")
        if fetcher is not None and not self._waiting:
            self._take_withheld_state()
        if self._waiting:
            return self._follow(engine, recipe, self._resume(engine, recipe, start), fetcher)
        if fetcher is not None and recipe.job.iterable:
            return self._follow(engine, recipe, start(), fetcher)
        return start()

    def _take_withheld_state(self) -> None:
        """Lightning stores a state between epochs too, but does not load that one."""
        loop = _caller("loops.fit_loop", "setup_data")
        states = getattr(loop, "_combined_loader_states_to_load", None)
        if not states or not getattr(loop, "is_resuming", False):
            return
        loaders = [each for each in loop._combined_loader.flattened if keeps_state(each)]
        if len(loaders) == len(states):
            for loader, state in zip(loaders, states, strict=True):
                if state and getattr(loader, "_lightning", None) is self:
                    self._waiting = _Waiting(copy.deepcopy(state), None)

    def _follow(
        self, engine: Engine, recipe: Recipe, batches: Iterator[Any], fetcher: Any
    ) -> Iterator[Any]:
        while True:
            ahead = getattr(fetcher, "prefetch_batches", 0) == 1 and fetcher.length is None
            before = self._state_before_next(engine, recipe) if ahead else None
            self._before_last = None
            try:
                batch = next(batches)
            except StopIteration:
                return
            self._before_last = before
            yield batch
            del batch  # or its slot would stay held while the next is awaited

    def _state_before_next(self, engine: Engine, recipe: Recipe) -> dict[str, Any]:
        return self._waiting.state if self._waiting else engine.state_dict(recipe)

    def _resume(
        self, engine: Engine, recipe: Recipe, start: Callable[[], Iterator[Any]]
    ) -> Iterator[Any]:
        """A generator, so that it runs once Lightning has settled which epoch comes next."""
        waiting, self._waiting = self._waiting, None
        if waiting is None:
            yield from start()
            return
        state, sampler = copy.deepcopy(waiting.state), epoch_sampler(recipe.index_sampler)
        within_epoch = waiting.batch_progress and waiting.batch_progress.current.ready > 0
        if not within_epoch and isinstance(state.get("epoch"), dict):
            state["epoch"]["finished"] = True
        epoch = sampler.epoch if sampler is not None else None
        rng = state.pop(_RNG_AFTER_READING_AHEAD, None)
        try:
            engine.load_state_dict(state, recipe)
            if sampler is not None:
                sampler.set_epoch(epoch)
            batches = start()
        except ValueError as error:
            # Lightning offers no way to leave the state out, and the weights must still load.
            reason = str(error).partition(" Load {}")[0]
            warn(f"shmloader starts this epoch's data afresh, as torch's loader would: {reason}")
            engine.load_state_dict({}, recipe)
            batches, rng = start(), None
        if rng and within_epoch and state["rank"] == recipe.job.rank:
            for batch in batches:
                restore_all(recipe.generators, rng)
                yield batch
                del batch
                break
        yield from batches
