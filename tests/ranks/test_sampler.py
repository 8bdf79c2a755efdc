import collections
import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shmloader
from shmloader import ShardedSampler


def world(length, size, **options):
    return [ShardedSampler(length, rank=r, world_size=size, **options) for r in range(size)]


@settings(max_examples=60)
@given(st.integers(0, 40) | st.just(70_001), st.integers(1, 5), st.booleans())
def test_remainders(length, size, shuffle):
    order = list(ShardedSampler(length, shuffle=shuffle))
    assert sorted(order) == list(range(length))
    totals = {"keep": length, "drop": length // size * size, "pad": -(-length // size) * size}
    for remainder, total in totals.items():
        samplers = world(length, size, shuffle=shuffle, remainder=remainder)
        dealt = list(itertools.islice(itertools.cycle(order), total))
        assert [list(sampler) for sampler in samplers] == [dealt[r::size] for r in range(size)]
        assert [len(sampler) for sampler in samplers] == [len(dealt[r::size]) for r in range(size)]


def test_orders_never_change():
    heads = [list(itertools.islice(ShardedSampler(n, seed=3), 3)) for n in (100, 10**10)]
    assert heads == [[23, 65, 39], [4176231095, 5237389903, 4107986116]]


def test_ten_billion_indices_take_constant_memory():
    tracemalloc.start()
    count = sum(1 for _ in itertools.islice(ShardedSampler(10**10), 50_000))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 50_000
    assert peak < 2 << 20


def assert_uniform(cells, count):
    """Pearson's statistic is within five standard deviations of its mean."""
    observed = np.bincount(cells, minlength=count)
    statistic = ((observed - observed.mean()) ** 2 / observed.mean()).sum()
    assert abs(statistic - (count - 1)) < 5 * np.sqrt(2 * (count - 1))


def test_a_huge_order_is_uniform_and_its_neighbours_are_independent():
    order = np.fromiter(ShardedSampler(10**10), np.int64, 200_000)
    high, low = order // (10**10 // 32), order % 32
    assert len(np.unique(order)) == len(order)
    assert_uniform(high * 32 + low, 1024)
    for digits in (high, low):
        assert_uniform(digits[::2] * 32 + digits[1::2], 1024)


@pytest.mark.parametrize("length", [4, 80_000])
def test_each_place_is_uniform_over_epochs(length):
    sampler, cells = ShardedSampler(length), []
    for epoch in range(400):
        sampler.set_epoch(epoch)
        cells.append(next(iter(sampler)) * 4 // length)
    assert_uniform(cells, 4)


@settings(max_examples=15)
@given(
    st.integers(1, 60),
    st.lists(st.integers(1, 3), min_size=3, max_size=3),
    st.integers(0, 4),
    st.integers(0, 1),
)
def test_resuming_at_other_world_sizes(length, sizes, steps, workers):
    seen, state = [], {}
    for size, count in zip(sizes, [steps, steps, None], strict=True):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("WORLD_SIZE", str(size))
            for rank in reversed(range(size)):
                patch.setenv("RANK", str(rank))
                sampler = ShardedSampler(length)
                loader = shmloader.Loader(range(length), 4, sampler=sampler, num_workers=workers)
                loader.load_state_dict(state)
                sampler.set_epoch(2)
                seen += [i for batch in itertools.islice(loader, count) for i in batch.tolist()]
            state = loader.state_dict()
        if state["epoch"]["finished"]:
            break
    counts = collections.Counter(seen)
    assert sorted(counts) == list(range(length))
    assert len(seen) - length < max(sizes)


def test_an_abandoned_pass_is_not_resumed_by_mistake():
    def make_loader():
        return shmloader.Loader(range(30), 2, sampler=ShardedSampler(30), num_workers=1)

    loader, other = make_loader(), make_loader()
    next(iter(loader))
    iter(loader)
    other.load_state_dict(loader.state_dict())
    assert np.concatenate(list(other)).tolist() == list(ShardedSampler(30))


def test_forgetting_set_epoch_warns():
    sampler = ShardedSampler(5)
    first = list(sampler)
    with pytest.warns(UserWarning, match="set_epoch"):
        assert list(sampler) == first


def test_states_that_do_not_fit():
    state = ShardedSampler(5).state_dict()
    with pytest.raises(ValueError, match="seed was 0 and is now 1"):
        ShardedSampler(5, seed=1).load_state_dict(state)
    with pytest.raises(ValueError, match="version 2"):
        ShardedSampler(5).load_state_dict(state | {"version": 2})


@pytest.mark.parametrize(
    "options", [{"rank": 2, "world_size": 2}, {"rank": 0}, {"remainder": "fill"}, {"length": -1}]
)
def test_wrong_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ShardedSampler(**{"length": 5, **options})


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 4), st.integers(0, 9))
def test_positions_are_places_in_the_order_of_all_ranks(length, before, after, steps):
    order = list(ShardedSampler(length, rank=0, world_size=1))
    stopped = ShardedSampler(length, rank=0, world_size=before)
    taken = len(list(itertools.islice(stopped, min(steps, len(stopped))))) * before
    places = []
    for rank in range(after):
        sampler = ShardedSampler(length, rank=rank, world_size=after)
        sampler.load_state_dict(stopped.state_dict())
        sampler._begin_pass()
        first, stride = sampler._positions()
        for k, index in enumerate(sampler):
            assert sampler._positions() == (first, stride)
            assert index == order[(first + k * stride) % length]
            places.append(first + k * stride)
        sampler._begin_pass()
        assert sampler._positions() == (rank, after)
    start = min(taken, length)
    assert sorted(places) == list(range(start, start + len(places)))
    assert length <= start + len(places) < length + after
