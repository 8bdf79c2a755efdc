"""What runs in a worker: the estimator's own loader, over that worker's order of the series."""

from __future__ import annotations

import copy
import itertools
import pickle
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gluonts.env import env
from gluonts.itertools import IterableSlice

from shmloader._fetch.info import worker_info
from shmloader.timeseries.gluonts._prepared import Prepared


def is_mxnet(estimator: Any) -> bool:
    base = sys.modules.get("gluonts.mx.model.estimator")  # loaded if any such estimator exists
    return base is not None and isinstance(estimator, base.GluonEstimator)


def leaves_series_alone(estimator: Any) -> bool:
    """Whether it is exactly one of GluonTS's torch estimators, which never write to a series.

    Others may: GPVAR does.
    """
    packages = map(sys.modules.get, ["gluonts.torch", "gluonts.torch.model.i_transformer"])
    exported = [getattr(p, name) for p in packages if p is not None for name in p.__all__]
    return type(estimator) in exported


class StockLoader:
    """One of the estimator's `create_..._data_loader` methods, with all arguments but the data."""

    def __init__(self, estimator: Any, method: str, args: Any, kwargs: Any) -> None:
        self._call = (estimator, args, kwargs)
        self._method = method
        self._max_idle = env.max_idle_transforms  # set only while train() makes its loaders

    def __call__(self, data: Any) -> Any:
        estimator, args, kwargs = self._call
        with env._let(max_idle_transforms=self._max_idle):
            return getattr(type(estimator), self._method)(estimator, data, *args, **kwargs)

    def detached(self) -> StockLoader:
        """A copy for spawned workers, taken before the network moves to a device."""
        estimator, args, kwargs = self._call
        bare = copy.copy(estimator)
        bare.trainer_kwargs = {}  # callbacks and loggers need not pickle
        bare.__init_args__ = {}
        clone = copy.copy(self)
        clone._call = _Pickled((bare, args, kwargs))  # type: ignore[assignment]
        return clone


class _Pickled:
    """Arrives as the value itself. Multiprocessing would open a descriptor for each tensor."""

    def __init__(self, value: Any) -> None:
        self._bytes = pickle.dumps(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (self._bytes,)


@dataclass
class _Selection:
    """A GluonTS dataset of some of the prepared series."""

    prepared: Prepared
    ranges: list[range]

    def __iter__(self) -> Iterator[Any]:
        return self.prepared.entries(itertools.chain.from_iterable(self.ranges))

    def __len__(self) -> int:
        return sum(map(len, self.ranges))


@dataclass
class Batches:
    """The `make_iterator` of a Stream."""

    stock: StockLoader
    prepared: Prepared
    endless: bool
    batch_size: int
    mxnet: bool

    def __call__(self) -> Any:
        batches = self._endless() if self.endless else self._one_pass()
        if not self.mxnet:
            return batches
        from shmloader.integrations.mxnet import _to_numpy

        return map(_to_numpy, batches)

    def _endless(self) -> Any:
        """Cycle through all the series, from a starting point of this worker's own.

        With shards, a series would be drawn more or less often according to its shard's size
        and to the lengths of its neighbours.
        """
        info, count = worker_info(), len(self.prepared)
        assert info is not None
        place, places = info.rank * info.num_workers + info.id, info.world_size * info.num_workers
        first = count * place // places
        loader = self.stock(_Selection(self.prepared, [range(first, count), range(first)]))
        if isinstance(loader, IterableSlice):
            return loader.iterable  # the trainer's process counts the epochs
        return _epoch_after_epoch(loader)

    def _one_pass(self) -> Any:
        """Take turns by whole batches of series, which keeps the stock loader's batches."""
        info, count, size = worker_info(), len(self.prepared), self.batch_size
        assert info is not None
        firsts = range(info.id * size, count, info.num_workers * size)
        ranges = [range(first, min(first + size, count)) for first in firsts]
        return self.stock(_Selection(self.prepared, ranges))


def _epoch_after_epoch(loader: Any) -> Iterator[Any]:
    """Making the loader anew for each epoch would take it back to the first series."""
    empty = False
    while not empty:
        empty = True
        for batch in loader:
            empty = False
            yield batch
