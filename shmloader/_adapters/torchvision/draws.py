"""Draws from torch's global generator exactly what torchvision's steps draw."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode, has_torch_function_unary

from shmloader.torch._compat import own_function
from shmloader.torch._generator import FLOAT_STEPS, direct_draws

_RANDOM = tuple(map(own_function, ("rand", "randint", "randperm")))


class TorchDraws(threading.local):
    """As under the default dtype float32. It makes no new tensor for a draw."""

    def __init__(self) -> None:
        # Tensors made in inference mode could not be written outside it.
        with torch.inference_mode(False):
            self._real = torch.empty(1, dtype=torch.float32, device="cpu")
            self._whole = torch.empty(1, dtype=torch.int64, device="cpu")

    def fraction(self) -> float:
        """`torch.rand(1)`"""
        drawn = _directly((FLOAT_STEPS,))
        return drawn[0] / FLOAT_STEPS if drawn else self._real.uniform_().item()

    def uniform(self, low: float, high: float) -> float:
        return self._real.uniform_(low, high).item()

    def log_uniform(self, low: float, high: float) -> float:
        return self._real.uniform_(*log_bounds(low, high)).exp_().item()

    def below(self, bound: int) -> int:
        return self.below_each((bound,))[0]

    def below_each(self, bounds: tuple[int, ...]) -> tuple[int, ...]:
        return _directly(bounds) or tuple([int(self._whole.random_(n).item()) for n in bounds])

    def chance(self, probability: float) -> bool:
        """`torch.rand(1) < probability`"""
        return self.fraction() < as_float32(probability)

    def at_most(self, probability: float) -> bool:
        """`torch.rand(1) <= probability`"""
        return self.fraction() <= as_float32(probability)

    def order(self, count: int) -> list[int]:
        return torch.randperm(count).tolist()


DRAWS = TorchDraws()


def _directly(bounds: tuple[int, ...]) -> tuple[int, ...] | None:
    """torch's own call is far slower. But a mode must see it, and it locks other threads out."""
    if threading.active_count() > 1 or has_torch_function_unary(None):
        return None
    return draw(bounds) if (draw := direct_draws()) else None


@functools.lru_cache(maxsize=256)
def as_float32(number: float) -> float:
    """torch rounds a number before it compares a tensor with it."""
    return float(np.float32(number))


@functools.lru_cache(maxsize=64)
def log_bounds(low: float, high: float) -> tuple[float, ...]:
    return tuple(torch.tensor([low, high], dtype=torch.float32).log().tolist())


class _DrawFrom(TorchFunctionMode):
    """Hands a generator to the random functions that torchvision and `TorchDraws` use."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator
        # For a method, a mode is given what the class holds now.
        self._random = *_RANDOM, torch.Tensor.uniform_, torch.Tensor.normal_, torch.Tensor.random_

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in self._random:
            return func(*args, **{**(kwargs or {}), "generator": self._generator})
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def private_generator(seed: int) -> Iterator[torch.Generator]:
    """Let this thread draw from a generator of its own. Other threads may use the global one."""
    generator = torch.Generator().manual_seed(seed)
    with _DrawFrom(generator):
        yield generator
