"""The streams of sample seeding. Users rely on them, so the pinned values never change."""

import itertools
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from shmloader import _core
from shmloader._fetch.framework import Framework
from shmloader._random.generator import memory_agrees
from shmloader._random.seeder import SampleSeeder
from shmloader.torch._framework import TorchFramework
from tests.seeding.kinds import KINDS, cached, uniform, wrap

MASK = 2**64 - 1
numbers = st.integers(0, MASK)
PINNED = {
    "Random": 627211169165,
    "RandomState": 427261847456,
    "RandomState(PCG64)": 910300208376,
    "PCG64": 574599576753,
    "PCG64DXSM": 266629963717,
    "MT19937": 925491302633,
    "SFC64": 799114350412,
    "Philox": 1060837156619,
    "torch": 84574460923,
    "random": 8625758897,
    "np.random": 1050909683348,
    "default": 772137877810,
    "initial_seed": 66516652185299306,
    "collate": 895106656461,
}


def key_of(*numbers):
    key = 0
    for number in numbers:
        key = (key + (number + 1) * 0x9E3779B97F4A7C15) & MASK
        key = ((key ^ key >> 30) * 0xBF58476D1CE4E5B9) & MASK
        key = ((key ^ key >> 27) * 0x94D049BB133111EB) & MASK
        key ^= key >> 31
    return key


def words_of(key, count):
    for _ in range(count // 2):
        key = (key + 0xA0761D6478BD642F) & MASK
        product = key * (key ^ 0xE7037ED1A0B428DB)
        yield from reversed(divmod((product >> 64 ^ product) & MASK, 2**32))


@given(numbers, numbers, st.booleans())
def test_a_state_is_wyrand_under_a_splitmix_key(epoch_seed, position, collate):
    source = random.Random()
    seeder = SampleSeeder([wrap(source)])
    (seeder.seed_collate if collate else seeder.seed)(epoch_seed, position)
    words = words_of(key_of(collate, epoch_seed, position, 256), 624)
    assert source.getstate() == (3, (*words, 1), None)


def first_draws():
    sources = {name: make(0) for name, make in KINDS.items()}
    seeder = SampleSeeder([*TorchFramework().generators(), *map(wrap, sources.values())])
    seeder.seed(2024, 7)
    sources |= {"random": random, "np.random": np.random, "default": torch.default_generator}
    draws = {name: int(uniform(source, 400)[-1] * 2**40) for name, source in sources.items()}
    seed = torch.initial_seed()
    seeder.seed_collate(2024, 7)
    return {**draws, "initial_seed": seed, "collate": random.getrandbits(40)}


def test_the_streams_are_those_of_every_release():
    assert first_draws() == PINNED


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=10)
@given(numbers, numbers, st.integers(0, 700))
def test_either_way_gives_one_stream_whatever_was_drawn_before(kind, epoch_seed, position, before):
    used, fresh = KINDS[kind](1), KINDS[kind](2)
    uniform(used, before), cached(used)
    SampleSeeder([wrap(used)]).seed(epoch_seed, position)
    SampleSeeder([wrap(fresh, direct=False)]).seed(epoch_seed, position)
    assert wrap(used).snapshot() == wrap(fresh).snapshot()
    assert cached(used) + uniform(used, 700) == cached(fresh) + uniform(fresh, 700)


@pytest.mark.parametrize("direct", [True, False])
def test_restoring_returns_to_the_saved_moment(direct):
    sources = [make(0) for make in KINDS.values()]
    seeder = SampleSeeder([wrap(source, direct=direct) for source in sources])
    for _ in range(2):  # with empty caches, and then with full ones
        saved = seeder.save()
        expected = [cached(source) + uniform(source, 3) for source in sources]
        seeder.seed(1, 2)
        seeder.restore(saved)
        assert [cached(source) + uniform(source, 3) for source in sources] == expected
    with pytest.raises(ValueError, match="not what save"):
        SampleSeeder([]).restore(saved)


def test_neighbouring_positions_epochs_and_generators_are_independent():
    sources = [make(0) for make in KINDS.values()]
    seeder, rows = SampleSeeder([wrap(source) for source in sources]), []
    for position in range(1500):
        rows.append([])
        for seed in [(seeder.seed, 0), (seeder.seed, 1), (seeder.seed_collate, 0)]:
            seed[0](seed[1], position)
            rows[-1] += itertools.chain(*(uniform(source, 2) for source in sources))
    draws = np.array(rows)
    assert len(np.unique(draws)) == draws.size
    error = len(rows) ** -0.5
    assert np.abs(draws.mean(0) - 0.5).max() < 4.5 * error / 12**0.5
    correlations = np.corrcoef(np.hstack([draws[:-1], draws[1:]]), rowvar=False)
    assert np.abs(np.triu(correlations, 1)).max() < 5 * error


def test_streams_do_not_depend_on_whether_torch_is_there():
    source, draws = np.random.default_rng(), []
    for framework in Framework(), TorchFramework():
        SampleSeeder([*framework.generators(), wrap(source)]).seed(3, 4)
        draws.append((random.random(), np.random.rand(), source.random()))
    assert draws[0] == draws[1]


def test_rows_are_seeded_by_their_positions():
    class Draws:
        def __getitem__(self, index):
            return random.random()

    seeder = SampleSeeder(Framework().generators())
    expected = [seeder.seed(5, position) or random.random() for position in (10, 13, 16)]
    rows = seeder.for_rows(5, 10, 3)
    assert _core.fetch_samples(Draws(), [0, 0, 0], bytearray(32), rows) == expected


def test_the_trial_rejects_memory_that_misses_a_cache_or_lies_elsewhere():
    source = np.random.RandomState(0)
    right, trial = wrap(source).memory, wrap(source, direct=False)
    (words, size), *_ = right.random
    assert memory_agrees(trial, right, source.randn)
    for wrong in (
        right._replace(spans=right.spans[:1]),
        right._replace(fixed=right.fixed[:1]),
        right._replace(random=((words + 4, size),)),
    ):
        assert not memory_agrees(trial, wrong, source.randn)
