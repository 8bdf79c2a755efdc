"""Tensors, arrays and their wrappers are read a batch at a time, with torch's results."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset, TensorDataset, default_collate

import shmloader
from shmloader._batched.reader import TELLING
from shmloader._fetch.readers import (
    FEW_ROWS,
    MANY_MEMBERS,
    NOT_INTEGERS,
    OUT_OF_RANGE,
    UNLIKE_MEMBERS,
    UNUSUAL_ARRAY,
)
from shmloader._transport.plain import DTYPE_NAMES
from tests.support import assert_same, unchanged
from tests.whole.common import compare, counts, declined, epoch, ran

any_workers = pytest.mark.parametrize("workers", [0, 2])


pytestmark = pytest.mark.usefixtures("small_batches_too")


def table(length=10, start=0):
    numbers = torch.arange(start, start + length)
    return TensorDataset(numbers[:, None] * torch.ones(3), numbers)


@any_workers
def test_a_tensor_dataset(workers):
    assert compare(table(), 4, shuffle=True, num_workers=workers) == ran(3)


def test_a_spawned_worker_finds_the_readers():
    dataset = Subset(table(50) + table(50), range(3, 90))
    assert compare(dataset, 32, num_workers=1, multiprocessing_context="spawn") == ran(3)


def test_small_batches_are_read_sample_by_sample(monkeypatch):
    monkeypatch.undo()
    assert compare(table(2), 1) == declined(FEW_ROWS, 2)


@pytest.mark.parametrize("dtype", DTYPE_NAMES)
@pytest.mark.parametrize("wrap", [np.asarray, torch.from_numpy])
def test_every_dtype_and_layout(dtype, wrap):
    block = np.arange(360).reshape(6, 3, 4, 5).astype(dtype)
    layouts = [block, block[::2], block[:, 1], block.transpose(1, 3, 0, 2), block[:, 0, 0].T]
    if dtype != "uint64":  # torch cannot collate such scalars
        layouts.append(block[:, 0, 0, 0])
    for array in layouts:
        for dataset in wrap(array), Subset(wrap(array), [2, 0, -1]):
            assert compare(dataset, 9, shuffle=True) == ran(1)
        with shmloader.Loader(wrap(array), 9) as loader:
            assert_same(list(loader), [np.ascontiguousarray(array)])
            assert counts(loader) == ran(1)


@any_workers
def test_a_mapped_file_in_the_numpy_loader(tmp_path, workers):
    np.save(tmp_path / "rows.npy", np.arange(40.0).reshape(10, 4))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")
    options = {"shuffle": True, "seed": 1, "num_workers": workers}
    with (
        shmloader.Loader(rows, 4, **options) as fast,
        shmloader.Loader(rows, 4, native=False, **options) as slow,
    ):
        assert_same(list(fast), list(slow))
        assert (counts(fast), counts(slow)) == (ran(3), ran(0))


def test_a_large_batch_on_several_threads():
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        assert compare(torch.rand(5, 1 << 18), 5, shuffle=True) == ran(1)
    finally:
        torch.set_num_threads(threads)


@st.composite
def nests(draw, depth=3):
    kind = draw(st.sampled_from(["table", "subset", "concat"] if depth else ["table"]))
    if kind == "table":
        return table(draw(st.integers(1, 9)), draw(st.integers(0, 1000)))
    if kind == "concat":
        return ConcatDataset(draw(st.lists(nests(depth - 1), min_size=1, max_size=3)))
    inner = draw(nests(depth - 1))
    picks = draw(st.lists(st.integers(-len(inner), len(inner) - 1), min_size=1, max_size=12))
    forms = [picks, tuple(picks), np.array(picks), np.array(picks, "i4"), torch.tensor(picks)]
    return Subset(inner, draw(st.sampled_from([*forms, range(len(inner) - 1, -1, -2)])))


@settings(max_examples=80)
@given(nests(), st.integers(1, 12))
def test_any_nesting_of_subsets_and_concatenations(dataset, size):
    batches = -(-len(dataset) // size)
    assert compare(dataset, size, shuffle=True) == ran(batches)


class Doubled(TensorDataset):
    def __getitem__(self, index):
        return [2 * tensor for tensor in super().__getitem__(index)]


class Reversed(TensorDataset):
    def __getitems__(self, indices):
        return [self[index] for index in reversed(indices)]


class Noisy(TensorDataset):
    def __init__(self, *tensors):
        self._tensors = tensors

    @property
    def tensors(self):
        return [tensor + torch.rand(()) for tensor in self._tensors]


class Named(TensorDataset):
    name = "reads samples as its base does"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Doubled, ran(2)),
        (Reversed, declined("the dataset has a `__getitems__` of its own", 2)),
        (Noisy, declined("it draws random numbers", 2)),
    ],
)
@pytest.mark.parametrize("wrap", [unchanged, lambda inner: Subset(inner, range(10))])
def test_an_override_is_called(kind, expected, wrap):
    assert compare(wrap(kind(*table().tensors)), 5) == expected


def test_a_patch_is_called_and_a_harmless_subclass_is_read_whole(monkeypatch):
    assert compare(Named(*table().tensors), 5) == ran(2)
    patched = table()
    patched.__getitems__ = list
    assert compare(patched, 5)["ran"] == 0
    monkeypatch.setattr(TensorDataset, "__getitem__", lambda self, index: index * 2)
    for dataset in table(), Named(*table().tensors):
        assert compare(dataset, 5) == ran(2)


@pytest.mark.parametrize(
    ("dataset", "reason"),
    [
        (torch.ones(8, 2, dtype=torch.bfloat16), UNUSUAL_ARRAY),
        (torch.ones(8, 2, requires_grad=True), UNUSUAL_ARRAY),
        ((torch.ones(8, 2) * 1j).conj(), UNUSUAL_ARRAY),
        (torch.eye(8).to_sparse(), UNUSUAL_ARRAY),
        (torch.ones(8, 0), UNUSUAL_ARRAY),
        (np.array([list("ab")] * 8), UNUSUAL_ARRAY),
        (ConcatDataset([torch.ones(4, 2), torch.ones(4, 2).double()]), UNLIKE_MEMBERS),
        (ConcatDataset([table(1, n) for n in range(8)]), MANY_MEMBERS),
        (Subset(torch.eye(8), [True] * 8), NOT_INTEGERS),
        (Subset(torch.eye(8), [[0, 1]] * 8), NOT_INTEGERS),
    ],
)
def test_what_cannot_be_read_whole_says_why(dataset, reason):
    collate_fn = unchanged if reason == UNUSUAL_ARRAY else None
    assert compare(dataset, 8, collate_fn=collate_fn) == declined(reason, 1)


@any_workers
@pytest.mark.parametrize(
    "dataset", [table(), Subset(table(20), list(range(10))), table(5) + table(5)]
)
def test_a_bad_index_is_named_or_skipped(dataset, workers):
    options = {"batch_sampler": [[1, 10, 2], [3, -1]], "num_workers": workers}
    with pytest.raises(IndexError, match=r"while loading dataset\[10\]"):
        list(shmloader.DataLoader(dataset, **options))
    loader = shmloader.DataLoader(dataset, on_error="skip", **options)
    with pytest.warns(RuntimeWarning, match="skipped sample 10"):
        assert_same(
            list(loader), [default_collate([dataset[i] for i in x]) for x in ([1, 2], [3, 9])]
        )
    assert counts(loader) == {"ran": 1, "declined": {OUT_OF_RANGE: 1}}


def add_one_in_place(samples):
    for sample in samples:
        sample += 1
    return len(samples)


@pytest.mark.parametrize("zeros", [np.zeros, torch.zeros])
def test_a_collate_fn_gets_views_of_the_dataset(zeros):
    dataset = zeros((6, 2))
    loader = shmloader.DataLoader(dataset, 3, collate_fn=add_one_in_place)
    assert (list(loader), counts(loader), dataset.sum()) == ([3, 3], declined(TELLING, 2), 12)


def test_a_failing_collate_fn_runs_once_and_its_batch_is_named():
    calls = []
    loader = shmloader.DataLoader(table(), 2, collate_fn=lambda samples: calls.append(1) or 1 / 0)
    with pytest.raises(ZeroDivisionError, match=r"collating the batch of indices \[0, 1\]"):
        next(iter(loader))
    assert calls == [1]


def test_the_dataset_is_read_as_it_is_now_and_is_left_as_it_was():
    dataset = table()
    subset = Subset(dataset, [0, 1, 2, 3])
    batches = iter(shmloader.DataLoader(subset, 2))
    first = next(batches)
    subset.indices[2] = 7
    dataset.tensors[1].add_(100)
    assert (first[1].tolist(), next(batches)[1].tolist()) == ([0, 1], [107, 103])
    assert dataset.tensors[1].resize_(1000).shape == (1000,)


def test_it_can_be_turned_off(monkeypatch):
    assert compare(table(), 5, native=False) == ran(0)
    monkeypatch.setenv("SHMLOADER_NATIVE", "0")
    assert compare(table(), 5) == ran(0)


def test_an_added_collation_function_still_sees_the_samples(monkeypatch):
    from torch.utils.data._utils.collate import default_collate_fn_map

    monkeypatch.setitem(default_collate_fn_map, np.float32, lambda batch, **_: len(batch))
    loader = shmloader.DataLoader(np.ones(5, "f4"), 5)
    assert (epoch(loader)[0], counts(loader)) == ([5], ran(1))
