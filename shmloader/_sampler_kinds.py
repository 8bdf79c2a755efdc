"""Looks at a user's sampler, once for each epoch, and describes it to the engine."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterator, Sized
from functools import partial
from typing import Any

from shmloader import _sampling
from shmloader._fetch.dataset_state import keeps_state
from shmloader._runtime.epoch.sampler import SamplerAdapter, SamplerKinds, SharedOrder
from shmloader.budget_sampler import BudgetSampler
from shmloader.mixed_sampler import MixedSampler
from shmloader.sampler import ShardedSampler, _RankSampler


def _own_arrays(source: Any) -> Iterator[Any] | None:
    own = _sampling.SequentialSampler, _sampling.RandomSampler
    is_own = type(source) is _sampling.BatchSampler and type(source.sampler) in own
    return source.arrays() if is_own else None


def _own_order(sampler: Any) -> SharedOrder | None:
    if not isinstance(sampler, _RankSampler) or type(sampler).__iter__ is not _RankSampler.__iter__:
        return None
    place = sampler._batch_place if isinstance(sampler, BudgetSampler) else None
    return SharedOrder(sampler.seed, (sampler.rank, sampler.world_size), sampler._positions, place)


_OWN = SamplerKinds(
    (_sampling.BatchSampler,),
    (
        *(_sampling.SequentialSampler, _sampling.RandomSampler, list, range),
        *(ShardedSampler, MixedSampler, BudgetSampler),
    ),
    _own_arrays,
    _own_order,
)


def describe_sampler(source: Any, *, arrays: bool) -> SamplerAdapter:
    """`source` yields each batch's indices. `arrays` allows them to be drawn as arrays."""
    libraries = [_OWN]
    if sys.modules.get("torch") is not None:
        libraries.append(importlib.import_module("shmloader.torch._samplers").KINDS)
    is_batcher = any(type(source) in each.batchers for each in libraries)
    inner = source.sampler if is_batcher else source
    stateful = inner if keeps_state(inner) else None
    # The iterators are generators, so making one draws nothing.
    fast = next((each.as_arrays for each in libraries if arrays and each.as_arrays(source)), None)
    with_epoch = next(filter(_has_epoch, (source, getattr(source, "sampler", None))), None)
    return SamplerAdapter(
        source=source,
        iterate=partial(fast or iter, source),  # type: ignore[arg-type]
        yields_arrays=fast is not None,
        length=partial(_length, source) if isinstance(inner, Sized) else None,
        stateful=stateful,
        batch_size=source.batch_size if is_batcher else None,
        begin_pass=inner._begin_pass if isinstance(inner, _RankSampler) else None,
        with_epoch=with_epoch,
        needs_set_epoch=any(each.needs_set_epoch(with_epoch) for each in libraries),
        random_in_first_draw_only=any(
            type(inner) in each.random_in_first_draw_only for each in libraries
        ),
        shared_order=next(filter(None, (each.shared_order(inner) for each in libraries)), None),
        reorders=inner._reorders if isinstance(inner, MixedSampler) else None,
    )


def _has_epoch(sampler: Any) -> bool:
    return hasattr(sampler, "set_epoch") and type(getattr(sampler, "epoch", None)) is int


def _length(source: Any) -> int | None:
    try:
        return len(source)
    except (TypeError, NotImplementedError):  # it wraps a sampler that has none
        return None
