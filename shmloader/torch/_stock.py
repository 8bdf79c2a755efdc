"""Runs loaders of torch's own class, and of its subclasses, on shmloader's engine.

All of them load through one of torch's two iterator classes, whether by `__iter__`, by
`_get_iterator()` or by naming the class. So the making of those iterators is taken over, and the
loaders' own classes stay as they are.
"""

from __future__ import annotations

import multiprocessing.context
import weakref
from typing import Any

import torch
from torch.utils.data import BatchSampler

from shmloader._options import UNRECORDED
from shmloader._warnings import warn
from shmloader.torch import _compat
from shmloader.torch._dataloader import DataLoader
from shmloader.torch._iterator import LoaderIterator

_CARRIER, _WAS_WARNED = "_shmloader_carrier", "_shmloader_was_warned"
# Those that torch's iterators read. Loader-like objects, such as fastai's, lack some.
_ATTRIBUTES = (
    *("dataset", "collate_fn", "num_workers", "worker_init_fn", "generator", "drop_last"),
    *("pin_memory", "pin_memory_device", "timeout", "prefetch_factor", "persistent_workers"),
    *("in_order", "batch_size", "sampler", "batch_sampler", "multiprocessing_context"),
)
_STOCK_MODULES = None, multiprocessing, torch.multiprocessing
_CONTEXTS = tuple(
    getattr(multiprocessing.context, f"{name}Context")
    for name in ("Default", "Fork", "Spawn", "ForkServer")
)
# A stock loader gains these while it is carried. state_dict() is not among them, because Lightning
# would then write checkpoints that it refuses to load without shmloader.
_LENT_METHODS = ("stats", "explain")


class _Carrier(_compat.PlainProperties, DataLoader[Any]):
    """Holds the engine of one stock loader, and copies that loader's attributes at each epoch."""

    # In place of torch's properties, which a subclass of the stock loader may have overridden.
    multiprocessing_context: Any = None

    max_restarts: int
    snapshot_every: int | None
    latest: weakref.ref[_StockIterator] | None = None

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__((), **options)
        self._chosen_workers = self.num_workers if "num_workers" in options else None
        self._chosen_snapshots: int | None = self.snapshot_every

    def check_worker_number_rationality(self) -> None:
        """The stock loader has done so."""

    def follow(self, loader: Any) -> None:
        copied = {name: getattr(loader, name) for name in _ATTRIBUTES if hasattr(loader, name)}
        vars(self).update(copied, **_compat.private_attributes(loader))
        if not _compat.is_batched(loader):
            vars(self).update(batch_size=None)
        if _compat.is_iterable(loader):
            # Its samples have no place to be seeded by, and more workers might each repeat it.
            self.seeding = "worker"
            # A stock loader has no state_dict(), so only a restart could use the dataset's state.
            may_restart = self.num_workers and self.max_restarts
            self.snapshot_every = self._chosen_snapshots if may_restart else UNRECORDED
        elif self._chosen_workers is not None:
            vars(self).update(num_workers=self._chosen_workers)
        if not self.num_workers and loader.num_workers:
            vars(self).update(timeout=0)


class _Attachment:
    """A stock loader's carrier. Copies and pickles of the loader leave it behind."""

    def __init__(self, loader: Any, options: dict[str, Any]) -> None:
        self.owner = weakref.ref(loader)
        self.options = options
        self.carrier = _Carrier(options)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()


class _StockIterator(LoaderIterator, _compat.KeptIterator):
    """As with torch's, persistent workers last as long as it does."""

    _carrier: _Carrier | None = None

    def __init__(self, carrier: _Carrier) -> None:
        carrier._engine.release_workers()
        self._carrier = carrier
        carrier.latest = self._itself = weakref.ref(self)
        vars(self).update(vars(_compat.new_iterator(carrier, DataLoader)))

    def open_next_epoch(self, loader: Any) -> None:
        assert self._carrier is not None
        self._carrier.follow(loader)
        self._batches = None
        vars(self).update(vars(_compat.new_iterator(self._carrier, DataLoader)))

    def __del__(self) -> None:
        if self._carrier is not None and self._carrier.latest is self._itself:
            self._carrier._engine.release_workers()


class StockLoaders:
    """Carries every stock loader from when it is made until `release()`.

    Args:
        options: arguments for `DataLoader`, which are checked at once.
    """

    def __init__(self, options: dict[str, Any]) -> None:
        _Carrier(options)
        self._options = options
        self._persistent: dict[int, weakref.ref[Any]] = {}

    def take(self) -> None:
        _compat.intercept_iterators(self._make_iterator, self._note_reset)
        for name in _LENT_METHODS:
            if hasattr(DataLoader, name):
                setattr(torch.utils.data.DataLoader, name, self._lend(name))

    def release(self) -> None:
        """Iterators that are under way go on. Each loader's next epoch is torch's."""
        _compat.intercept_iterators(None, None)
        for name in _LENT_METHODS:
            if hasattr(DataLoader, name):
                delattr(torch.utils.data.DataLoader, name)
        for reference in list(self._persistent.values()):
            _compat.forget_iterator(reference(), _StockIterator)

    def _lend(self, name: str) -> Any:
        def method(loader: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(self._carrier_of(loader), name)(*args, **kwargs)

        method.__name__, method.__doc__ = name, getattr(DataLoader, name).__doc__
        return method

    def _make_iterator(self, kind: type, loader: Any) -> Any:
        """Our iterator in place of a new `kind`, or None to leave the loader to torch."""
        if reason := _why_not_carried(kind, loader):
            _warn_once(loader, reason)
            return None
        if isinstance(loader, DataLoader):
            return _compat.new_iterator(loader, DataLoader)
        if loader.persistent_workers:
            key, known = id(loader), self._persistent
            known[key] = weakref.ref(loader, lambda _: known.pop(key, None))
        return _StockIterator(self._carrier_of(loader))

    def _note_reset(self, loader: Any) -> None:
        _warn_once(loader, "its persistent workers were started before shmloader.enable()")

    def _carrier_of(self, loader: Any) -> _Carrier:
        attached: _Attachment | None = vars(loader).get(_CARRIER)
        if not attached or attached.owner() is not loader or attached.options != self._options:
            attached = vars(loader)[_CARRIER] = _Attachment(loader, self._options)
        attached.carrier.follow(loader)
        return attached.carrier


def _why_not_carried(kind: type, loader: Any) -> str | None:
    if kind not in _compat.STOCK_ITERATORS:
        return f"it has an iterator class of its own, {kind.__module__}.{kind.__qualname__}"
    context = loader.multiprocessing_context if loader.num_workers else None
    if context not in _STOCK_MODULES and type(context) not in _CONTEXTS:
        return f"it starts its workers in a way of its own, {type(context).__qualname__}"
    if _compat.is_iterable(loader) and _compat.is_batched(loader):
        sampler = _compat.index_sampler(loader)
        if type(sampler) is not BatchSampler or sampler.batch_size != loader.batch_size:
            return "it batches an iterable dataset by a sampler of its own"
    return None


def _warn_once(loader: Any, reason: str) -> None:
    if not vars(loader).get(_WAS_WARNED):
        vars(loader)[_WAS_WARNED] = True
        warn(f"shmloader leaves this {type(loader).__qualname__} to torch: {reason}.")
