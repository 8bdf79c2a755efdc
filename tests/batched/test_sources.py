"""Files and containers that the generated bodies do not reach, with workers and without."""

import collections
import os

import h5py
import numpy as np
import pandas as pd
import pytest
import torch

import shmloader
from shmloader._batched import _gather
from shmloader._batched.block import Block
from tests.whole.common import compare, counts, ran

any_workers = pytest.mark.parametrize("workers", [0, 2])


class Own(torch.utils.data.Dataset):
    def __init__(self, data, load):
        self.data, self.load = data, load

    def __len__(self):
        return 128

    def __getitem__(self, i):
        return self.load(self.data, i)


class Lazy(Own):
    file = None

    def __getitem__(self, i):
        if self.file is None:
            self.file = h5py.File(self.data, "r")
        return torch.from_numpy(self.file["x"][i]), int(self.file["y"][i])


@pytest.fixture
def path(tmp_path):
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"], file["y"] = np.random.default_rng(0).random((128, 2, 5)), np.arange(128)
        file.create_dataset("unwritten", (128, 2), "f4", fillvalue=7)
        file["long"] = np.arange(128 * 9000, dtype="f4").reshape(128, 3, -1)
    return tmp_path / "rows.h5"


@any_workers
def test_a_file_that_is_opened_at_first_use(path, workers):
    dataset = Lazy(path, None)
    loader = shmloader.DataLoader(dataset, 16, num_workers=workers)
    assert torch.cat([y for _, y in loader]).tolist() == list(range(128))
    assert counts(loader)["ran"] == 8 - max(workers, 1)
    assert (dataset.file is None) == bool(workers)


@pytest.mark.parametrize(
    "load",
    [
        lambda file, i: file["unwritten"][i],
        lambda file, i: file["long"][i, 1, 5:9],
        lambda file, i: file["long"][i % 9, :, i : i + 4],
        lambda file, i: file["x"][i, ...],
    ],
)
@pytest.mark.parametrize("driver", [None, "core"])
def test_parts_of_a_file(path, load, driver):
    with h5py.File(path, driver=driver) as file:
        assert compare(Own(file, load), 64, shuffle=True) == ran(2)


def test_a_file_that_is_being_written_is_read_as_it_is(path):
    with h5py.File(path, "r+") as file:
        loader = shmloader.DataLoader(Own(file, lambda file, i: file["y"][i]), 32)
        batches = iter(loader)
        next(batches)
        file["y"][32] = -1
        assert next(batches)[0] == -1
        del file["y"]
        file["y"] = np.zeros(128, int)
        assert (next(batches).sum(), counts(loader)) == (0, ran(3))


def test_a_file_that_was_closed_raises_and_none_is_kept_open(path):
    descriptors, dataset = len(os.listdir("/proc/self/fd")), Lazy(path, None)
    batches = iter(shmloader.DataLoader(dataset, 16))
    next(batches), next(batches)
    dataset.file = None
    assert len(os.listdir("/proc/self/fd")) == descriptors
    next(batches), next(batches)
    dataset.file.close()
    with pytest.raises((KeyError, ValueError), match=r"while loading dataset\[64\]"):
        next(batches)


@any_workers
def test_windows_of_a_token_file(tmp_path, workers):
    np.arange(60_000, dtype=np.uint16).tofile(tmp_path / "tokens")

    def load(tokens, i):
        chunk = torch.from_numpy(tokens[i * 400 : i * 400 + 401].astype(np.int64))
        return chunk[:-1], chunk[1:]

    dataset = Own(np.memmap(tmp_path / "tokens", np.uint16, "r"), load)
    assert compare(dataset, 32, shuffle=True, num_workers=workers) == ran(4)


