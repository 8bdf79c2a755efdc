import copy
import pickle
import threading

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shmloader
from shmloader import _core, _records, caching
from shmloader._transport.memory import shared
from tests.support import Computed, Streamed, assert_same, run_script

plain_values = st.recursive(
    st.none() | st.integers() | st.text() | st.binary() | st.floats(allow_nan=False),
    lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(st.text(), inner),
    max_leaves=5,
)
values = plain_values | st.builds(lambda n: {"a": np.arange(n)}, st.sampled_from([0, 3, 40_000]))


@given(st.lists(values, max_size=6), st.slices(6))
def test_it_reads_like_the_list_that_it_was_made_from(items, part):
    stored = shmloader.SharedList(iter(items))
    assert len(stored) == len(items)
    assert_same(list(stored), items)
    assert_same(stored[part], items[part])
    assert_same([stored[np.int64(-n - 1)] for n in range(len(items))], items[::-1])
    with pytest.raises(IndexError, match=f"{len(items)} items"):
        stored[len(items)]


@pytest.mark.parametrize("length", [10, 100_000], ids=["copied", "mapped"])
@pytest.mark.parametrize("ones", [np.ones, torch.ones])
def test_writing_to_an_item_changes_nothing_else(ones, length):
    stored = shmloader.SharedList([(ones(length), [1])])
    mappings = _core.count_mappings()
    first, second = stored[0], stored[0]
    assert _core.count_mappings() - mappings == (2 if length > 10 else 0)
    torch.as_tensor(first[0]).mul_(5)
    first[1].append(2)
    assert first[0][0] == 5
    assert_same([second, stored[0]], [(ones(length), [1])] * 2)


def test_kept_items_cannot_use_up_the_mappings(monkeypatch):
    stored = shmloader.SharedList([np.ones(100_000)])
    limit = _core.count_mappings() + 3
    monkeypatch.setattr(_records, "_MAX_MAPPINGS", limit)
    kept = [stored[0] for _ in range(10)]
    assert _core.count_mappings() <= limit
    assert all(item.sum() == 100_000 for item in kept)


def test_copies_and_ordinary_pickles():
    stored = shmloader.SharedList(["a", np.arange(3)])
    for other in (copy.deepcopy(stored), pickle.loads(pickle.dumps(stored))):
        assert_same(list(other), list(stored))


def test_an_unpicklable_item_is_named():
    with pytest.raises(TypeError, match=r"item\['lock'\].*\n.*item 1"):
        shmloader.SharedList([0, {"lock": threading.Lock()}])


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_map_the_same_memory(tmp_path, method):
    source = f"""
        import os, shmloader
        class Where:
            def __init__(self): self.items = shmloader.SharedList(range(5))
            def __len__(self): return 5
            def __getitem__(self, i): return self.items[i], os.fstat(self.items._data.fd).st_ino
        if __name__ == "__main__":
            dataset = Where()
            options = dict(num_workers=2, multiprocessing_context="{method}")
            loader = shmloader.Loader(dataset, None, **options)
            print(list(loader) == [dataset[i] for i in range(5)])
    """
    assert run_script(tmp_path, source) == "True"


def test_building_stops_before_memory_runs_out(monkeypatch):
    monkeypatch.setattr(shared, "available_memory", lambda: 1 << 20)
    with pytest.raises(MemoryError, match=r"only 1\.0 MiB are available"):
        shmloader.SharedList([1])


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("length", [0, 1, 700])
def test_cache_computes_each_sample_once_in_order(tmp_path, workers, length):
    def sample(index):
        with open(tmp_path / "calls", "a") as calls:
            calls.write(f"{index}\n")
        return torch.full((index % 5,), index), np.float32(index), str(index)

    (tmp_path / "calls").touch()
    cached = shmloader.cache(Computed(length, sample), num_workers=workers)
    assert sorted(map(int, (tmp_path / "calls").read_text().split())) == list(range(length))
    assert_same(list(cached), [sample(index) for index in range(length)])


def test_cache_takes_an_iterable_and_shows_progress(capsys):
    cached = shmloader.cache(Streamed(3), num_workers=2, progress=True)
    assert sorted(index for index, _ in cached) == [0, 1, 2, *range(1000, 1006)]
    assert "9/?" in capsys.readouterr().err


def test_cache_says_early_that_it_will_not_fit(monkeypatch):
    loaded = []
    monkeypatch.setattr(caching, "available_memory", lambda: 1 << 30)
    dataset = Computed(10**6, lambda index: loaded.append(index) or np.zeros(10_000, "u1"))
    with pytest.raises(MemoryError, match=r"about 9\.\d GiB, and 1.0 GiB are available"):
        shmloader.cache(dataset)
    assert len(loaded) <= 64
    assert max(loaded) > 900_000


def test_cache_stores_samples_even_if_getitems_collates():
    class Columns(Computed):
        def __getitems__(self, indices):
            return list(indices), list(indices)

    assert list(shmloader.cache(Columns(600, str))) == list(map(str, range(600)))


def test_cache_names_a_failing_sample():
    with pytest.raises(ZeroDivisionError, match=r"dataset\[7\]"):
        shmloader.cache(Computed(9, lambda index: 1 / (index - 7)), num_workers=1)
