"""What is known of torch's own samplers."""

from __future__ import annotations

from typing import Any

from torch.utils import data

from .._epoch.sampler import SharedOrder
from .._sampler_kinds import SamplerKinds
from ._fast_indices import fast_index_iterator


def _shared_order(sampler: Any) -> SharedOrder | None:
    if type(sampler) is not data.DistributedSampler:
        return None
    return SharedOrder(sampler.seed, lambda: (sampler.rank, sampler.num_replicas))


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
)
