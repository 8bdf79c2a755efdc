"""Draws from torch's global generator exactly what torchvision's steps draw."""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_RANDOM = (torch.rand, torch.randint, torch.randperm, torch.Tensor.uniform_, torch.Tensor.normal_)


class TorchDice:
    """For one thread and one default dtype. It makes no new tensor for a draw."""

    def __init__(self) -> None:
        # Tensors made in inference mode could not be written outside it.
        with torch.inference_mode(False):
            self._real, self._whole = torch.empty(1), torch.empty(1, dtype=torch.int64)
        self.dtype = self._real.dtype

    def uniform(self, low: float, high: float) -> float:
        return self._real.uniform_(low, high).item()

    def log_uniform(self, low: float, high: float) -> float:
        bounds = log_bounds(low, high, self.dtype)
        return self._real.uniform_(bounds[0], bounds[1]).exp_().item()

    def below(self, bound: int) -> int:
        return int(self._whole.random_(0, bound).item())

    def chance(self, probability: float) -> bool:
        """`torch.rand(1) < probability`"""
        drawn = self._real.uniform_().item()
        if abs(drawn - probability) > 0.01:
            return drawn < probability
        return bool(self._real < probability)  # torch first rounds the probability to its dtype

    def exceeds(self, probability: float) -> bool:
        """`torch.rand(1) > probability`"""
        drawn = self._real.uniform_().item()
        if abs(drawn - probability) > 0.01:
            return drawn > probability
        return bool(self._real > probability)

    def order(self, count: int) -> list[int]:
        return torch.randperm(count).tolist()


_thread = threading.local()


def torch_dice() -> TorchDice:
    """This thread's."""
    dice: TorchDice | None = getattr(_thread, "dice", None)
    if dice is None or dice.dtype is not torch.get_default_dtype():
        dice = _thread.dice = TorchDice()
    return dice


@functools.lru_cache(maxsize=64)
def log_bounds(low: float, high: float, dtype: torch.dtype) -> tuple[float, ...]:
    return tuple(torch.tensor([low, high], dtype=dtype).log().tolist())


class _DrawFrom(TorchFunctionMode):
    """Hands a generator to the random functions that torchvision and `TorchDice` use."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _RANDOM or func is torch.Tensor.random_:
            return func(*args, **{**(kwargs or {}), "generator": self._generator})
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def private_generator(seed: int) -> Iterator[torch.Generator]:
    """Let this thread draw from a generator of its own. Other threads may use the global one."""
    generator = torch.Generator().manual_seed(seed)
    with _DrawFrom(generator):
        yield generator
