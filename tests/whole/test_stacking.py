"""Default collation writes each regular field into the slot, and says why when it cannot."""

import numpy as np
import pytest
import torch
from torch.utils.data._utils.collate import default_collate_fn_map

import shmloader
from shmloader._fetch.collate import STACKING, UNLIKE, UNUSUAL
from tests.whole.common import compare, declined, ran


@pytest.mark.parametrize(
    "sample",
    [1, 0.5, True, np.float32(1), np.eye(3), np.eye(3)[:, 1], torch.eye(3), torch.eye(3).T],
)
def test_regular_fields_are_stacked_in_place(sample):
    dataset = [{"field": (sample, "text")}] * 4
    assert compare(dataset, 2, num_workers=1, step=STACKING) == ran(2)


@pytest.mark.parametrize(
    ("samples", "reason"),
    [
        ([0.5, 1], UNLIKE),
        ([np.ones(2), np.ones(2, "f4")], UNLIKE),
        ([torch.ones(2), torch.ones(2, dtype=torch.half)], UNLIKE),
        ([torch.ones(0)] * 2, UNUSUAL),
    ],
)
def test_an_irregular_field_is_left_to_torch(samples, reason):
    assert compare(samples, 2, num_workers=1, step=STACKING) == declined(reason, 1)


def test_an_added_collation_function_runs_once_beside_an_irregular_field(monkeypatch):
    calls = []

    def count_calls(batch, **_):
        calls.append(batch)
        return len(calls)

    monkeypatch.setitem(default_collate_fn_map, complex, count_calls)
    dataset = [(1j, np.ones(2)), (2j, np.ones(2, "f4"))]
    assert [calls for calls, _ in shmloader.DataLoader(dataset, 2, num_workers=1)] == [1]


def test_a_worker_collates_arrays_and_numbers_on_its_default_device():
    options = {"num_workers": 1, "worker_init_fn": lambda _: torch.set_default_device("meta")}
    for kind in torch.utils.data.DataLoader, shmloader.DataLoader:
        (batch,) = kind([(np.ones(3), 1, torch.ones(3))] * 2, 2, **options)
        assert [field.device.type for field in batch] == ["meta", "meta", "cpu"]
