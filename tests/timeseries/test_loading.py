"""Windows give the same batches under every loader and wrapper, and are gathered whole."""

import os

import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset, default_collate

import shmloader
from shmloader.timeseries import Windows


def forecasting(seed=0, kind=Windows, fit=None, **options):
    rng = np.random.default_rng(seed)
    hours = pd.date_range("2024", periods=60, freq="h")
    frame = pd.DataFrame({"shop": np.repeat(["a", "b"], 60), "time": [*hours] * 2})
    frame[["x", "y", "price"]] = rng.random((120, 3))
    uses = {"id": "shop", "static": "shop", "target": "y", "covariates": "price"}
    windows = kind(
        frame.drop(index=9),
        12,
        4,
        **uses,
        calendar=["hour", "day"],
        index=True,
        gaps="mask",
        **options,
    )
    return windows.scaled(fit=fit)


def mixed_up(batch):
    """Depends on the whole batch, and on a random number."""
    past, future, extras = batch
    share = torch.rand(()).item()
    return {
        "x": share * past + (1 - share) * past[::-1],
        "y": (future, torch.tensor(extras["index"])),
    }


def assert_equal_to_torch(dataset, num_workers, **options):
    """Returns the counts of the whole-batch path."""

    def load(kind):
        torch.manual_seed(0)
        loader = kind(dataset, batch_size=32, shuffle=True, num_workers=num_workers, **options)
        return loader, list(loader)

    (loader, found), (_, expected) = load(shmloader.DataLoader), load(torch.utils.data.DataLoader)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)
    return loader.stats()["fast_paths"]["whole batches"]


WRAPPERS = {
    "plain": lambda **options: forecasting(**options),
    "subset": lambda **options: Subset(forecasting(**options), range(1, 80, 2)),
    "concat": lambda **options: ConcatDataset([forecasting(seed, **options) for seed in (0, 1)]),
}


@pytest.mark.parametrize("collate_fn", [None, lambda samples: default_collate(samples[::-1])])
@pytest.mark.parametrize(("num_workers", "fit"), [(0, None), (1, "window")])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_wrappers_and_a_collate_fn_keep_the_gather(wrapper, num_workers, fit, collate_fn):
    counts = assert_equal_to_torch(WRAPPERS[wrapper](fit=fit), num_workers, collate_fn=collate_fn)
    assert counts["ran"] and not counts["declined"]


@pytest.mark.parametrize("num_workers", [0, 1])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_transform_gives_the_same_under_torchs_loader(wrapper, num_workers):
    counts = assert_equal_to_torch(WRAPPERS[wrapper](transform=mixed_up), num_workers)
    # torch asks a ConcatDataset for one sample at a time, so the transform sees no more.
    assert bool(counts["declined"]) == (wrapper == "concat") != bool(counts["ran"])


def test_a_transform_runs_in_the_worker_once_for_each_batch():
    def where(batch):
        return np.tile([os.getpid(), len(batch[0])], (len(batch[0]), 1))

    with shmloader.Loader(forecasting(transform=where), batch_size=7, num_workers=1) as loader:
        process, size = next(iter(loader))[0]
    assert (process != os.getpid(), size) == (True, 7)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda batch: None, "must return numeric arrays.* holds None"),
        (lambda batch: batch[0].mean(axis=0), r"shape \(12, 2\) for 7 windows"),
        (lambda batch: batch[2]["typo"], "typo"),
    ],
)
def test_a_faulty_transform_is_reported(transform, message):
    with pytest.raises((TypeError, ValueError, KeyError), match=message):
        next(iter(shmloader.Loader(forecasting(transform=transform), batch_size=7)))


def test_a_subclass_declines_only_if_it_changes_samples():
    class Named(Windows):
        def describe(self):
            return "sales"

    class Doubled(Windows):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    assert not assert_equal_to_torch(forecasting(kind=Named), 0)["declined"]
    for transform in None, lambda batch: batch[1:]:
        counts = assert_equal_to_torch(forecasting(kind=Doubled, transform=transform), 0)
        assert list(counts["declined"]) == ["the dataset overrides how samples are read"]


def test_the_index_is_that_of_the_windows_inside_a_subset():
    windows = forecasting()
    *_, extras = next(iter(shmloader.DataLoader(Subset(windows, [5, -1]), batch_size=2)))
    assert extras["index"].tolist() == [5, len(windows) - 1]
    assert windows.locate(extras["index"])["series"].tolist() == ["a", "b"]
