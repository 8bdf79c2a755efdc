"""Makes a loader's state mean what Lightning takes it to mean. Lightning is not imported.

Lightning opens a resumed loader before it sets the sampler's epoch, ends epochs without waiting
for StopIteration, and reads one batch ahead of a loader that has no length. The state protocol
tells none of this, so the loader asks what the running Trainer is doing.
"""

from __future__ import annotations

import copy
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from shmloader._engine.base import LoaderBase
from shmloader._engine.engine import Engine
from shmloader._fetch.dataset_state import keeps_state
from shmloader._fetch.hook import Hook
from shmloader._fetch.recovery.inexact import Inexact
from shmloader._fetch.recovery.undo import Undo
from shmloader._random.rng import restore_all, snapshot_all
from shmloader._runtime.epoch.checkpoint import BeforeOpening, check
from shmloader._runtime.epoch.resume import restore_for_successor, undo_opening
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.state import stored
from shmloader._warnings import warn
from shmloader.integrations._lightning_fits import PACKAGES, Fit, running_fits

_RNG_AFTER_READING_AHEAD = "rng_after_reading_ahead"


class LightningStates(Hook):
    """Takes over for the loaders that a Trainer trains on, and steps aside for all others."""

    def __init__(self) -> None:
        self._positions: weakref.WeakKeyDictionary[Engine, _Position] = weakref.WeakKeyDictionary()

    def load_state_dict(
        self, loader: LoaderBase, state: Mapping[str, Any], load: Callable[..., None]
    ) -> None:
        self._positions.pop(loader._engine, None)
        fit = next((fit for fit in running_fits() if fit.is_loading_states()), None)
        if fit is None or not state:
            _check_callback_is_installed()
            load()
        else:
            fit.stored = []
            waiting = _Waiting(copy.deepcopy(dict(state)), may_be_within_epoch=True)
            self._positions[loader._engine] = _position_of(loader, fit, waiting)

    def state_dict(
        self, loader: LoaderBase, capture: Callable[[], dict[str, Any]]
    ) -> dict[str, Any]:
        position = self._positions.get(loader._engine)
        if position and position.waiting:
            return copy.deepcopy(position.waiting.state)
        if position is None or position.before_last is None:
            return capture()
        settings, state = loader._epoch_settings(), position.before_last()
        now = snapshot_all(settings.generators)
        for each in state, _own_part(state, settings):
            each[_RNG_AFTER_READING_AHEAD] = now
        return state

    def iterate(self, loader: LoaderBase, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        engine, fits = loader._engine, running_fits()
        position = self._positions.pop(engine, None)
        if position is None or not position.waiting or position.fit not in fits:
            fit = next((fit for fit in fits if fit.trains_on(loader)), None)
            if fit is None:
                return start()
            position = _position_of(loader, fit, _withheld_state(fit, loader))
        self._positions[engine] = position
        settings = loader._epoch_settings()
        if position.waiting:
            return position.follow(engine, settings, position.resume(engine, settings, start))
        if position.fit.omits_an_opening():
            position.open_and_leave(start())
            return position.follow(engine, settings, _lazily(start))
        return position.follow(engine, settings, start()) if settings.job.iterable else start()


def _withheld_state(fit: Fit, loader: LoaderBase) -> _Waiting | None:
    """Lightning stores a state between epochs too, but does not load that one."""
    stateful = [each for each in fit.loaders() if keeps_state(each)] if fit.stored else []
    if len(stateful) == len(fit.stored):
        for each, state in zip(stateful, fit.stored, strict=True):
            if state and each is loader:
                return _Waiting(copy.deepcopy(state), may_be_within_epoch=False)
    return None


def _check_callback_is_installed() -> None:
    for package in PACKAGES:
        if package in sys.modules:
            from importlib.metadata import entry_points

            if not entry_points(group=f"{package}.callbacks_factory", name="shmloader"):
                warn(
                    "Lightning cannot find shmloader's callback, so a Trainer that resumes may "
                    "repeat or miss batches. Install shmloader with pip, which registers it."
                )


@dataclass
class _Waiting:
    """A stored state, held until Lightning asks for a batch."""

    state: dict[str, Any]
    may_be_within_epoch: bool


@dataclass
class _Position:
    """Where Lightning stands in one loader's batches, which is not always where the loader does."""

    fit: Fit
    waiting: _Waiting | None
    # Set while Lightning holds a batch back. It makes the state from before that batch.
    before_last: Callable[[], dict[str, Any]] | None = None

    def follow(self, engine: Engine, settings: Settings, batches: Iterator[Any]) -> Iterator[Any]:
        ahead = self.fit.reads_ahead()
        while True:
            before = self._state_before_next(engine, settings) if ahead else None
            self.before_last = None
            try:
                batch = next(batches)
            except StopIteration:
                return
            self.before_last = before
            yield batch
            del batch  # or its slot would stay held while the next is awaited

    def open_and_leave(self, batches: Iterator[Any]) -> None:
        """Draw what Lightning's first `iter()` of a reloaded loader draws."""
        if self.fit.reads_ahead():
            next(batches, None)

    def _state_before_next(self, engine: Engine, settings: Settings) -> Callable[[], Any]:
        if self.waiting:
            return partial(copy.deepcopy, self.waiting.state)
        return partial(stored.write, engine.capture(settings))

    def resume(
        self, engine: Engine, settings: Settings, start: Callable[[], Iterator[Any]]
    ) -> Iterator[Any]:
        """A generator, so that it runs once Lightning has settled which epoch comes next."""
        waiting, self.waiting = self.waiting, None
        if waiting is None:
            yield from start()
            return
        state, sampler = copy.deepcopy(waiting.state), settings.sampler.with_epoch
        own = _own_part(state, settings)
        within_epoch = waiting.may_be_within_epoch and self.fit.batches_of_epoch() > 0
        # Persistent workers went on to load what was in flight, and drew numbers for it.
        is_cut_short = not within_epoch and _has_tasks_in_flight(own, settings)
        for each in () if within_epoch or is_cut_short else (state, own):
            if isinstance(each.get("epoch"), dict):
                each["epoch"]["finished"] = True
        epoch = sampler.epoch if sampler is not None else None
        job = settings.job
        before, undo = BeforeOpening.before(settings), Undo(job.roots(), job.held_generators())
        reason = None
        try:
            engine.load_state_dict(state, settings)
            if is_cut_short:
                start()
            if sampler is not None:
                sampler.set_epoch(epoch)
            batches = start()
        except Inexact as error:
            reason = error.reason
        except ValueError as error:
            reason = str(error).partition(" Load {}")[0]
        # Ranks at different places would make different numbers of steps, and hang.
        if not self.fit.holds_on_all_ranks(reason is None):
            # Lightning offers no way to leave the state out, and the weights must still load.
            reason = reason or "another rank cannot resume."
            warn(f"shmloader starts this epoch's data afresh, as torch's loader would: {reason}")
            batches = iter(())
            engine.release_workers()
            engine.load_state_dict({}, settings)
            undo()
            undo_opening(before, settings)
            if sampler is not None:
                sampler.set_epoch(epoch)
            batches = start()
        elif not within_epoch and self.fit.omits_an_opening():
            self.open_and_leave(batches)
            batches = start()
        elif within_epoch and own["rank"] == settings.job.rank:
            for batch in batches:
                restore_all(settings.generators, own.get(_RNG_AFTER_READING_AHEAD))
                yield batch
                del batch
                break
        yield from batches


def _position_of(loader: LoaderBase, fit: Fit, waiting: _Waiting | None) -> _Position:
    position = _Position(fit, waiting)

    def before_reload(is_due: bool) -> None:
        """A loader that Lightning makes anew never gets the state, but shares generators."""
        if waiting and (is_due or position.waiting):
            settings = loader._epoch_settings()
            try:
                state = stored.read(waiting.state, settings.job.rank)
                check(state, settings)
            except ValueError as error:
                warn(f"shmloader leaves the random generators as they are: {error}")
            else:
                restore_for_successor(state, settings)

    if waiting:
        fit.call_before_reload(before_reload)
    return position


def _has_tasks_in_flight(state: dict[str, Any], settings: Settings) -> bool:
    job, epoch = settings.job, state.get("epoch")
    goes_on = settings.persistent and not job.iterable and not job.seeds_samples
    return bool(goes_on and state.get("rank") == job.rank and epoch and epoch.get("pending"))


def _lazily(start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
    yield from start()


def _own_part(state: dict[str, Any], settings: Settings) -> dict[str, Any]:
    return state.get(f"rank {settings.job.rank}", (state,))[0]  # type: ignore[no-any-return]
