"""The counts of the fast paths reach `stats()`, and `native=` is checked."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import shmloader
from shmloader._accel import fast_paths
from shmloader._accel.fast_paths import Reason

ODD = Reason("the index is odd")


class Counting:
    def __len__(self):
        return 9

    def __getitem__(self, index):
        if index % 2:
            fast_paths.declined("halving", ODD)
        else:
            fast_paths.ran("halving")
        return index


EXPECTED = {"ran": 5, "declined": {"the index is odd": 4}}
both_loaders = pytest.mark.parametrize("kind", ["Loader", "DataLoader"])


def counts_of_an_epoch(kind, workers):
    fast_paths.ran("halving", 100)  # outside any loader
    with getattr(shmloader, kind)(Counting(), 2, num_workers=workers) as loader:
        list(loader)
        return loader.stats()["fast_paths"]["halving"]


@both_loaders
@pytest.mark.parametrize("workers", [0, 2])
def test_counts_are_summed_in_stats(kind, workers):
    assert counts_of_an_epoch(kind, workers) == EXPECTED


def test_loaders_on_several_threads_count_apart():
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(counts_of_an_epoch, ["Loader"] * 40, [0] * 40)) == [EXPECTED] * 40


@both_loaders
@pytest.mark.parametrize("native", [1, None, "exact"])
def test_native_is_checked(kind, native):
    with pytest.raises(ValueError, match='native must be True, "close", "verify" or False'):
        getattr(shmloader, kind)(Counting(), native=native)


def test_the_environment_overrides_native(monkeypatch):
    monkeypatch.setenv("SHMLOADER_NATIVE", "1")
    assert fast_paths.resolve_native("close") == "close"
    monkeypatch.setenv("SHMLOADER_NATIVE", "0")
    assert fast_paths.resolve_native("close") is False
    monkeypatch.setenv("SHMLOADER_NATIVE", "off")
    with pytest.raises(ValueError, match="SHMLOADER_NATIVE must be 0, 1, close or verify"):
        shmloader.Loader(Counting())
