"""Each feature of torch's loader, by example."""

import copy
import inspect
import pickle
import time
import warnings
from collections import namedtuple
from numbers import Number

import numpy as np
import pytest
import torch
from torch.utils import data
from torch.utils.data._utils.collate import default_collate_fn_map
from torch.utils.data.datapipes.iter import IterableWrapper
from torch.utils.data.datapipes.map import SequenceWrapper

import shmloader
from tests.support import (
    Augmented,
    Computed,
    Rows,
    Streamed,
    assert_rows,
    assert_same,
    seed_everything,
    wait_until,
    workers_of,
)


def assert_like_torch(make_dataset, make_options=dict, **options):
    runs = []
    for kind in (shmloader.DataLoader, data.DataLoader):
        seed_everything(3)
        loader = kind(make_dataset(), **make_options(), **options)
        runs.append([list(loader), list(loader), torch.get_rng_state()])
    assert runs[0][0]
    assert_same(*runs)


def test_the_signature_starts_with_torchs():
    ours, theirs = (
        inspect.signature(k).parameters for k in (shmloader.DataLoader, data.DataLoader)
    )
    described = [[(p.name, p.kind, p.default) for p in each.values()] for each in (ours, theirs)]
    assert described[0][: len(theirs)] == described[1]
    assert isinstance(shmloader.DataLoader([1]), data.DataLoader)


class TensorIndices(data.Sampler):
    def __iter__(self):
        return iter(torch.randperm(12))


class DrawsAsItGoes(data.Sampler):
    def __iter__(self):
        return (int(torch.randint(12, ())) for _ in range(12))


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "options",
    [
        lambda: {"sampler": data.WeightedRandomSampler(range(1, 13), 20), "batch_size": 3},
        lambda: {"sampler": data.DistributedSampler(range(12), 2, 1), "batch_size": 2},
        lambda: {"sampler": TensorIndices(), "batch_size": 5},
        lambda: {"sampler": DrawsAsItGoes(), "batch_size": 2},
        lambda: {"sampler": np.arange(12)[::-1], "batch_size": None},
        lambda: {"batch_sampler": [[0], (3, 4), np.array([5, 1, 2]), range(4)]},
    ],
)
@pytest.mark.filterwarnings("ignore:The DistributedSampler repeats")
def test_samplers(options, workers):
    assert_like_torch(lambda: Augmented(12, 4), options, num_workers=workers)


class Batchwise(Rows):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize(
    "dataset",
    [
        lambda: Batchwise(10),
        lambda: data.Subset(Batchwise(10), [9, 2, 4, 4, 1]),
        lambda: data.random_split(Augmented(10, 4), [7, 3])[0],
        lambda: data.TensorDataset(torch.rand(9, 2), torch.arange(9)),
        lambda: SequenceWrapper(list(range(9))),
    ],
)
def test_datasets(dataset, workers):
    assert_like_torch(dataset, batch_size=4, shuffle=True, num_workers=workers)


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_datapipes_are_shuffled_alike_and_sharded(workers, persistent):
    assert_like_torch(
        lambda: IterableWrapper(range(23)).shuffle().sharding_filter(),
        batch_size=3,
        shuffle=True,
        num_workers=workers,
        persistent_workers=persistent,
    )


@pytest.mark.parametrize("method", ["spawn", "forkserver"])
def test_start_methods_give_what_torch_gives(method):
    seed_everything(3)
    options = {"batch_size": 2, "shuffle": True, "num_workers": 2, "persistent_workers": True}
    theirs = data.DataLoader(Augmented(10), **options)
    expected = [list(theirs), list(theirs)]
    seed_everything(3)
    with shmloader.DataLoader(Augmented(10), multiprocessing_context=method, **options) as ours:
        assert_same([list(ours), list(ours)], expected)


class SharedEpoch(data.Dataset):
    def __init__(self):
        self.epoch = torch.zeros(()).share_memory_()

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.epoch.item()


def test_a_shared_tensor_reaches_a_spawned_worker_by_reference():
    dataset = SharedEpoch()
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    with shmloader.DataLoader(dataset, 2, num_workers=1, **options) as loader:
        for epoch in (1, 2):
            dataset.epoch.fill_(epoch)
            assert next(iter(loader)).tolist() == [epoch, epoch]


def test_worker_info_matches_torchs():
    def describe(_):
        info = data.get_worker_info()
        return info.id, info.num_workers, str(info.seed), len(info.dataset), torch.get_num_threads()

    assert_like_torch(lambda: Computed(4, describe), num_workers=2)


def test_our_worker_info_agrees_with_it():
    def agrees(_):
        ours, theirs = shmloader.worker_info(), data.get_worker_info()
        same = (ours.id, ours.num_workers, ours.seed) == (
            theirs.id,
            theirs.num_workers,
            theirs.seed,
        )
        return same and (ours.rank, ours.world_size) == (0, 1)

    assert all(shmloader.DataLoader(Computed(4, agrees), num_workers=2))
    assert shmloader.worker_info() is None


