"""What `shmloader.enable()` changes in the process, and how that is undone."""

from __future__ import annotations

import importlib
import sys
from typing import Any

import wrapt

from shmloader._warnings import warn
from shmloader.torch._dataloader import own_options, set_defaults
from shmloader.torch._stock import StockLoaders

_ACCELERATE = "shmloader.integrations._accelerate"


class _Enabled:
    """One call of `enable()`. Bad options raise before anything has changed."""

    def __init__(self, options: dict[str, Any]) -> None:
        known = ["num_workers", *own_options()]
        if unknown := [name for name in options if name not in known]:
            raise TypeError(
                f"enable() got an unexpected option {unknown[0]!r}. It takes {', '.join(known)}."
            )
        self._stock = StockLoaders(options)
        self._defaults = {name: value for name, value in options.items() if name != "num_workers"}
        self._num_workers = options.get("num_workers")
        self._earlier_defaults: dict[str, Any] = {}
        self._has_accelerate = False

    def apply(self) -> None:
        self._stock.take()
        self._earlier_defaults = own_options()
        set_defaults(self._defaults)

    def add_accelerate(self) -> None:
        try:
            integration = importlib.import_module(_ACCELERATE)
        except ImportError as error:
            # The script may never use Accelerate, and the loaders that it builds are still carried.
            warn(f"shmloader's options may not survive Accelerate's prepare(): {error}")
            return
        self._has_accelerate = True
        integration.hold(self, self._num_workers)

    def undo(self) -> None:
        self._stock.release()
        set_defaults(self._earlier_defaults)
        if self._has_accelerate:
            sys.modules[_ACCELERATE].let_go(self)


_current: _Enabled | None = None


def enable(options: dict[str, Any], *, watch_for_accelerate: bool = True) -> None:
    global _current
    enabled = _Enabled(options)
    disable()
    enabled.apply()
    _current = enabled
    if watch_for_accelerate:
        wrapt.register_post_import_hook(add_accelerate, "accelerate")


def add_accelerate(module: object = None) -> None:
    if _current is not None:
        _current.add_accelerate()


def disable() -> None:
    global _current
    if _current is not None:
        _current.undo()
        _current = None
