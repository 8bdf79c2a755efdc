"""The fast index iterator gives torch's indices, and moves each generator when torch does."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils import data

from shmloader.torch._fast_indices import fast_index_iterator


@st.composite
def samplers(draw):
    rows = range(draw(st.integers(1, 70)))
    generator = draw(st.sampled_from([None, torch.Generator(), torch.default_generator]))
    flags = draw(st.tuples(st.booleans(), st.booleans()))
    count, ranks = draw(st.none() | st.integers(1, 150)), draw(st.integers(1, 5))
    choices = [
        data.SequentialSampler(rows),
        data.RandomSampler(rows, flags[0], count, generator),
        data.RandomSampler(rows, generator=generator),
        data.WeightedRandomSampler([1 + row for row in rows], count or 1, generator=generator),
        data.DistributedSampler(rows, ranks, (count or 0) % ranks, flags[0], 3, flags[1]),
    ]
    return draw(st.sampled_from(choices))


def trace(start, batcher):
    """Each batch, and the generators' states before and after every step."""
    generators = [torch.default_generator, getattr(batcher.sampler, "generator", None)]
    generators = [generator.manual_seed(5) for generator in generators if generator]
    batches, steps, batch = start(batcher), [], []
    while batch is not None:
        steps.append((list(batch), [bytes(each.get_state().numpy()) for each in generators]))
        batch = next(batches, None)
    return steps, [bytes(each.get_state().numpy()) for each in generators]


@settings(max_examples=300)
@given(samplers(), st.integers(1, 40), st.booleans())
def test_it_equals_torch_at_every_step(sampler, size, drop_last):
    batcher = data.BatchSampler(sampler, size, drop_last)
    assert trace(fast_index_iterator, batcher) == trace(iter, batcher)


@pytest.mark.parametrize(
    "sampler", [data.SequentialSampler(range(70_000)), data.RandomSampler(range(70_000), True)]
)
def test_batches_span_its_chunks(sampler):
    batcher = data.BatchSampler(sampler, 30_001, False)
    assert trace(fast_index_iterator, batcher) == trace(iter, batcher)
    assert next(fast_index_iterator(batcher)).dtype == np.int64


def test_a_dataset_that_has_grown_is_refused_as_torch_refuses_it():
    sampler = data.DistributedSampler(rows := [0] * 4, 2, 0)
    rows += [0] * 5
    with pytest.raises(AssertionError):
        next(fast_index_iterator(data.BatchSampler(sampler, 2, False)))


def test_other_samplers_are_left_alone(monkeypatch):
    stock = data.RandomSampler(range(4))
    subclass = type("RandomSampler", (data.RandomSampler,), {})(range(4))
    for sampler in stock, [[0]], data.BatchSampler(subclass, 2, False):
        assert fast_index_iterator(sampler) is None
    monkeypatch.setattr(data.RandomSampler, "__iter__", lambda self: iter([0]))
    assert fast_index_iterator(data.BatchSampler(stock, 2, False)) is None
