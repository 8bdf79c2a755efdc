"""A data loader on a ring of shared memory: the same batches as torch's, far faster."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from ._enable import disable, enable
from ._sharding import shard
from ._warnings import DataWarning
from ._worker.info import worker_info
from .caching import cache
from .integrations import _rules
from .loader import Loader
from .ranks import check_same_length
from .sampler import ShardedSampler
from .shared_list import SharedList
from .stream import Stream

if TYPE_CHECKING:
    from .torch._dataloader import DataLoader as DataLoader

# DataLoader is left out, so that `from shmloader import *` does not need torch.
__all__ = [
    "DataWarning",
    "Loader",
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