def test_out_of_order_goes_around_a_busy_worker(tmp_path):
    def first_waits(index):
        if index == 0:
            wait_until((tmp_path / "go").exists)
        return index

    loader = shmloader.DataLoader(Computed(20, first_waits), None, num_workers=2, in_order=False)
    batches = iter(loader)
    early = [next(batches) for _ in range(18)]
    (tmp_path / "go").touch()
    assert early == [1, *range(3, 20)]
    assert list(batches) == [0, 2]


def test_prefetching_stops_at_the_prefetch_factor(tmp_path):
    dataset = Computed(50, lambda index: (tmp_path / str(index)).touch() or index)
    batches = iter(shmloader.DataLoader(dataset, num_workers=2, prefetch_factor=3))
    next(batches)
    wait_until(lambda: len(list(tmp_path.iterdir())) >= 7)
    time.sleep(0.2)
    assert len(list(tmp_path.iterdir())) == 7


Pair = namedtuple("Pair", "left right")


@pytest.mark.parametrize("kind", [int, Number, np.float32, Pair, tuple, object])
def test_a_changed_collation_table_is_obeyed(monkeypatch, kind):
    def samples():
        return [{"n": n, "x": np.float32(n), "pair": Pair(n, n == 0)} for n in range(6)]

    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, collate_fn_map: repr(batch))
    assert_like_torch(samples, batch_size=3, num_workers=1)


def test_an_unrelated_entry_in_that_table_leaves_the_fast_way_on(monkeypatch):
    """Merely importing tensordict adds some."""
    monkeypatch.setitem(default_collate_fn_map, Pair, lambda batch, collate_fn_map: batch)
    monkeypatch.setattr(torch, "stack", None)
    (batch,) = shmloader.DataLoader([torch.ones(2)] * 3, 3, num_workers=1)
    assert batch.tolist() == [[1, 1]] * 3


def test_the_private_call_that_scripts_use_to_stop_workers():
    loader = shmloader.DataLoader(Rows(4), 2, num_workers=2, persistent_workers=True)
    assert loader._iterator is None
    before = set(workers_of())
    assert_rows(loader, 2, 2)
    assert len(set(workers_of()) - before) == 2
    loader._iterator._shutdown_workers()
    assert not set(workers_of()) - before


def test_a_subclass_may_have_a_device_of_its_own():
    class Mine(shmloader.DataLoader):
        def __init__(self, dataset):
            super().__init__(dataset, 2, num_workers=1)
            self.device = "my accelerator"

    assert_rows(Mine(Rows(4)), 2, 2)


def test_an_abandoned_generator_is_closed_without_workers():
    closed = []

    class Closes(data.IterableDataset):
        def __iter__(self):
            try:
                yield from range(9)
            finally:
                closed.append(True)

    loader = shmloader.DataLoader(Closes())
    for _ in loader:
        break
    assert closed


def test_attributes_set_after_construction_take_effect():
    loader = shmloader.DataLoader(range(4), 2)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    loader.collate_fn, loader.num_workers = lambda _: data.get_worker_info().id, 2
    assert list(loader) == [0, 1]


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_running_loader_can_be_copied(clone):
    with shmloader.DataLoader(Rows(8), 2, num_workers=1, persistent_workers=True) as loader:
        batches = iter(loader)
        first = next(batches)
        with clone(loader) as other:
            assert_rows(other, 4, 2)
        assert_rows([first, *batches], 4, 2)


def test_lengths():
    loader = shmloader.DataLoader(Rows(9), 2, num_workers=1)
    assert len(loader) == len(iter(loader)) == 5


def test_an_iterable_that_outruns_its_length_warns():
    class Sized(Streamed):
        def __len__(self):
            return self.length

    loader = shmloader.DataLoader(Sized(2), num_workers=2)
    assert len(loader) == 2
    with pytest.warns(UserWarning, match="Length of IterableDataset"):
        assert sum(1 for _ in loader) == 6


@pytest.mark.skipif(torch.accelerator.is_available(), reason="there is an accelerator")
def test_pin_memory_only_warns_without_an_accelerator():
    with pytest.warns(UserWarning, match="no accelerator"):
        assert_rows(shmloader.DataLoader(Rows(4), 2, num_workers=1, pin_memory=True), 2, 2)


def test_the_profiler_sees_the_wait():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with torch.autograd.profiler.profile() as profile:
            list(shmloader.DataLoader(range(2)))
    assert any("enumerate(DataLoader)" in event.name for event in profile.function_events)


@pytest.mark.parametrize("count", [3, 1, 0])
def test_assigning_num_workers_between_persistent_epochs(count):
    def epochs(kind):
        seed_everything(0)
        loader = kind(Augmented(12, 2), 2, num_workers=2, persistent_workers=True)
        first = list(loader)
        loader.num_workers = count
        return [first, list(loader)]

    assert_same(epochs(shmloader.DataLoader), epochs(data.DataLoader))


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_loaders_new_dataset_is_used(options):
    loader = shmloader.Loader(range(4), 2, shuffle=True, **options)
    list(loader)
    loader.dataset = range(100, 110)
    assert sorted(np.concatenate(list(loader))) == list(range(100, 110))
    with pytest.raises(ValueError, match="map-style and iterable"):
        loader.dataset = iter(range(3))
