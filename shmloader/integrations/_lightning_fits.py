"""Follows Lightning's calls of `fit()`, through a callback that every Trainer gets.

Lightning finds the two factories below by the entry points in pyproject.toml, and only they
import it.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import math
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from shmloader._engine.base import LoaderBase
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

    def is_loading_states(self) -> bool:
        """Lightning loads them once it has its loaders, and before training starts."""
        return bool(self.trainer.train_dataloader is not None and not self.has_started)

    def trains_on(self, loader: LoaderBase) -> bool:
        """Also true for a loader inside a wrapper of the user's."""
        return any(
            each is loader
            for given in self.loaders()
            for each in (given, *getattr(given, "__dict__", {}).values())
        )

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


class _Hooks:
    """The methods of the callback. It has no state, and changes nothing in the Trainer."""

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

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer in _fits:
            _fits[trainer].has_started = True

    def on_train_batch_start(self, trainer: Any, *args: Any, **kwargs: Any) -> None:
        if trainer in _fits:
            _fits[trainer].stored = []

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
