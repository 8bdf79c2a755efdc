"""A workload, and the loaders that are built from it."""

from __future__ import annotations

import random
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain, islice, repeat
from typing import Any

import numpy as np

import shmloader
from shmloader._fetch.async_reader import is_async
from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._results import VARIANTS, Kind

# torch waits for ever on a batch that it cannot pickle.
_TORCH_TIMEOUT_SECONDS = 120
_WORKER_ARGUMENTS = ("prefetch_factor", "multiprocessing_context", "timeout", "in_order")


@dataclass(frozen=True)
class Workload:
    """A dataset, and the arguments with which each loader is to read it."""

    name: str
    description: str
    dataset: Any
    samples_per_batch: float
    # What every loader gets. A `sampler` or `batch_sampler` among them is repeated as needed.
    arguments: Mapping[str, Any] = field(default_factory=dict)
    # What shmloader's loaders get besides, and torch's does not take.
    own_arguments: Mapping[str, Any] = field(default_factory=dict)
    # The same samples through `shmloader.vision`.
    native_dataset: Any = None
    # The `num_workers` of the loader that the user gave.
    current_workers: int | None = None
    # Otherwise `shmloader.Loader` is compared with its own `num_workers=0`.
    uses_torch: bool = field(default_factory=has_torch)
    # Whether the samples are ready, so that loading them is only a matter of copying.
    only_copies: bool = False

    @property
    def torch_can_load(self) -> bool:
        return self.uses_torch and not is_async(self.dataset)

    @property
    def reference(self) -> Kind:
        """The loader whose batches shmloader's must equal."""
        own = self.own_arguments
        unlike_torch = (
            own.get("on_error") == "skip"
            or own.get("seeding") == "sample"
            or own.get("native") == "close"
        )
        return "torch" if self.torch_can_load and not unlike_torch else "shmloader"

    @property
    def order_argument(self) -> str | None:
        """The argument that gives the indices; None for an iterable dataset."""
        return next((key for key in ("sampler", "batch_sampler") if key in self.arguments), None)

    @property
    def draws_per_batch(self) -> int:
        return self.arguments.get("batch_size") or 1

    @property
    def prefetch_factor(self) -> int:
        return self.arguments.get("prefetch_factor") or 2


class Shuffled:
    """A new permutation on each pass, like `shuffle=True`, with or without torch."""

    def __init__(self, length: int) -> None:
        self.length = length

    def __iter__(self) -> Iterator[int]:
        generator = np.random.default_rng(random.getrandbits(64))
        order: list[int] = generator.permutation(self.length).tolist()
        return iter(order)


class Repeated:
    """A sampler, run over and over and cut at a length that may change between epochs."""

    def __init__(self, sampler: Iterable[Any], length: int = 0) -> None:
        self.sampler = sampler
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        return islice(chain.from_iterable(self._passes()), self.length)

    def _passes(self) -> Iterator[Iterable[Any]]:
        for iterator in map(iter, repeat(self.sampler)):
            first = list(islice(iterator, 1))
            if not first:
                raise ValueError("the sampler gave no indices")
            yield first
            yield iterator


class Epochs:
    """One loader over a workload, whose epochs have as many batches as the caller asks for."""

    def __init__(
        self,
        workload: Workload,
        kind: Kind,
        workers: int,
        make: Callable[..., Any] | None = None,
        **overrides: Any,
    ) -> None:
        """`make` stands in for the loader's class."""
        self._is_torch = kind == "torch"
        arguments = {
            **workload.arguments,
            **({} if self._is_torch else workload.own_arguments),
            "num_workers": workers,
            **VARIANTS.get(kind, {}),
            **overrides,
        }
        self._draws_per_batch = workload.draws_per_batch
        self._order = None
        if key := workload.order_argument:
            self._order = arguments[key] = Repeated(arguments[key])
        if arguments["num_workers"] != "auto":
            arguments.pop("max_workers", None)
        if not workers:
            for name in (*_WORKER_ARGUMENTS, "persistent_workers"):
                arguments.pop(name, None)
        elif self._is_torch:
            arguments.setdefault("timeout", _TORCH_TIMEOUT_SECONDS)
        dataset = workload.native_dataset if kind == "shmloader.vision" else workload.dataset
        if self._is_torch and "device" in workload.own_arguments:
            from shmloader.torch import _bench as bench

            make = bench.stock_loader_on(workload.own_arguments["device"])
        self.loader = (make or loader_class(kind, workload.uses_torch))(dataset, **arguments)

    def epoch(self, batches: int) -> Iterator[Any]:
        if self._order is None:
            return islice(self._stream(), batches)
        self._order.length = batches * self._draws_per_batch
        iterator: Iterator[Any] = iter(self.loader)
        return iterator

    def close(self) -> None:
        if not self._is_torch:
            self.loader.close()
        del self.loader  # which is how torch's workers are stopped

    def _stream(self) -> Iterator[Any]:
        while True:
            empty = True
            for batch in self.loader:
                empty = False
                yield batch
            if empty:
                raise ValueError("the dataset gave no batches")


def loader_class(kind: Kind, uses_torch: bool) -> Callable[..., Any]:
    if not uses_torch:
        return shmloader.Loader
    from shmloader.torch import _bench as bench

    return bench.stock_loader() if kind == "torch" else shmloader.DataLoader


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if has_torch():
        from shmloader.torch import _bench as bench

        bench.seed(seed)
