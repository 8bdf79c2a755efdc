import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from shmloader import DataWarning, MixedSampler, ShardedSampler
from tests.language.common import dealt, loader_over, run_ranks, through_json

FIBONACCI = [1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89, 144]
WEIGHTS = st.lists(st.integers(0, 9) | st.floats(1e-4, 1), min_size=1, max_size=12).filter(any)
quick = settings(max_examples=30, derandomize=True, deadline=None)


def sources_of(order, lengths):
    return np.searchsorted(np.cumsum(lengths), order, side="right")


def worst_error(order, lengths, weights):
    sources, steps = sources_of(order, lengths), np.arange(1, len(order) + 1)
    return max(
        np.abs((sources == source).cumsum() - steps * weight / sum(weights)).max()
        for source, weight in enumerate(weights)
    )


def assert_whole_passes(order, lengths):
    order, sources = np.array(order), sources_of(order, lengths)
    assert sources.max() < len(lengths)
    for source, length in enumerate(lengths):
        own = order[sources == source].tolist()
        for start in range(0, len(own), max(length, 1)):
            one_pass = own[start : start + length]
            assert len(set(one_pass)) == len(one_pass), f"source {source}"


def epochs(sampler, numbers):
    orders = []
    for epoch in numbers:
        sampler.set_epoch(epoch)
        orders.append(list(sampler))
    return orders


@quick
@given(WEIGHTS, st.integers(0, 5))
@example(FIBONACCI, 0)
@example([1e-300, 1, 1e300], 0)
def test_every_prefix_has_its_shares_and_passes_are_whole(weights, seed):
    lengths = [3 + 29 * number for number in range(len(weights))]
    sampler = MixedSampler(lengths, weights, num_samples=701, seed=seed)
    orders = epochs(sampler, range(4))
    order = list(itertools.chain(*orders))
    assert len(sampler) == 701 == len(orders[3])
    assert worst_error(order, lengths, weights) < 1.7
    assert_whole_passes(order, lengths)
    counts = np.bincount(sources_of(order, lengths), minlength=len(lengths))
    assert sampler.counts() == list(counts / lengths)
    fresh = MixedSampler(lengths, weights, num_samples=701, seed=seed)
    assert epochs(fresh, [3, 1]) == [orders[3], orders[1]]


def test_many_sources_keep_their_shares():
    weights = np.random.default_rng(0).pareto(1, 300).tolist()
    order = list(MixedSampler([50] * 300, weights, num_samples=20_000))
    assert worst_error(order, [50] * 300, weights) < 1.7


