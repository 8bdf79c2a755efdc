"""A data loader on a ring of shared memory: the same batches as torch's, far faster."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from shmloader._enable import disable, enable
from shmloader._fetch.info import worker_info
from shmloader._sharding import shard
from shmloader._warnings import DataWarning
from shmloader.budget_sampler import BudgetSampler
from shmloader.caching import cache
from shmloader.integrations import _rules
from shmloader.loader import Loader
from shmloader.mixed_sampler import MixedSampler
from shmloader.packed import Packed
from shmloader.ranks import check_same_length
from shmloader.sampler import ShardedSampler
from shmloader.shared_list import SharedList
from shmloader.stream import Stream

if TYPE_CHECKING:
    from shmloader.torch._dataloader import DataLoader as DataLoader

# DataLoader is left out, so that `from shmloader import *` does not need torch.
__all__ = [
    "BudgetSampler",
    "DataWarning",
    "Loader",
    "MixedSampler",
    "Packed",
    "ShardedSampler",
    "SharedList",
    "Stream",
    "cache",
    "check_same_length",
    "disable",
    "enable",
    "shard",
    "worker_info",
]
__version__ = "0.1.0"

_rules.register()


def __getattr__(name: str) -> Any:
    if name == "DataLoader":
        try:
            return importlib.import_module(".torch._dataloader", __name__).DataLoader
        except ModuleNotFoundError as error:
            if error.name != "torch":
                raise
            raise ModuleNotFoundError(
                "shmloader.DataLoader needs torch: run `pip install torch`, or install shmloader "
                "with its [torch] extra. shmloader.Loader works without it.",
                name="torch",
            ) from None
    if name in ("vision", "timeseries"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
