"""What the soaks share: a dataset, a reading of resources, and a verdict."""

from __future__ import annotations

import random
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

MB = 1e6


class Augmented(torch.utils.data.Dataset[Any]):
    """Rows of `source`, or made-up ones, with noise from all three global generators."""

    def __init__(self, length: int, width: int, source: Any = None) -> None:
        self.length, self.width, self.source = length, width, source

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        row = self.source[index] if self.source else torch.full((self.width,), float(index))
        return row.add_(random.gauss(0, 1) + np.random.randn() + torch.rand(()).item()), index


class Reading(NamedTuple):
    """Of this process and its workers together."""

    descriptors: int
    mappings: int
    threads: int
    memory: int  # PSS, in which a shared page counts once


def count_mappings(pid: int) -> int:
    """Less the heap's: Python may add an arena as its free lists fill. They count as memory."""
    rows = [line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines()]
    return sum((access, inode) != ("rw-p", "0") for _, access, _, _, inode, *_ in rows)


def read_resources() -> Reading:
    me = psutil.Process()
    rows = [
        (
            process.num_fds(),
            count_mappings(process.pid),
            process.num_threads(),
            process.memory_full_info().pss,
        )
        for process in (me, *me.children())
    ]
    return Reading(*map(sum, zip(*rows, strict=True)))


def verdict(holds: bool, text: str) -> bool:
    print(f"{'ok  ' if holds else 'FAIL'} {text}", flush=True)
    return holds
