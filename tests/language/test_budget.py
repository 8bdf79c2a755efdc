import collections
import itertools
import warnings

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from shmloader import BudgetSampler, DataWarning
from tests.language.common import dealt, loader_over, log_normal, run_ranks, through_json

LENGTHS = st.lists(st.integers(0, 12) | st.integers(0, 100), min_size=20, max_size=200)
quick = settings(max_examples=40, derandomize=True, deadline=None)


def world(lengths, budget, ranks):
    return [BudgetSampler(lengths, budget, rank=rank, world_size=ranks) for rank in range(ranks)]


def assert_an_epoch(batches, lengths, budget):
    lengths = np.asarray(lengths)
    assert sorted(itertools.chain(*batches)) == np.flatnonzero(lengths).tolist()
    costs = [len(batch) * int(lengths[batch].max()) for batch in batches]
    assert max(costs) <= budget
    assert 1 - lengths.sum() / sum(costs) < 0.1


@quick
@given(LENGTHS, st.integers(100, 600), st.lists(st.integers(1, 4), min_size=3), st.integers(0, 5))
def test_each_sample_comes_once_across_resumes(lengths, budget, sizes, steps):
    assume(len(set(lengths)) > 10)
    state, batches = None, []
    for ranks, count in zip(sizes, [steps, steps, None], strict=False):
        samplers = world(lengths, budget, ranks)
        for sampler in samplers if state else ():
            sampler.load_state_dict(through_json(state))
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            shares = [list(itertools.islice(sampler, count)) for sampler in samplers]
        assume(not caught)  # fewer samples were left than there are ranks
        batches += dealt(shares)
        state = samplers[0].state_dict()
        assert all(sampler.state_dict() == state for sampler in samplers)
        if count is None or len(shares[0]) < count:
            break
    assert_an_epoch(batches, lengths, budget)


@pytest.mark.parametrize("ranks", [1, 3, 7, 16])
def test_the_same_ranks_resume_at_any_step_with_the_same_batches(ranks):
    lengths = [100] * 33 + [5] * 19
    for rank, sampler in enumerate(world(lengths, 100, ranks)):
        batches, states = zip(*[(batch, sampler.state_dict()) for batch in sampler], strict=True)
        assert len(batches) == len(sampler)
        for done, state in enumerate(states, 1):
            resumed = BudgetSampler(lengths, 100, rank=rank, world_size=ranks)
            resumed.load_state_dict(state)
            assert tuple(resumed) == batches[done:]


@pytest.mark.parametrize(
    ("lengths", "budget"),
    [
        (log_normal(1000, 512), 4096),
        (log_normal(80_000, 2048).astype(np.uint16), 32768),
        (log_normal(3000, 500_000), 4_000_000),  # audio frames
        ([7] * 1000, 100),
    ],
)
def test_batches_are_full_and_differ_from_epoch_to_epoch(lengths, budget):
    samplers, epochs = world(lengths, budget, 3), []
    for epoch in range(2):
        for sampler in samplers:
            sampler.set_epoch(epoch)
        batches = dealt(map(list, samplers))
        assert_an_epoch(batches, lengths, budget)
        assert np.sum(lengths) / (len(batches) * budget) > 0.6
        epochs.append(set(map(frozenset, batches)))
    assert len(epochs[0] & epochs[1]) < 0.3 * len(batches)
    longest = [np.take(lengths, batch).max() for batch in batches]
    assert len(set(longest)) == 1 or abs(np.corrcoef(longest, range(len(longest)))[0, 1]) < 0.4


@pytest.mark.parametrize("options", [{}, {"seeding": "sample"}])
def test_a_loader_resumes_on_other_ranks(options):
    lengths = log_normal(200, 100)

    def make_loader(**share):
        return loader_over(BudgetSampler(lengths, 300, **share), 200, num_workers=1, **options)

    first, state = run_ranks(make_loader, 2, {}, 4, steps=5)
    second, state = run_ranks(make_loader, 3, state, 4, steps=1)
    batches = dealt(first) + dealt(second) + dealt(run_ranks(make_loader, 4, state, 4)[0])
    assert_an_epoch([[index for index, _ in batch] for batch in batches], lengths, 300)
    if options:
        draws = dict(itertools.chain(*batches))
        assert draws == dict(itertools.chain(*run_ranks(make_loader, 1, {}, 4)[0][0]))
        assert len(set(draws.values())) == 200


def test_other_workers_need_sample_seeding_and_the_error_says_so():
    loader, _ = loader_over(BudgetSampler([5] * 50, 20), 50)
    next(iter(loader))
    other, _ = loader_over(BudgetSampler([5] * 50, 20), 50, num_workers=1)
    with pytest.raises(ValueError, match='seeding="sample"'):
        other.load_state_dict(loader.state_dict())


def test_ranks_keep_in_step_when_too_few_samples_are_left():
    (alone,) = world([10] * 8, 10, 1)
    done = list(itertools.islice(alone, 7))
    samplers = world([10] * 8, 10, 4)
    for sampler in samplers:
        sampler.load_state_dict(alone.state_dict())
    with pytest.warns(DataWarning, match="repeats 3"):
        rest = dealt(map(list, samplers))
    assert sorted(collections.Counter(itertools.chain(*done, *rest)).values()) == [1] * 7 + [4]


@pytest.mark.parametrize(
    ("lengths", "budget", "message"),
    [
        ([5, 101, 7], 100, "document 1 has the length 101, and the budget is 100"),
        ([5, -1], 100, "document 1 has the negative length"),
        ([1.5], 100, "one integer for each"),
        ([5] * 10, 100, "1 batches within the budget, fewer than the 2 ranks"),
        ([], 100, "fewer than the 2 ranks"),
        ([100] * 3, 100, "too small to split"),
        ([5], 0, "budget must be positive"),
    ],
)
def test_bad_input(lengths, budget, message):
    with pytest.raises((ValueError, TypeError), match=message):
        BudgetSampler(lengths, budget, rank=0, world_size=2)


def test_a_state_for_other_lengths_does_not_fit():
    with pytest.raises(ValueError, match="checksum of lengths"):
        BudgetSampler([1, 2], 5).load_state_dict(BudgetSampler([2, 1], 5).state_dict())
