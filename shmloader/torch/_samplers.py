"""What is known of torch's own samplers."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils import data

from shmloader._runtime.epoch.sampler import SamplerKinds, SharedOrder
from shmloader.torch._fast_indices import fast_index_iterator


def _shared_order(sampler: Any) -> SharedOrder | None:
    if type(sampler) is not data.DistributedSampler:
        return None
    share = int(sampler.rank), int(sampler.num_replicas)
    return SharedOrder(sampler.seed, share, lambda: share)


def _needs_set_epoch(sampler: Any) -> bool:
    """Without gradients the pass is an evaluation, whose order does not matter."""
    has_stock_order = getattr(type(sampler), "__iter__", None) is data.DistributedSampler.__iter__
    return has_stock_order and bool(sampler.shuffle) and torch.is_grad_enabled()


KINDS = SamplerKinds(
    batchers=(data.BatchSampler,),
    random_in_first_draw_only=(
        data.SequentialSampler,
        data.RandomSampler,
        data.SubsetRandomSampler,
        data.WeightedRandomSampler,
        data.DistributedSampler,
    ),
    as_arrays=fast_index_iterator,
    shared_order=_shared_order,
    needs_set_epoch=_needs_set_epoch,
)
