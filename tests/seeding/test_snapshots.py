import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shmloader._random import rng
from shmloader.torch._framework import TorchFramework
from tests.seeding.kinds import KINDS, cached, uniform, wrap


def test_the_usual_generators_are_read_directly_here():
    held = [wrap(KINDS[name](0)) for name in ("PCG64", "PCG64DXSM", "MT19937")]
    assert all(generator.memory for generator in [*TorchFramework().generators(), *held])


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=15)
@given(st.integers(0, 2**32 - 1), st.integers(0, 700), st.integers(0, 3))
def test_both_ways_give_one_snapshot_that_restores_the_stream(kind, seed, plain, normal):
    source, other = KINDS[kind](seed), KINDS[kind](0)
    fast, official = wrap(source), wrap(source, direct=False)
    fast.snapshot()
    uniform(source, plain)
    for _ in range(normal):
        cached(source)
    assert fast.snapshot() == official.snapshot()
    wrap(other).restore(fast.snapshot())
    assert cached(other) + uniform(other, 700) == cached(source) + uniform(source, 700)


@pytest.mark.parametrize("kind", KINDS)
def test_the_tracker_reports_only_what_moved(kind):
    source = KINDS[kind](0)
    generators = [wrap(random.Random(0)), wrap(source)]
    tracker = rng.Tracker(generators)
    for _ in range(2):  # the second takes a cached value, and no new bits
        assert tracker.changes() is None
        cached(source)
        assert tracker.changes() == (None, generators[1].snapshot())


def test_bits_that_are_swapped_later_are_followed():
    generator = rng.NumpyGenerator()
    tracker, original = rng.Tracker([generator]), np.random.get_bit_generator()
    np.random.set_bit_generator(np.random.PCG64(1))
    try:
        (snapshot,), expected = tracker.changes(), np.random.rand()
        generator.restore(snapshot)
        assert np.random.rand() == expected
    finally:
        np.random.set_bit_generator(original)
