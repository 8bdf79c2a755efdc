"""`enable()` puts torch's own loaders on shmloader, and `disable()` takes them off."""

import copy
import gc
import inspect
import multiprocessing.context
import pickle
import warnings

import pytest
import torch
from torch.utils import data
from torch.utils.data import dataloader

import shmloader
from tests.support import (
    Augmented,
    Computed,
    Streamed,
    assert_same,
    seed_everything,
    wait_until,
    workers_of,
)


@pytest.fixture(autouse=True)
def _disable_afterwards():
    yield
    shmloader.disable()


def is_torchs(iterator):
    return isinstance(iterator, dataloader._BaseDataLoaderIter)


def fails_at_3(index):
    return index + 0 // (index - 3)


def two_epochs(make):
    seed_everything(1)
    loader = make()
    return loader, [*loader, *loader, torch.rand(1)]


class Repeated:
    def __init__(self, sampler):
        self.sampler = sampler

    def __iter__(self):
        while True:
            yield from self.sampler


class Endless(data.DataLoader):
    """One iterator for all epochs, in the manner of timm and ultralytics."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        object.__setattr__(self, "batch_sampler", Repeated(self.batch_sampler))
        self.iterator = self._get_iterator()

    def __iter__(self):
        return (next(self.iterator) for _ in range(len(self.batch_sampler.sampler)))


class OwnDevice(data.DataLoader):
    """Its attributes have the names of shmloader's options, and other meanings."""

    device, on_error, native = "cuda:7", print, "yes"


class OwnIndices(data.DataLoader):
    _index_sampler = property(lambda self: [[3, 1], [0]])


class NamesTheIterator(data.DataLoader):
    def __iter__(self):
        return dataloader._MultiProcessingDataLoaderIter(loader=self)


LOADERS = {
    "no workers": lambda: data.DataLoader(Augmented(8), 3, True),
    "workers": lambda: data.DataLoader(Augmented(8), 3, True, num_workers=2),
    "persistent": lambda: data.DataLoader(
        Augmented(8), 3, True, num_workers=2, persistent_workers=True
    ),
    "unbatched": lambda: data.DataLoader(Augmented(3), None, num_workers=1),
    "iterable": lambda: data.DataLoader(Streamed(3), 2, num_workers=2, drop_last=True),
    "unbatched iterable": lambda: data.DataLoader(Streamed(3), None, num_workers=1),
    "endless": lambda: Endless(Augmented(8), 3, True, num_workers=2),
    "own device": lambda: OwnDevice(Augmented(4), 2, num_workers=1),
    "own indices": lambda: OwnIndices(Augmented(4), 2, num_workers=1),
    "names the iterator": lambda: NamesTheIterator(Augmented(4), 2, num_workers=1),
}


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::shmloader.DataWarning")
@pytest.mark.parametrize("name", LOADERS)
def test_the_same_batches_come_through_shmloader(name):
    _, expected = two_epochs(LOADERS[name])
    shmloader.enable()
    loader, got = two_epochs(LOADERS[name])
    assert_same(got, expected)
    assert loader.stats()["batches"] == len(got) - 1
    assert bool(loader.stats()["bytes"]) == bool(loader.num_workers)


@pytest.mark.parametrize("persistent", [False, True])
def test_a_loader_follows_enable_and_disable(persistent):
    before, attributes = len(workers_of()), dict(vars(data.DataLoader))
    loader = data.DataLoader(range(4), 2, num_workers=1, persistent_workers=persistent)
    shmloader.enable()
    shmloader.enable()
    under_way = iter(loader)
    assert not is_torchs(under_way)
    shmloader.disable()
    assert [batch.tolist() for batch in under_way] == [[0, 1], [2, 3]]
    del under_way
    wait_until(lambda: len(workers_of()) <= before)
    assert is_torchs(iter(loader))
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]
    assert dict(vars(data.DataLoader)) == attributes


@pytest.mark.filterwarnings("ignore:shmloader skip")
@pytest.mark.parametrize("kind", [data.DataLoader, shmloader.DataLoader])
def test_options_apply_until_disable(kind):
    signature = inspect.signature(shmloader.DataLoader)
    shmloader.enable(on_error="skip")
    loader = kind(Computed(6, fails_at_3), 2, num_workers=1)
    assert torch.cat(list(loader)).tolist() == [0, 1, 2, 4, 5]
    assert shmloader.DataLoader(range(2), on_error="raise").on_error == "raise"
    shmloader.disable()
    assert inspect.signature(shmloader.DataLoader) == signature


