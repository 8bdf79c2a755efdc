import random

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from shmloader._random import rng


def test_the_fast_way_is_available_here():
    assert rng._python_is_readable()
    assert rng._numpy_variate_offset() is not None


@given(st.integers(0, 2**32 - 1), st.integers(0, 700), st.integers(0, 3))
def test_both_ways_give_one_snapshot_that_restores_the_stream(seed, uniform, normal):
    python, numpy = random.Random(seed), np.random.RandomState(seed)
    cases = [
        (rng.PythonGenerator, python, python.random, lambda: python.gauss(0, 1)),
        (rng.NumpyGenerator, numpy, numpy.rand, numpy.randn),
    ]
    for kind, source, draw_uniform, draw_normal in cases:
        fast, official = kind(source), kind(source, direct=False)
        for draw in [draw_uniform] * uniform + [draw_normal] * normal:
            draw()
        snapshot = fast.snapshot()
        assert snapshot == official.snapshot()
        expected = [draw_normal() for _ in range(3)]
        fast.restore(snapshot)
        assert [draw_normal() for _ in range(3)] == expected


def test_another_bit_generator():
    source = np.random.RandomState(np.random.PCG64(1))
    generator = rng.NumpyGenerator(source)
    snapshot, expected = generator.snapshot(), source.rand()
    generator.restore(snapshot)
    assert source.rand() == expected


def test_the_tracker_reports_only_what_moved():
    python, numpy = random.Random(0), np.random.RandomState(0)
    numpy.randn()
    generators = [rng.PythonGenerator(python), rng.NumpyGenerator(numpy)]
    tracker = rng.Tracker(generators)
    assert tracker.changes() is None
    numpy.randn()  # takes the cached variate, and no new bits
    assert tracker.changes() == (None, generators[1].snapshot())
    assert tracker.changes() is None
