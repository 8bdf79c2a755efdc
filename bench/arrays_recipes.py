"""Datasets over arrays and tables as users write them, each beside a gather written by hand."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

rng = np.random.default_rng(0)


class Recipe(NamedTuple):
    dataset: Any
    batch_size: int
    by_hand: Callable[[Any], Any] | None = None  # the batch for an array of indices
    collate_fn: Callable[[Any], Any] | None = None


class Own(torch.utils.data.Dataset):
    """A subclass adds `__getitem__`."""

    def __init__(self, length: int, **data: Any) -> None:
        vars(self).update(data, length=length)

    def __len__(self) -> int:
        return self.length


def tensors(*arrays: Any) -> list[torch.Tensor]:
    return list(map(torch.from_numpy, arrays))


class Measurements(Own):
    def __getitem__(self, row: int) -> Any:
        features = torch.tensor(self.features[row], dtype=torch.float32)
        return features, torch.tensor(self.classes[row], dtype=torch.long)


def numpy_rows(scale: int, _: Path) -> Recipe:
    rows = 40_000 * scale
    features, classes = rng.random((rows, 48)), rng.integers(9, size=rows)
    return Recipe(
        Measurements(rows, features=features, classes=classes),
        256,
        lambda at: tensors(features.take(at, 0).astype(np.float32), classes.take(at)),
    )


def tensor_dataset(scale: int, _: Path) -> Recipe:
    columns = torch.rand(40_000 * scale, 48), torch.randint(9, (40_000 * scale,))
    arrays = [column.numpy() for column in columns]
    dataset = torch.utils.data.TensorDataset(*columns)
    return Recipe(dataset, 256, lambda at: tensors(*[array.take(at, 0) for array in arrays]))


class Customers(Own):
    def __getitem__(self, row: int) -> Any:
        customer = self.table.iloc[row]
        return customer[self.inputs].to_numpy(np.float32), int(customer["churned"])


def pandas_rows(scale: int, _: Path) -> Recipe:
    rows, inputs = 1024 * scale, [f"input {n}" for n in range(16)]
    numbers, churned = rng.random((rows, len(inputs))), rng.integers(2, size=rows)
    table = pd.DataFrame(numbers, columns=inputs).assign(churned=churned)
    return Recipe(
        Customers(rows, table=table, inputs=inputs),
        128,
        lambda at: tensors(numbers.take(at, 0).astype(np.float32), churned.take(at)),
    )


class Forecasts(Own):
    def __getitem__(self, first: int) -> Any:
        now = first + self.context
        return self.readings[first:now], self.readings[now : now + self.horizon]


def windows(scale: int, _: Path) -> Recipe:
    readings, context, horizon = rng.random((10_000 * scale, 8)), 336, 96
    past, future = (
        np.lib.stride_tricks.sliding_window_view(readings, (steps, 8))[:, 0]
        for steps in (context, horizon)
    )
    dataset = Forecasts(len(past) - horizon, readings=readings, context=context, horizon=horizon)
    return Recipe(dataset, 32, lambda at: tensors(past[at], future[at + context]))


class Tokenised(Own):
    def __getitem__(self, row: int) -> Any:
        return {name: torch.as_tensor(column[row]) for name, column in self.columns.items()}


def _encodings(scale: int) -> dict[str, Any]:
    tokens = rng.integers(30_000, size=(4096 * scale, 128))
    return {"tokens": tokens, "mask": np.sign(tokens % 8), "label": tokens[:, 0] % 2}


def _tokenised(scale: int, convert: Callable[[Any], Any]) -> Recipe:
    arrays = _encodings(scale)
    columns = {name: convert(array) for name, array in arrays.items()}
    return Recipe(Tokenised(4096 * scale, columns=columns), 32, _taking(arrays))


def _taking(arrays: dict[str, Any]) -> Callable[[Any], Any]:
    return lambda at: {name: torch.from_numpy(array.take(at, 0)) for name, array in arrays.items()}


def dict_of_lists(scale: int, _: Path) -> Recipe:
    return _tokenised(scale, np.ndarray.tolist)


def dict_of_tensors(scale: int, _: Path) -> Recipe:
    return _tokenised(scale, torch.tensor)


def arrow(scale: int, folder: Path) -> Recipe:
    import datasets

    datasets.disable_progress_bars()
    arrays = _encodings(scale)
    datasets.Dataset.from_dict(arrays).save_to_disk(folder / "arrow")
    dataset = datasets.load_from_disk(folder / "arrow").with_format("torch")
    return Recipe(dataset, 32, _taking(arrays))


class Corpus(Own):
    def __getitem__(self, block: int) -> Any:
        text = self.tokens[block * 1024 : (block + 1) * 1024 + 1].astype(np.int64)
        return torch.from_numpy(text[:-1]), torch.from_numpy(text[1:])


def token_file(scale: int, folder: Path) -> Recipe:
    rng.integers(50_000, size=4096 * 1024 * scale + 1, dtype=np.uint16).tofile(folder / "tokens")
    tokens = np.memmap(folder / "tokens", np.uint16, "r")
    blocks = [np.asarray(part).reshape(-1, 1024) for part in (tokens[:-1], tokens[1:])]
    return Recipe(
        Corpus(4096 * scale, tokens=tokens),
        12,
        lambda at: tensors(*[each.take(at, 0).astype(np.int64) for each in blocks]),
    )


class Recordings(Own):
    file = None

    def __getitem__(self, row: int) -> Any:
        if self.file is None:
            self.file = h5py.File(self.path)
        return self.file["signal"][row], self.file["class"][row]


def hdf5(scale: int, folder: Path) -> Recipe:
    rows, path = 1024 * scale, folder / "recordings.h5"
    with h5py.File(path, "w") as file:
        file["signal"], file["class"] = rng.random((rows, 2048), "f4"), rng.integers(9, size=rows)
        maps = [(each.dtype, "r", each.id.get_offset(), each.shape) for each in file.values()]
    classes, signals = (np.asarray(np.memmap(path, *each)) for each in maps)
    by_hand = lambda at: tensors(signals.take(at, 0), classes.take(at))  # noqa: E731
    return Recipe(Recordings(rows, path=path), 64, by_hand)


class Jittered(Own):
    def __getitem__(self, row: int) -> Any:
        return self.points[row] + np.random.standard_normal(3)


def random_noise(scale: int, _: Path) -> Recipe:
    return Recipe(Jittered(8192 * scale, points=rng.random((8192 * scale, 3))), 8)


class Sentences(Own):
    def __getitem__(self, row: int) -> Any:
        return torch.tensor(self.sentences[row])


def _padded(sentences: list[torch.Tensor]) -> torch.Tensor:
    return pad_sequence(sentences, batch_first=True)


def ragged(scale: int, _: Path) -> Recipe:
    sentences = [list(range(length)) for length in rng.integers(5, 60, 4096 * scale)]
    return Recipe(Sentences(len(sentences), sentences=sentences), 32, collate_fn=_padded)


BATCHED = [
    *(numpy_rows, tensor_dataset, pandas_rows, windows, dict_of_lists, dict_of_tensors),
    *(arrow, token_file, hdf5),
]
DECLINED = [random_noise, ragged]
