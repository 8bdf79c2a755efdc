"""Follows Lightning's calls of `fit()`, through a callback that every Trainer gets.

Lightning finds the two factories below by the entry points in pyproject.toml, and only they
import it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shmloader._engine.base import LoaderBase
from shmloader._runtime.state import stored
from shmloader._warnings import warn

PACKAGES = ("lightning.pytorch", "pytorch_lightning")
_ADVICE = "Upgrade shmloader, or use Lightning 2.6."


@dataclass(eq=False)
class Fit:
    """One running `Trainer.fit()`, as far as its training loaders need to know it."""

    trainer: Any  # a weak proxy
    has_started: bool = False
    # The checkpoint's loader states, until the first batch is trained on or Lightning loads them.
    stored: list[Any] = field(default_factory=list)
    # From a resume until the first batch: the epoch for which Lightning first made its loaders.
    _made_for: int | None = None
    _before_reload: list[Callable[[bool], None]] = field(default_factory=list)

    def start(self) -> None:
        self.has_started = True
        calls, self._before_reload = self._before_reload, []
        if self.trainer.reload_dataloaders_every_n_epochs:
            is_between_epochs, self.stored = bool(self.stored) or not self.batches_of_epoch(), []
            is_due = self.omits_an_opening()
            if is_due and self.trainer.current_epoch == self._made_for:
                is_due = is_between_epochs
                if is_due:
                    self._reload_once_more()
            for call in calls:
                call(is_due)

    def _reload_once_more(self) -> None:
        """After a run's end, Lightning gives the last loaders' states to their successors.

        Those may have generators of their own, so they only stand in for the last ones.
        """
        if not hasattr(self.trainer.fit_loop, "_last_train_dl_reload_epoch"):
            raise ImportError(
                "shmloader relies on trainer.fit_loop._last_train_dl_reload_epoch, which this "
                f"Lightning does not have. {_ADVICE}"
            )
        self.trainer.fit_loop._last_train_dl_reload_epoch = -math.inf

    def move_on(self) -> None:
        """A batch begins or an epoch ends, so Lightning does as it would have without a resume."""
        self._made_for = None

    def call_before_reload(self, call: Callable[[bool], None]) -> None:
        """As training starts, with whether the loaders are about to be replaced."""
        if not self.has_started:
            self._made_for = self.trainer.current_epoch
            self._before_reload.append(call)

    def omits_an_opening(self) -> bool:
        """Lightning calls `iter()` twice on a loader that it reloads, but once after a resume."""
        every = self.trainer.reload_dataloaders_every_n_epochs
        if self._made_for is None or not every:
            return False
        epoch = self.trainer.fit_loop.epoch_progress.current.processed
        if epoch == self._made_for:  # the checkpoint is from after the last epoch of a run
            return bool(epoch and epoch % every == 0)
        return bool(self.has_started and epoch - self._made_for >= every)

    def holds_on_all_ranks(self, holds: bool) -> bool:
        return bool(self.trainer.strategy.reduce_boolean_decision(holds, all=True))

    def has_our_loaders(self) -> bool:
        return any(isinstance(each, LoaderBase) for each in self._loaders_and_members())

    def _loaders_and_members(self) -> Iterator[Any]:
        for given in self.loaders():
            yield from (given, *getattr(given, "__dict__", {}).values())

    def is_loading_states(self) -> bool:
        """Lightning loads them once it has its loaders, and before training starts."""
        return bool(self.trainer.train_dataloader is not None and not self.has_started)

    def trains_on(self, loader: LoaderBase) -> bool:
        """Also true for a loader inside a wrapper of the user's."""
        return any(each is loader for each in self._loaders_and_members())

    def loaders(self) -> list[Any]:
        return list(_leaves(self.trainer.train_dataloader))

    def reads_ahead(self) -> bool:
        """Lightning holds one batch back when it cannot know by a length which is the last."""
        if not self.has_started:
            return True
        step = inspect.signature(self.trainer.lightning_module.training_step)
        endless = self.trainer.num_training_batches == math.inf
        return endless and "dataloader_iter" not in step.parameters

    def batches_of_epoch(self) -> int:
        """How many batches Lightning counts as begun in the epoch that it is in."""
        try:
            return int(self.trainer.fit_loop.epoch_loop.batch_progress.current.ready)
        except AttributeError as error:
            raise ImportError(
                "shmloader relies on trainer.fit_loop.epoch_loop.batch_progress.current.ready, "
                f"which this Lightning does not have. {_ADVICE}"
            ) from error


_fits: weakref.WeakKeyDictionary[Any, Fit] = weakref.WeakKeyDictionary()


def running_fits() -> list[Fit]:
    """Those that are training now, and not validating."""
    return [fit for trainer, fit in list(_fits.items()) if trainer.training]


def _leaves(loaders: Any) -> Iterator[Any]:
    """In the order in which Lightning stores their states."""
    if isinstance(loaders, Mapping | list | tuple):
        for each in loaders.values() if isinstance(loaders, Mapping) else loaders:
            yield from _leaves(each)
    elif loaders is not None:
        yield loaders


def _loader_states(checkpoint: Mapping[str, Any]) -> list[Any]:
    loop = checkpoint.get("loops", {}).get("fit_loop", {})
    return list(loop.get("state_dict", {}).get("combined_loader", ()))


def _add_other_ranks_states(trainer: Any, checkpoint: dict[str, Any]) -> None:
    """Lightning stores only rank 0's, and loads that on every rank."""
    distributed = sys.modules["torch"].distributed
    if Fit(trainer).has_our_loaders() and distributed.is_initialized():
        states = [None] * distributed.get_world_size()
        distributed.all_gather_object(states, _loader_states(checkpoint))
        checkpoint["loops"]["fit_loop"]["state_dict"]["combined_loader"] = stored.joined(states)


class _Hooks:
    """The methods of the callback. It has no state."""

    package: str

    def __reduce__(self) -> tuple[Any, ...]:
        return _callback, (self.package,)

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            _fits[trainer] = Fit(weakref.proxy(trainer))

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer in _fits:
            _fits[trainer].stored = _loader_states(checkpoint)

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        ours = any(isinstance(each, LoaderBase) for each in _leaves(trainer.train_dataloader))
        if ours and not _loader_states(checkpoint):
            warn(
                "shmloader does not find its state in this checkpoint, under loops.fit_loop."
                f"state_dict.combined_loader, so a resumed run will see other batches. {_ADVICE}"
            )
        # After an exception, the other ranks may never get here.
        if trainer.world_size > 1 and sys.exception() is None and _loader_states(checkpoint):
            _add_other_ranks_states(trainer, checkpoint)

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer in _fits:
            _fits[trainer].start()

    def on_train_batch_start(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if trainer in _fits:
            _fits[trainer].stored = []
            _fits[trainer].move_on()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        if trainer in _fits:
            _fits[trainer].move_on()

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if stage == "fit":
            _fits.pop(trainer, None)

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        _fits.pop(trainer, None)


@functools.cache
def _callback_class(package: str) -> type:
    base = importlib.import_module(package).Callback
    return type("ShmloaderResume", (_Hooks, base), {"package": package, "__module__": __name__})


def _callback(package: str) -> Any:
    return _callback_class(package)()


def for_lightning() -> Any:
    return _callback("lightning.pytorch")


def for_pytorch_lightning() -> Any:
    return _callback("pytorch_lightning")
