import warnings

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import shmloader
from shmloader._fetch.info import WorkerInfo

remainders = st.sampled_from(["pad", "drop", "keep"])


@given(st.integers(0, 30), st.integers(1, 5), st.integers(1, 4), remainders)
def test_the_workers_of_a_rank_share_what_the_sampler_gives_it(length, ranks, workers, remainder):
    for rank in range(ranks):
        place = {"rank": rank, "world_size": ranks, "remainder": remainder}
        expected = list(shmloader.ShardedSampler(length, shuffle=False, **place))
        assert list(shmloader.shard(iter(range(length)), **place)) == expected
        for worker in range(workers):
            share = WorkerInfo(worker, workers, 0, 6, 7).shard(iter(range(length)), **place)
            assert list(share) == expected[worker::workers]


@pytest.mark.parametrize(("length", "warned"), [(33, 1), (34, 0)])
def test_uneven_shares_are_warned_of_once_on_each_rank(length, warned):
    for rank in range(2):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            items = [x for k in range(3) for x in WorkerInfo(k, 3, 0, rank, 2).shard(range(length))]
        assert sorted(items) == list(range(rank, length, 2))
        assert [w.category for w in caught] == [shmloader.DataWarning] * warned


def test_a_stream_that_counts_its_batches_needs_no_even_shares():
    options = {"num_workers": 0, "rank": 0, "world_size": 2}
    assert list(shmloader.Stream(five, batches_per_epoch=4, **options)) == [0, 2, 4, 0]
    with pytest.warns(shmloader.DataWarning, match="uneven shares of 5 items"):
        list(shmloader.Stream(five, **options))


def five():
    yield from shmloader.shard(range(5))


class Rows(torch.utils.data.IterableDataset):
    def __iter__(self):
        return shmloader.shard(range(9), rank=1, world_size=2, remainder="pad")


@pytest.mark.parametrize("loader", [shmloader.DataLoader, torch.utils.data.DataLoader])
@pytest.mark.parametrize("workers", [0, 2])
def test_it_works_in_either_loader_at_any_count(loader, workers):
    assert list(loader(Rows(), None, num_workers=workers)) == [1, 3, 5, 7, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 0}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "not within"),
        ({"remainder": "fill"}, "remainder must be"),
    ],
)
def test_bad_arguments_are_named_at_once(options, message):
    with pytest.raises(ValueError, match=message):
        shmloader.shard([], **options)
