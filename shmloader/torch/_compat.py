"""Every private name of torch that shmloader relies on, and nothing else."""

from __future__ import annotations

import abc
import importlib
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.overrides import has_torch_function_unary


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
_DatasetKind = _private("torch.utils.data.dataloader:_DatasetKind")
_BaseIterator = _private("torch.utils.data.dataloader:_BaseDataLoaderIter")
_InProcessIterator = _private("torch.utils.data.dataloader:_SingleProcessDataLoaderIter")
_WorkerIterator = _private("torch.utils.data.dataloader:_MultiProcessingDataLoaderIter")
STOCK_ITERATORS = _InProcessIterator, _WorkerIterator
MODULE_ATTRIBUTES = frozenset(vars(torch.nn.Module()))  # what every one has
_stock_reset = _WorkerIterator._reset
_COLLATE_MODULE = "torch.utils.data._utils.collate"


def is_stock_collator(function: Any) -> bool:
    return getattr(function, "__module__", None) == _COLLATE_MODULE


def has_global_module_hooks() -> bool:
    """Whether something is called around the `forward` of every `nn.Module`.

    Only fast paths need this and the next. An adapter calls them once as it loads, so that a
    missing name turns off that adapter alone.
    """
    hooks = torch.nn.modules.module
    return bool(hooks._global_forward_hooks or hooks._global_forward_pre_hooks)


def is_recording_calls() -> bool:
    """Whether tensors are stand-ins, or their operations watched: by a trace, vmap or a mode.

    Forward differentiation counts too: its tensors look plain, and carry a second one.
    """
    state = torch._C
    transformed = state._are_functorch_transforms_active() or forward_ad._current_level >= 0
    return bool(transformed or state._get_tracing_state() or state._len_torch_dispatch_stack())


_default_device = _private("torch._C:_get_default_device")
_dispatch_modes = _private("torch._C:_len_torch_dispatch_stack")


def makes_in_main_memory() -> bool:
    """Whether new tensors are real ones there. A mode or the default tensor type can change it."""
    has_modes = _dispatch_modes() or has_torch_function_unary(None)
    return not has_modes and _default_device() == "cpu"


def inherited_default_gpu() -> bool:
    """Whether the default device is a GPU that this process cannot use, because it was forked."""
    if not _private("torch.cuda:_is_in_bad_fork")():
        return False
    mode = getattr(_private("torch:_GLOBAL_DEVICE_CONTEXT"), "device_context", None)
    return bool((_default_device() if mode is None else mode.device.type) == "cuda")


def compiles_next_call() -> bool:
    """Whether this thread is inside a compiled function, in a part that runs as plain Python."""
    callback = getattr(torch._C._dynamo.eval_frame, "get_eval_frame_callback", None)  # since 2.7
    return callback is not None and callable(callback())


def own_function(name: str) -> Any:
    """`torch.<name>` as a mode is given it, whatever has been put under that name."""
    return getattr(_private("torch._C:_VariableFunctions"), name)


def generator_address(generator: torch.Generator) -> Any:
    """That of the C++ object, or None."""
    return getattr(generator, "_cdata", None)


def forget_iterator(loader: Any, kind: type) -> None:
    """Let go of the iterator that a loader with persistent workers keeps, if it is of that kind."""
    if isinstance(getattr(loader, "_iterator", None), kind):
        loader._iterator = None


def module_additions(module: object) -> list[dict[Any, Any]]:
    """The dicts in which an `nn.Module` keeps its forward hooks, parameters and buffers."""
    names = "_forward_hooks", "_forward_pre_hooks", "_parameters", "_buffers"
    return [vars(module)[name] for name in names] if isinstance(module, torch.nn.Module) else []


def set_worker_info(id: int, num_workers: int, seed: int, dataset: Any) -> None:
    """Make `torch.utils.data.get_worker_info()` answer."""
    _worker._worker_info = _WorkerInfo(id=id, num_workers=num_workers, seed=seed, dataset=dataset)
    if torch.utils.data.get_worker_info() is None:
        raise _changed("get_worker_info() reading a module global")


def keep_storages_private() -> None:
    """For a worker, where collators ask `_new_shared` for torch's own shared memory.

    The batch is copied to a slot in any case, and that memory would fill a small /dev/shm.
    """
    if not hasattr(torch.UntypedStorage, "_new_shared"):
        raise _changed("UntypedStorage._new_shared")

    def allocate(kind: Any, size: int, *, device: Any = "cpu") -> Any:
        return kind(size, device=device)

    torch.UntypedStorage._new_shared = classmethod(allocate)  # type: ignore[assignment, method-assign]


def intercept_iterators(
    make: Callable[[type, Any], Any] | None, note_reset: Callable[[Any], None] | None
) -> None:
    """Step in where torch's iterators, or their subclasses, are made. None stops that.

    `make(kind, loader)` returns what to use instead, or None. `note_reset(loader)` is told when
    torch's persistent workers begin a later epoch.
    """

    def new(kind: type, *args: Any, **kwargs: Any) -> Any:
        loader = args[0] if args else kwargs.get("loader")
        instead = make(kind, loader) if make and hasattr(loader, "__dict__") else None
        return object.__new__(kind) if instead is None else instead

    def reset(iterator: Any, loader: Any, first_iter: bool = False) -> None:
        if note_reset and not first_iter:
            note_reset(loader)
        _stock_reset(iterator, loader, first_iter)

    # Never deleted: CPython cannot give a class back the __new__ that it inherited from object.
    _BaseIterator.__new__ = staticmethod(new)
    _WorkerIterator._reset = reset if note_reset else _stock_reset


class PlainProperties:
    """A base that turns a loader's private properties into attributes, which can be assigned."""

    _index_sampler: Any = None
    _auto_collation: Any = None


class KeptIterator(abc.ABC):
    """A base for the iterator that a stock loader with persistent workers keeps."""

    @abc.abstractmethod
    def open_next_epoch(self, loader: Any) -> None: ...

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        self.open_next_epoch(loader)


def new_iterator(loader: Any, kind: Any) -> Any:
    """What `kind`, a class of loaders, makes for an epoch of `loader`."""
    return kind._get_iterator(loader)


def private_attributes(loader: Any) -> dict[str, Any]:
    """Those that the functions below read."""
    names = "_index_sampler", "_auto_collation", "_dataset_kind", "_IterableDataset_len_called"
    return {name: _attribute(loader, name) for name in names}


def is_iterable(loader: Any) -> bool:
    return bool(_attribute(loader, "_dataset_kind") == _DatasetKind.Iterable)


def index_sampler(loader: Any) -> Any:
    """Through torch's property, which some subclasses override."""
    return _attribute(loader, "_index_sampler")


def is_batched(loader: Any) -> bool:
    return bool(_attribute(loader, "_auto_collation"))


def reported_length(loader: Any) -> int | None:
    """What `len()` last said of an iterable dataset."""
    length: int | None = _attribute(loader, "_IterableDataset_len_called")
    return length


def has_context(index: int) -> bool:
    """Whether this process has started CUDA on that device. Asking starts nothing."""
    return bool(_private("torch._C:_cuda_hasPrimaryContext")(index))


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