def test_num_workers_replaces_the_count_of_map_style_loaders_alone():
    shmloader.enable(num_workers=2)
    assert len(iter(data.DataLoader(range(8)))._workers) == 2
    assert len(list(data.DataLoader(Streamed(3)))) == 3


@pytest.mark.parametrize("options", [{"seeding": "sample"}, {"num_workers": "auto"}])
def test_sample_seeding_applies_where_it_can(options):
    def epochs(dataset, workers):
        return two_epochs(lambda: data.DataLoader(dataset, 2, num_workers=workers))[1]

    expected = epochs(Streamed(3), 1)
    shmloader.enable(**options)
    assert_same(epochs(Augmented(8), 0), epochs(Augmented(8), 2))
    assert_same(epochs(Streamed(3), 1), expected)


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"on_eror": "skip"}, TypeError, "'on_eror'. It takes .*on_error"),
        ({"batch_size": 2}, TypeError, "'batch_size'"),
        ({"on_error": "ignore"}, ValueError, "on_error must be"),
    ],
)
def test_bad_options_change_nothing(options, error, text):
    with pytest.raises(error, match=text):
        shmloader.enable(**options)
    assert is_torchs(iter(data.DataLoader(range(2))))


class OwnIterator(dataloader._SingleProcessDataLoaderIter):
    def _next_data(self):
        return -super()._next_data()


class Negating(data.DataLoader):
    def _get_iterator(self):
        return OwnIterator(self)


class OwnContext(multiprocessing.context.ForkContext):
    pass


class Growing(data.DataLoader):
    _index_sampler = property(lambda self: ([None] * size for size in range(1, 99)))


def started_earlier():
    shmloader.disable()
    loader = data.DataLoader(range(4), 2, num_workers=1, persistent_workers=True)
    iter(loader)
    return loader


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Negating(range(4), 2), "iterator class of its own, .*OwnIterator"),
        (
            lambda: data.DataLoader(range(4), num_workers=1, multiprocessing_context=OwnContext()),
            "way of its own, OwnContext",
        ),
        (lambda: Growing(Streamed(6), 2), "sampler of its own"),
        (started_earlier, "started before"),
    ],
)
def test_what_cannot_be_carried_runs_on_torch_with_one_warning(make, reason):
    _, expected = two_epochs(make)

    def make_and_enable():
        loader = make()
        shmloader.enable()
        return loader

    with pytest.warns(RuntimeWarning, match=f"leaves this .* to torch: .*{reason}") as caught:
        loader, got = two_epochs(make_and_enable)
    assert sum("shmloader" in str(each.message) for each in caught) == 1
    assert_same(got, expected)
    assert loader.stats()["batches"] == 0


@pytest.mark.parametrize("how", ["del", "unset", "shutdown"])
def test_persistent_workers_end_as_torchs_do(how):
    shmloader.enable()
    loader = data.DataLoader(range(4), num_workers=2, persistent_workers=True)
    list(loader)
    workers = loader._iterator._workers
    list(loader)
    assert [w.pid for w in loader._iterator._workers] == [w.pid for w in workers]
    assert [worker.is_alive() for worker in workers] == [True, True]
    gc.disable()
    try:
        if how == "del":
            del loader
        elif how == "unset":
            loader._iterator = None
        else:
            loader._iterator._shutdown_workers()
        wait_until(lambda: not any(worker.is_alive() for worker in workers))
    finally:
        gc.enable()


def test_copies_share_nothing_and_pickles_do_not_need_shmloader():
    shmloader.enable()
    loader = data.DataLoader(range(4), 2, num_workers=1)
    list(loader)
    assert b"shmloader." not in pickle.dumps(loader)
    for clone in (copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert len(list(clone)) == clone.stats()["batches"] == 2
    assert loader.stats()["batches"] == 2


def test_attributes_that_are_set_later_count():
    shmloader.enable()
    loader = data.DataLoader(range(4), 2)
    list(loader)
    loader.collate_fn, loader.num_workers, loader.prefetch_factor = sum, 1, 2
    with warnings.catch_warnings(action="error"):
        batches = iter(loader)
    assert len(batches._workers) == 1
    assert list(batches) == [1, 5]
