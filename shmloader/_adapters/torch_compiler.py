"""Keeps `torch.compile` out of the ops, for a dataset that compiles its transform."""

from __future__ import annotations

from typing import Any

import torch

from shmloader.torch._compat import compiles_next_call


def is_running() -> bool:
    return torch.compiler.is_compiling() or compiles_next_call()


def exempt(function: Any) -> Any:
    return torch.compiler.disable(function) if is_running() else function


is_running()  # with a torch that lacks a name that it reads, this module does not load
