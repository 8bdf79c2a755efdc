"""The built-in workloads: three kinds of batch whose cost is transport, and generated JPEGs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._transport.memory.limits import memory_ceiling
from shmloader.cli._measuring.images import generate_images, image_workload
from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.workload import Shuffled, Workload

_IMAGE_SHAPE = (3, 224, 224)
# 617 MB, so that samples come from memory as they would in training, and not from a CPU cache.
_DISTINCT_IMAGES = 1024


def built_in_workload(name: str, batch_size: int | None, scratch: Path) -> Workload:
    if name == "large":
        workload = _large(batch_size or 64)
    elif name == "small":
        workload = _small(batch_size or 32)
    elif name == "tokens":
        workload = _tokens(batch_size or 16)
    else:
        workload = replace(image_workload(generate_images(scratch), batch_size or 16), name=name)
    # Under any other start method, each worker would be sent a copy of the dataset.
    return replace(workload, arguments={**workload.arguments, "multiprocessing_context": "fork"})


def _large(batch_size: int) -> Workload:
    image = np.random.default_rng(0).random(_IMAGE_SHAPE, dtype=np.float32)
    count = min(_DISTINCT_IMAGES, memory_ceiling() // 4 // image.nbytes)
    convert = _converter()
    samples = [(convert(image + index), index % 1000) for index in range(count)]
    description = f"{batch_size} ready 3x224x224 float32 {_noun()}, and labels"
    return replace(_shuffled("large", description, samples, batch_size), only_copies=True)


class _Table:
    """Rows cut from the columns of a table, as a forecasting or tabular dataset does."""

    def __init__(self, rows: int) -> None:
        generator = np.random.default_rng(0)
        self.rows = rows
        self.columns = {
            f"field_{index}": generator.random((rows, 24), dtype=np.float32) for index in range(12)
        }

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> dict[str, Any]:
        sample: dict[str, Any] = {name: column[index] for name, column in self.columns.items()}
        sample["item"] = index
        return sample


def _small(batch_size: int) -> Workload:
    description = f"{batch_size} dicts of 12 float32 numpy rows of 24, and an int"
    return _shuffled("small", description, _Table(rows=20_000), batch_size)


def _tokens(batch_size: int) -> Workload:
    generator = np.random.default_rng(0)
    convert = _converter()
    lengths = generator.integers(32, 512, size=4096, endpoint=True)
    sequences = [convert(generator.integers(1, 50_000, size=length)) for length in lengths]
    pad: Callable[..., Any] = _pad_tokens
    if has_torch():
        from shmloader.torch import _bench as bench

        pad = bench.pad_tokens
    description = (
        f"{batch_size} int64 sequences of 32 to 512, padded by a collate_fn into 3 {_noun()}"
    )
    return _shuffled("tokens", description, sequences, batch_size, collate_fn=pad)


def _pad_tokens(sequences: Sequence[NDArray[np.int64]]) -> tuple[NDArray[Any], ...]:
    lengths = np.array([len(sequence) for sequence in sequences])
    tokens = np.zeros((len(sequences), lengths.max()), dtype=np.int64)
    for row, sequence in zip(tokens, sequences, strict=True):
        row[: len(sequence)] = sequence
    return tokens, np.arange(tokens.shape[1]) < lengths[:, None], lengths


def _shuffled(name: str, description: str, dataset: Any, batch_size: int, **more: Any) -> Workload:
    arguments = {"batch_size": batch_size, "sampler": Shuffled(len(dataset)), **more}
    return Workload(name, description, dataset, batch_size, arguments)


def _converter() -> Callable[[NDArray[Any]], Any]:
    if not has_torch():
        return np.asarray
    from shmloader.torch import _bench as bench

    return bench.tensor


def _noun() -> str:
    return "tensors" if has_torch() else "arrays"
