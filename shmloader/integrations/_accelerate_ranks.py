"""Gives each rank a file of its own for a loader's state. Accelerate has them all write to one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState


def saving_by_rank(save: Callable[..., Any], kind: type) -> Callable[..., Any]:
    """`save` is Accelerate's function, and `kind` the class of the loaders to treat so."""

    @functools.wraps(save)
    def save_by_rank(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(save).bind(*args, **kwargs).arguments
        files = _own_files(given["output_dir"], given["dataloaders"], kind)
        for path, loader in files.items():
            torch.save(loader.state_dict(), path)
        ranks = PartialState()
        writes = ranks.is_local_main_process if given.get("save_on_each_node") else False
        with _passed_over([] if writes or ranks.is_main_process else list(files.values())):
            return save(*args, **kwargs)

    return save_by_rank


def loading_by_rank(load: Callable[..., Any], kind: type) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_by_rank(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(load).bind(*args, **kwargs).arguments
        files = _own_files(given["input_dir"], given["dataloaders"], kind)
        files = {path: loader for path, loader in files.items() if path.exists()}
        with _passed_over(list(files.values())):
            result = load(*args, **kwargs)
        options = {"weights_only": True, **(given.get("load_kwargs") or {})}
        for path, loader in files.items():
            loader.load_state_dict(torch.load(path, **options))
        return result

    return load_by_rank


def _own_files(folder: Any, loaders: list[Any], kind: type) -> dict[Path, Any]:
    ranks = PartialState()
    return {
        Path(folder, f"dl_state_dict_{number}_rank_{ranks.process_index}.bin"): loader
        for number, loader in enumerate(loaders if ranks.num_processes > 1 else ())
        if issubclass(type(loader), kind) and loader.use_stateful_dataloader
    }


@contextmanager
def _passed_over(loaders: list[Any]) -> Iterator[None]:
    for loader in loaders:
        loader.use_stateful_dataloader = False
    try:
        yield
    finally:
        for loader in loaders:
            loader.use_stateful_dataloader = True
