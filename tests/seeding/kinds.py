"""Each kind of random generator, and how to draw from it."""

import random

import numpy as np
import torch

from shmloader.torch._framework import TorchFramework

BITS = [getattr(np.random, name) for name in ["PCG64", "PCG64DXSM", "MT19937", "SFC64", "Philox"]]
KINDS = {
    "Random": random.Random,
    "RandomState": np.random.RandomState,
    "RandomState(PCG64)": lambda seed: np.random.RandomState(np.random.PCG64(seed)),
    **{bits.__name__: lambda seed, bits=bits: np.random.Generator(bits(seed)) for bits in BITS},
    "torch": lambda seed: torch.Generator().manual_seed(seed),
}


def wrap(source, *, direct=True):
    generator = TorchFramework().as_generator(source, "source")
    return type(generator)(generator.source, "source", direct=direct)


def uniform(source, count):
    if isinstance(source, torch.Generator):
        return torch.rand(count, generator=source, dtype=torch.float64).tolist()
    return [source.random() for _ in range(count)]


def cached(source):
    """Draws that take from every cache of the generator, or fill it."""
    if isinstance(source, torch.Generator):
        dtypes = torch.float32, torch.float64
        return [torch.randn(1, generator=source, dtype=dtype).item() for dtype in dtypes]
    if isinstance(source, np.random.Generator):
        return [source.random(dtype=np.float32)]
    return [source.gauss(0, 1) if isinstance(source, random.Random) else source.randn()]
