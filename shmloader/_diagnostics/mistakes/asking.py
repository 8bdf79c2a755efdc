"""Questions to a dataset or a sampler that several checks ask."""

from __future__ import annotations

from typing import Any

from shmloader._runtime.epoch.sampler import SamplerAdapter


def length_of(value: Any) -> int | None:
    try:
        return len(value)
    except (TypeError, NotImplementedError):
        return None


def unbatched(sampler: SamplerAdapter) -> Any:
    """The sampler inside a stock batch sampler, or else the user's own."""
    source: Any = sampler.source
    return source.sampler if sampler.batch_size else source
