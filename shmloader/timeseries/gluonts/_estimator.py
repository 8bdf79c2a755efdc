"""Replaces an estimator's loaders with Streams."""

from __future__ import annotations

import copy
import logging
import multiprocessing
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from gluonts.itertools import IterableSlice

from shmloader._runtime.pool.launcher import forks
from shmloader._transport.memory.limits import memory_ceiling, parse_size
from shmloader.stream import Stream
from shmloader.timeseries._checks import whole_number
from shmloader.timeseries.gluonts._batches import (
    Batches,
    StockLoader,
    is_mxnet,
    leaves_series_alone,
)
from shmloader.timeseries.gluonts._prepared import Prepared

Estimator = TypeVar("Estimator")

_TRAINING, _VALIDATION = "create_training_data_loader", "create_validation_data_loader"
_HOOKS = (_TRAINING, _VALIDATION, "train_model")
_MAX_DEFAULT_CACHE = 4 << 30

_log = logging.getLogger("shmloader")


def parallelize(
    estimator: Estimator,
    num_workers: int,
    *,
    cache_limit: int | str | None = None,
    prefetch_factor: int | None = None,
    multiprocessing_context: Any = None,
) -> Estimator:
    """Return a copy of `estimator` that loads its training and validation batches in workers.

    The part of the transformation that never varies is kept in memory that the workers share, up
    to `cache_limit` bytes for each dataset; by default an eighth of the memory, at most 4 GiB.
    Series beyond that are transformed each time. With no workers, the copy loads as usual.
    """
    if isinstance(estimator, type) or not all(hasattr(estimator, name) for name in _HOOKS):
        raise TypeError(f"expected a GluonTS estimator that trains on batches, not {estimator!r}")
    num_workers = whole_number("num_workers", num_workers, least=0)
    if cache_limit is None:
        cache_limit = min(memory_ceiling() // 8, _MAX_DEFAULT_CACHE)
    cache_bytes = parse_size(cache_limit, "cache_limit")

    # The class stays the same, so the estimator and its predictor serialise as they did.
    clone: Any = _without_hooks(estimator)
    if hasattr(clone, "trainer_kwargs"):
        clone.trainer_kwargs = dict(clone.trainer_kwargs)  # train() takes the callbacks out of it
    if num_workers:
        hooks = _Hooks(clone, num_workers, cache_bytes, prefetch_factor, multiprocessing_context)
        for name in _HOOKS:
            setattr(clone, name, partial(getattr(_Hooks, name), hooks))
    return clone  # type: ignore[no-any-return]


def _without_hooks(estimator: Any) -> Any:
    clone = copy.copy(estimator)
    for name in _HOOKS:
        vars(clone).pop(name, None)
    return clone


class _Loader(Stream[Any]):
    """A Stream that behaves as GluonTS's trainers expect of a loader."""

    continues = True
    deliver: Callable[[Any], Any] | None = None
    # Lightning would store the state, and a resume would make every batch so far again.
    state_dict = load_state_dict = None  # type: ignore[assignment]

    def __iter__(self) -> Iterator[Any]:
        if not self.continues:  # Lightning's sanity check leaves a pass unfinished
            self._start_over()
        batches = super().__iter__()
        try:
            yield from map(self.deliver, batches) if self.deliver else batches
        except Exception:
            # Once there is a checkpoint, train() swallows the exception and returns a predictor.
            _log.exception("Loading a batch for GluonTS failed")
            raise


@dataclass
class _Hooks:
    """The three methods of an estimator that are replaced on its copy."""

    estimator: Any
    num_workers: int
    cache_bytes: int
    prefetch_factor: int | None
    context: Any
    loaders: list[_Loader] | None = field(default=None, repr=False)  # of the running train()

    def train_model(self, *args: Any, **kwargs: Any) -> Any:
        loaders: list[_Loader] = []
        self.loaders = loaders
        try:
            return type(self.estimator).train_model(self.estimator, *args, **kwargs)
        finally:
            self.loaders = None
            for loader in loaders:
                loader.close()

    def create_training_data_loader(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        stock = self._stock(_TRAINING, args, kwargs)
        usual = stock(data)  # lazy, so this reads nothing
        if isinstance(usual, IterableSlice):
            length = usual.length
        else:
            length = getattr(self.estimator, "num_batches_per_epoch", None)
        # MXNet's trainer cuts the epochs itself. Any other loader without a length may be a
        # single pass, which every worker would repeat unless the series were divided among them.
        return self._loader(stock, data, length, length is not None or is_mxnet(self.estimator))

    def create_validation_data_loader(self, data: Any, *args: Any, **kwargs: Any) -> Any:
        loader = self._loader(self._stock(_VALIDATION, args, kwargs), data, None, endless=False)
        loader.continues = False
        return loader

    def _stock(self, method: str, args: Any, kwargs: Any) -> StockLoader:
        estimator = _without_hooks(self.estimator)
        if is_mxnet(estimator):
            import mxnet

            estimator.trainer = copy.copy(estimator.trainer)
            estimator.trainer.ctx = mxnet.cpu()  # workers must not use the GPU
        return StockLoader(estimator, method, args, kwargs)

    def _loader(self, stock: StockLoader, data: Any, length: int | None, endless: bool) -> _Loader:
        estimator, context = self.estimator, self.context
        if context is None or isinstance(context, str):
            context = multiprocessing.get_context(context)
        batches = Batches(
            stock if forks(context) else stock.detached(),
            Prepared(data, self.cache_bytes, read_only=leaves_series_alone(estimator)),
            endless,
            getattr(estimator, "batch_size", 1),
            is_mxnet(estimator),
        )
        loader = _Loader(
            batches,
            num_workers=self.num_workers,
            batches_per_epoch=length,
            prefetch_factor=self.prefetch_factor,
            multiprocessing_context=context,
        )
        if batches.mxnet:
            from shmloader.integrations.mxnet import to_mxnet

            loader.deliver = partial(to_mxnet, ctx=estimator.trainer.ctx)
        if self.loaders is not None:
            self.loaders.append(loader)
        return loader