@pytest.mark.parametrize("length", [3, 64, 65, 1000])
def test_each_pass_is_shuffled_anew_and_evenly(length):
    passes = np.reshape(list(MixedSampler([length], [1], num_samples=length * 300)), (300, -1))
    assert (np.sort(passes) == np.arange(length)).all()
    for place in 0, length - 1:
        assert np.bincount(passes[:, place] * 3 // length).min() > 70


@pytest.mark.parametrize("weights", [[1, 1], [1, 2], [1, 1, 1, 1], [7, 2, 1], [3, 1]])
@pytest.mark.parametrize("ranks", [2, 3, 4, 8])
def test_every_rank_gets_every_source(weights, ranks):
    lengths = [100] * len(weights)
    for rank in range(ranks):
        sampler = MixedSampler(lengths, weights, num_samples=8000, rank=rank, world_size=ranks)
        shares = np.bincount(sources_of(list(sampler), lengths)) / len(sampler)
        assert np.allclose(shares, np.divide(weights, sum(weights)), rtol=0.5)


@quick
@given(st.lists(st.tuples(st.integers(1, 5), st.integers(0, 14)), min_size=1, max_size=6))
def test_any_ranks_read_one_order_across_resumes_and_epochs(stages):
    def make(**ranks):
        return MixedSampler([7, 0, 30], [1, 0, 2], **ranks)

    state, epoch, seen = make().state_dict(), 0, []
    for ranks, steps in stages:
        samplers = [make(rank=rank, world_size=ranks) for rank in range(ranks)]
        for sampler in samplers:
            sampler.load_state_dict(through_json(state))
            sampler.set_epoch(epoch)
        shares = [list(itertools.islice(sampler, steps)) for sampler in samplers]
        seen += dealt(shares)
        state = samplers[0].state_dict()
        assert all(sampler.state_dict() == state for sampler in samplers)
        epoch += len(shares[0]) < steps
    assert seen == list(itertools.islice(make(num_samples=1000), len(seen)))


@pytest.mark.parametrize("steps", [0, 13, 50, 51])
def test_sources_go_on_under_other_weights(steps):
    lengths = [11, 40, 9]
    before = MixedSampler(lengths, [5, 1, 0], num_samples=50)
    first = epochs(before, [0])[0]
    before.set_epoch(1)
    first += itertools.islice(before, steps)
    after = MixedSampler(lengths, [1, 1, 3], num_samples=50)
    after.load_state_dict(before.state_dict())
    assert after.counts() == before.counts()
    rest = list(itertools.chain(*epochs(after, range(1 + (steps > 50), 6))))
    assert len(first + rest) == 300
    assert worst_error(rest, lengths, [1, 1, 3]) < 1.7
    assert_whole_passes(first + rest, lengths)


@pytest.mark.parametrize("sources", [3, 400])
@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize("reweighted", [False, True])
def test_a_loader_resumes_with_other_ranks_and_weights(sources, ranks, reweighted):
    lengths, weights = [13] * sources, list(range(1, sources + 1))

    def make_loader(**share):
        sampler = MixedSampler(lengths, weights, num_samples=95, **share)
        return loader_over(sampler, sum(lengths), batch_size=4, num_workers=1)

    def indices(shares):
        return dealt([[index for batch in share for index, _ in batch] for share in shares])

    first, state = run_ranks(make_loader, 2, {}, 0, steps=5)
    weights = weights[::-1] if reweighted else weights
    rest, state = run_ranks(make_loader, ranks, state, 0)
    later = indices(rest) + indices(run_ranks(make_loader, 2, state, 1)[0])
    assert len(indices(first) + indices(rest)) in (96, 97)
    assert_whole_passes(indices(first) + later, lengths)
    if reweighted:
        assert worst_error(later, lengths, weights) < 1.7
    else:
        whole = MixedSampler(lengths, weights, num_samples=40 + len(later))
        assert indices(first) + later == list(whole)


def test_ten_billion_samples_of_a_thousand_sources_take_little_memory():
    tracemalloc.start()
    sampler = MixedSampler([10**7] * 1000, range(1, 1001))
    sampler.set_epoch(3)
    sampler.load_state_dict(sampler.state_dict() | {"position": 10**10 - 5000})
    order = list(iter(sampler))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(order)) == 5000
    assert np.allclose(sampler.counts(), np.arange(1, 1001) * 4000 / 500_500, rtol=0, atol=2e-7)
    assert peak < 5 << 20


def test_the_state_of_equal_weights_does_not_grow_with_the_sources():
    assert len(pickle.dumps(MixedSampler(range(1, 5001), [1] * 5000).state_dict())) < 300


def test_forgetting_set_epoch_warns():
    sampler = MixedSampler([5, 5], [1, 2])
    first = list(sampler)
    with pytest.warns(DataWarning, match="MixedSampler.*set_epoch"):
        assert list(sampler) == first


@pytest.mark.parametrize(
    ("sources", "weights", "message"),
    [
        ([5, 5], [1, -1], "source 1 has the weight -1"),
        ([5, 5], [float("nan"), 1], "source 0 has the weight nan"),
        ([5, 5], [0, 0], "all weights are zero"),
        ([5, 5], [1], "1 weights for 2 sources"),
        ([5, []], [1, 1], "source 1 is empty"),
        ([5, -1], [1, 0], "source 1 has the negative length"),
        ([5, 2.5], [1, 1], "source 1 is 2.5"),
        ([5, 5], {0: 1, 1: 2}, "weights must be a list"),
        (5, [1], "sources must be"),
    ],
)
def test_bad_input(sources, weights, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MixedSampler(sources, weights)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (MixedSampler([6, 4], [1, 1]).state_dict(), "checksum of lengths was"),
        (MixedSampler([5, 5], [1, 1], seed=1).state_dict(), "seed was 1"),
        (MixedSampler([5, 5], [1, 1]).state_dict() | {"version": 2}, "version 2"),
        (MixedSampler([5, 5], [1, 1]).state_dict() | {"taken": [[0, 1]]}, "damaged"),
        (ShardedSampler(10).state_dict(), "not the state of a MixedSampler"),
    ],
)
def test_states_that_do_not_fit(state, message):
    with pytest.raises(ValueError, match=message):
        MixedSampler([5, 5], [1, 1]).load_state_dict(state)
