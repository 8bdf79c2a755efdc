"""Every private name of torch that shmloader relies on, and nothing else."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import torch


def _private(path: str) -> Any:
    module, _, name = path.partition(":")
    try:
        found = importlib.import_module(module)
        return getattr(found, name) if name else found
    except (ImportError, AttributeError) as error:
        raise _changed(path) from error


def _changed(what: str) -> ImportError:
    return ImportError(
        f"shmloader relies on {what}, which torch {torch.__version__} does not have. "
        "Upgrade shmloader, or use a version of torch from 2.6 to 2.14."
    )


_worker = _private("torch.utils.data._utils.worker")
_WorkerInfo = _private("torch.utils.data._utils.worker:WorkerInfo")
_private("torch.utils.data._utils.worker:_worker_info")
_rebuild_subclass = _private("torch._tensor:_rebuild_from_type_v2")
_REBUILD_PLAIN = tuple(_private(f"torch._utils:_rebuild_tensor_v{n}") for n in (2, 3))

collate_fn_map: dict[Any, Any] = _private("torch.utils.data._utils.collate:default_collate_fn_map")
collate_tensors: Callable[..., Any] = _private("torch.utils.data._utils.collate:collate_tensor_fn")
pin_batch: Callable[[Any], Any] = _private("torch.utils.data._utils.pin_memory:pin_memory")
profiler_is_on: Callable[[], bool] = _private("torch.autograd:_profiler_enabled")
_COLLATE_MODULE = "torch.utils.data._utils.collate"


def is_stock_collator(function: Any) -> bool:
    return getattr(function, "__module__", None) == _COLLATE_MODULE


def set_worker_info(id: int, num_workers: int, seed: int, dataset: Any) -> None:
    """Make `torch.utils.data.get_worker_info()` answer."""
    _worker._worker_info = _WorkerInfo(id=id, num_workers=num_workers, seed=seed, dataset=dataset)
    if torch.utils.data.get_worker_info() is None:
        raise _changed("get_worker_info() reading a module global")


def index_sampler(loader: Any) -> Any:
    """Through torch's property, which some subclasses override."""
    return _attribute(loader, "_index_sampler")


def is_batched(loader: Any) -> bool:
    return bool(_attribute(loader, "_auto_collation"))


def reported_length(loader: Any) -> int | None:
    """What `len()` last said of an iterable dataset."""
    length: int | None = _attribute(loader, "_IterableDataset_len_called")
    return length


def coo_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The public accessors refuse a tensor that is not coalesced."""
    return tensor._indices(), tensor._values()


def with_plain_tensor(reduced: Any, plain: Callable[[], torch.Tensor]) -> Any:
    """A tensor subclass's `__reduce_ex__` value, with `plain()` in place of its whole storage."""
    if isinstance(reduced, tuple) and reduced[0] is _rebuild_subclass:
        rebuild, kind, _, state = reduced[1]
        if rebuild in _REBUILD_PLAIN:
            return _rebuild_subclass, (_itself, kind, (plain(),), state)
    return reduced


def registered_reducer(kind: type) -> Callable[[Any], Any] | None:
    """What `ForkingPickler.register` was given for the type, as torch's loader would use it."""
    reducer: Callable[[Any], Any] | None = _registered.get(kind)
    return reducer


_registered = _private("multiprocessing.reduction:ForkingPickler")._extra_reducers


def _itself(tensor: torch.Tensor) -> torch.Tensor:
    return tensor


def _attribute(loader: Any, name: str) -> Any:
    try:
        return getattr(loader, name)
    except AttributeError as error:
        raise _changed(f"DataLoader.{name}") from error
