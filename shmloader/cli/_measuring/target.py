"""The user's own data as a workload: an image folder, a dataset or a loader."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

import shmloader
from shmloader._diagnostics.explain.text import plural
from shmloader._fetch.async_reader import is_async
from shmloader.cli._errors import CommandError, one_line
from shmloader.cli._measuring.images import image_workload
from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.workload import Shuffled, Workload

_USUAL_BATCH_SIZE = 32
_KEPT_ARGUMENTS = (
    "collate_fn",
    "worker_init_fn",
    "pin_memory",
    "prefetch_factor",
    "multiprocessing_context",
    "timeout",
)
_OWN_ARGUMENTS = (
    "max_restarts",
    "on_error",
    "memory_limit",
    "native",
    "seeding",
    "max_workers",
    "concurrency",
)


def check_target(target: str) -> None:
    """Refuse what cannot be a target, before the seconds that importing torch takes."""
    if os.path.isdir(target):
        return
    if os.path.exists(target):
        raise CommandError(f"{target} is a file; give an image folder or module:callable")
    module, _, name = target.rpartition(":")
    if not module or not name:
        raise CommandError(f"{target!r} is neither a folder nor module:callable")


def target_workload(target: str, batch_size: int | None) -> Workload:
    if os.path.isdir(target):
        return image_workload(Path(target), batch_size or _USUAL_BATCH_SIZE)
    source = _call(target)
    try:
        if _is_loader(source):
            return _from_loader(target, source, batch_size)
        return _from_dataset(target, source, batch_size or _USUAL_BATCH_SIZE)
    except CommandError:
        raise
    except Exception as error:
        raise CommandError(f"cannot read what {target} returned: {one_line(error)}") from None


def _call(target: str) -> Any:
    module_name, _, name = target.rpartition(":")
    folder = Path.cwd()
    if module_name.endswith(".py"):
        script = Path(module_name)
        if not script.is_file():
            raise CommandError(f"there is no file {script}")
        folder, module_name = script.resolve().parent, script.stem
    sys.path.insert(0, str(folder))
    sys.argv[1:] = []  # a training script may parse them as its own
    try:
        module = importlib.import_module(module_name)
    except (Exception, SystemExit) as error:
        raise CommandError(f"cannot import {module_name}: {one_line(error)}") from None
    try:
        function: Any = reduce(getattr, name.split("."), module)
    except AttributeError:
        raise CommandError(f"{module_name} has no {name}") from None
    if not callable(function):
        raise CommandError(f"{target} is not callable; name a function that returns the data")
    try:
        return function()
    except (Exception, SystemExit) as error:
        raise CommandError(f"{target} raised {one_line(error)}") from None


def _is_loader(source: object) -> bool:
    if isinstance(source, shmloader.Loader):
        return True
    if not has_torch():
        return False
    from shmloader.torch import _bench as bench

    return bench.is_loader(source)


def _is_torch_iterable(dataset: object) -> bool:
    if not has_torch():
        return False
    from shmloader.torch import _bench as bench

    return bench.is_iterable_dataset(dataset)


def _is_plain_iterable(dataset: object) -> bool:
    """A stream that `shmloader.Loader` takes and torch's loader does not."""
    streams = isinstance(dataset, Iterable) and not _is_indexable(dataset)
    return streams and not _is_torch_iterable(dataset)


def _is_iterable(dataset: object) -> bool:
    return _is_plain_iterable(dataset) or _is_torch_iterable(dataset)


def _is_indexable(dataset: object) -> bool:
    return hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__")


def _from_dataset(target: str, dataset: Any, batch_size: int) -> Workload:
    kind = type(dataset).__name__
    arguments: dict[str, Any] = {"batch_size": batch_size}
    if _is_iterable(dataset) and not isinstance(dataset, Iterator):
        description = f"batches of {batch_size} from an iterable {kind}"
    elif _is_indexable(dataset) and not isinstance(dataset, str | bytes | Mapping):
        if not len(dataset):
            raise CommandError(f"{target} returned an empty dataset")
        arguments["sampler"] = Shuffled(len(dataset))
        description = f"shuffled batches of {batch_size} from {kind}"
        description += f" ({plural(len(dataset), 'sample')})"
    else:
        raise CommandError(f"{target} returned {kind}, which is not a dataset or a DataLoader")
    uses_torch = has_torch() and not _is_plain_iterable(dataset)
    own = {"seeding": "sample"} if "sampler" in arguments and is_async(dataset) else {}
    return Workload(target, description, dataset, batch_size, arguments, own, uses_torch=uses_torch)


def _own_arguments(loader: Any) -> dict[str, Any]:
    """What the loader has beyond torch's arguments, if it is shmloader's."""
    device = None
    if not isinstance(loader, shmloader.Loader):
        from shmloader.torch import _bench as bench

        if not bench.is_our_loader(loader):
            return {}
        device = bench.device_of(loader)
    found = {name: getattr(loader, name) for name in _OWN_ARGUMENTS} | {"device": device}
    if loader._epoch_settings().job.seeds_samples:  # as "auto" and an async dataset imply
        found["seeding"] = "sample"
    return {name: value for name, value in found.items() if value is not None}


def _from_loader(target: str, loader: Any, batch_size: int | None) -> Workload:
    arguments = {name: value for name in _KEPT_ARGUMENTS if (value := getattr(loader, name, None))}
    if not getattr(loader, "in_order", True):
        arguments["in_order"] = False
    if batch_size and loader.batch_size is None:
        raise CommandError(f"--batch-size cannot apply: the loader of {target} has no batch_size")
    samples_per_batch: float = batch_size or loader.batch_size or 1
    if _is_iterable(loader.dataset):
        arguments |= {"batch_size": batch_size or loader.batch_size, "drop_last": loader.drop_last}
    elif batch_size or loader.batch_sampler is None:
        arguments |= {"batch_size": batch_size, "sampler": loader.sampler}
    else:
        arguments["batch_sampler"] = loader.batch_sampler
        sizes = [len(indices) for indices in islice(loader.batch_sampler, 1000)]
        if not sizes:
            raise CommandError(f"{target} returned a loader with no batches")
        samples_per_batch = fmean(sizes)
    description = f"your loader over {type(loader.dataset).__name__}"
    current = None if loader.num_workers == "auto" else loader.num_workers
    description += ", now with num_workers=" + ('"auto"' if current is None else str(current))
    return Workload(
        target,
        description,
        loader.dataset,
        samples_per_batch,
        arguments,
        own_arguments=_own_arguments(loader),
        current_workers=current,
        uses_torch=not isinstance(loader, shmloader.Loader),
    )
