"""`enable()` and `disable()`. torch is imported only when they need it."""

from __future__ import annotations

import importlib
import sys
from typing import Any

_IMPLEMENTATION = "shmloader.torch._enabled"


def enable(**options: Any) -> None:
    """Put every `torch.utils.data.DataLoader` in this process on shmloader, subclasses included.

    It applies from each loader's next `iter()`, also to loaders that exist already. One that cannot
    be carried stays on torch, with a warning that says why. A second call replaces the first.

    Args:
        options: the arguments that `shmloader.DataLoader` adds to torch's, such as `on_error`. They
            also become that class's defaults. `num_workers` replaces the count of each of torch's
            loaders whose dataset is map-style.
    """
    importlib.import_module(_IMPLEMENTATION).enable(options)


def disable() -> None:
    """Undo `enable()`. Iterators that are under way finish on shmloader."""
    if _IMPLEMENTATION in sys.modules:
        sys.modules[_IMPLEMENTATION].disable()
