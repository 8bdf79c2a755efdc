"""Hugging Face's datasets are read from their Arrow buffers, with the library's own results."""

import datasets
import numpy as np
import pytest
import torch
from datasets import ClassLabel, Features, List, Value
from torch.utils.data import ConcatDataset, Subset

from tests.batched.test_sources import Own
from tests.support import unchanged
from tests.whole.common import compare, declined, ran

FEATURES = {
    "ids": List(Value("int32")),
    "wide": datasets.LargeList(Value("uint16")),
    "grid": List(List(Value("float64")), length=2),
    "mask": List(Value("bool")),
    "flag": Value("bool"),
    "score": Value("float32"),
    "small": Value("int8"),
    "label": ClassLabel(3),
    "text": Value("string"),
}
formats = pytest.mark.parametrize("form", [None, "numpy", "torch"])


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """Mapped from a file, in chunks that begin inside their buffers."""
    rng, rows = np.random.default_rng(0), 150
    columns = {
        **dict.fromkeys(("ids", "wide"), rng.integers(60_000, size=(rows, 5)).tolist()),
        "grid": rng.random((rows, 2, 3)).tolist(),
        "mask": (rng.random((rows, 11)) < 0.5).tolist(),
        "flag": (rng.random(rows) < 0.5).tolist(),
        "score": rng.random(rows),
        **dict.fromkeys(("small", "label"), rng.integers(3, size=rows)),
        "text": ["é" * (n % 4) for n in range(rows)],
    }
    folder = tmp_path_factory.mktemp("arrow")
    datasets.Dataset.from_dict(columns, Features(FEATURES)).save_to_disk(folder)
    whole = datasets.load_from_disk(folder)
    parts = [whole.select(range(start, start + 43)) for start in (3, 101, 50)]
    return datasets.concatenate_datasets(parts).select(range(1, 129))


@formats
@pytest.mark.parametrize("workers", [0, 1])
def test_as_the_dataset(table, form, workers):
    for dataset in table.with_format(form), table.shuffle(seed=0).with_format(form):
        assert compare(dataset, 64, shuffle=True, num_workers=workers) == ran(2)


@formats
def test_inside_other_datasets(table, form):
    rows = table.with_format(form, columns=["ids", "score", "small"], output_all_columns=True)

    def load(data, i):
        row = data[127 - i]
        return torch.as_tensor(row["ids"][1:], dtype=torch.long), row["score"], row["text"]

    for dataset in Own(rows, load), Subset(rows, range(-128, 0)), ConcatDataset([rows, rows]):
        assert compare(dataset, len(dataset) // 2, shuffle=True) == ran(2)


def test_a_change_of_format_is_seen(table):
    dataset = table.with_format("torch")
    assert compare(dataset, 64) == ran(2)
    dataset.set_format("numpy", columns=["score"])
    assert compare(dataset, 64) == ran(2)
    dataset.set_transform(lambda rows: {"twice": [2 * score for score in rows["score"]]})
    assert compare(dataset, 64)["ran"] == 0


@pytest.mark.parametrize(
    ("last", "cause"),
    [([1], "the samples differ in type or shape"), ([1, None], "a column has missing values")],
)
def test_irregular_rows_are_left_to_the_library(last, cause):
    dataset = datasets.Dataset.from_dict({"ids": [[1, 2]] * 63 + [last]})
    assert compare(dataset, 64, collate_fn=unchanged) == declined(cause, 1)


@formats
def test_text_that_ends_in_a_nul(form):
    dataset = datasets.Dataset.from_dict({"text": ["a", "b\0", "\0c", "d"] * 16})
    assert compare(dataset.with_format(form), 64) == ran(1)


def test_a_nan_among_single_floats_is_left_to_the_numpy_format():
    dataset = datasets.Dataset.from_dict({"x": [0.1] * 100 + [np.nan] + [0.1] * 27})
    expected = {"ran": 1, "declined": {"a column has missing values": 1}}
    assert compare(dataset.with_format("numpy"), 64) == expected