@any_workers
def test_a_mapping_written_in_python_and_texts(workers):
    rows = np.arange(512).reshape(128, 4).tolist()
    data = collections.UserDict(ids=rows, mask=rows[::-1]), [f"row {n}" for n in range(128)]

    def load(data, i):
        item = {key: torch.tensor(value[i]) for key, value in data[0].items()}
        return item | {"name": data[1][i]}, data[1][i]

    assert compare(Own(data, load), 64, num_workers=workers) == ran(2)


def test_a_table_by_its_labels():
    names = [f"row {n}" for n in range(128)]
    frame = pd.DataFrame({"a": np.arange(128), "b": 0.5}, index=names[::-1])
    dataset = Own((frame, names), lambda data, i: data[0].loc[data[1][i], "a"])
    assert compare(dataset, 64) == ran(2)
    frame.index = [*names[1:], names[1]]
    with pytest.raises(KeyError, match="row 0"):
        list(shmloader.DataLoader(dataset, 64))


def test_a_collate_fn_gets_the_arrays_in_a_tables_cells_themselves():
    frame = pd.DataFrame({"cell": [np.zeros(2) for _ in range(128)]})
    dataset = Own(frame, lambda frame, i: frame.at[i, "cell"])
    assert compare(dataset, 64) == ran(2)
    (samples,) = shmloader.DataLoader(dataset, 128, collate_fn=list)
    assert samples[5] is frame.cell[5]


@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_a_huge_array_is_never_copied(wrap):
    huge = np.lib.stride_tricks.as_strided(np.arange(8.0), (1 << 20, 1 << 20, 8), (0, 0, 8))
    dataset = Own(wrap(huge), lambda data, i: data[i * 999][i : i + 3, 2:])
    assert compare(dataset, 64) == ran(2)


def test_the_gather_checks_what_it_is_given():
    rows, out = np.arange(3), np.empty(2, np.int64)
    layout = Block("", "", rows.dtype, (), (), 0, (("", 8),)).layout(rows.dtype)
    assert _gather.gather(rows, None, layout, 1, out, np.array([2, 0])) == 0
    assert out.tolist() == [2, 0]
    for indices in [np.arange(3)], [np.arange(2, dtype="i4")], []:
        with pytest.raises(ValueError, match=r"index|int64|layout"):
            _gather.gather(rows, None, layout, 1, out, *indices)


@pytest.mark.parametrize(
    "load",
    [lambda file, i: file["x"][i, : i // 128 + 2], lambda file, i: file["x"][: i // 128 + 2]],
)
def test_a_slice_of_a_file_with_only_its_end_from_the_sample(path, load):
    with h5py.File(path) as file:
        assert compare(Own(file, load), 64) == ran(2)


@pytest.mark.parametrize("key", [lambda i: i, lambda i: slice(i, i + 1)])
def test_a_collate_fn_that_edits_a_view_of_a_table_edits_the_table(key):
    frame = pd.DataFrame(np.zeros((128, 1)))
    dataset = Own(frame, lambda frame, i: torch.from_numpy(np.asarray(frame.iloc[key(i)])))
    list(shmloader.DataLoader(dataset, 64, collate_fn=lambda rows: [row.add_(1) for row in rows]))
    assert frame[0].tolist() == [1] * 128


def test_a_row_with_a_missing_category_raises_as_it_does_in_pandas():
    frame = pd.DataFrame({"a": np.arange(128), "code": pd.Categorical([1, None, 2, 1] * 32)})
    with pytest.raises(ValueError, match=r"while loading dataset\[1\]"):
        list(shmloader.DataLoader(Own(frame, lambda frame, i: frame.iloc[i]["a"]), 64))
    assert compare(Own(frame, lambda frame, i: frame.at[i, "a"]), 64) == ran(2)


def test_counts_are_not_taken_for_elements_to_repeat():
    counts = torch.tensor([[0, 1, 2], [1, 1, 1], [0, 1, 2], [0, 1, 2]]).repeat(32, 1)
    dataset = Own(counts, lambda counts, i: torch.repeat_interleave(counts[i]))
    assert compare(dataset, 64)["ran"] == 0
