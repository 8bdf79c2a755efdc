import random

import numpy as np
import pytest
import torch

import shmloader
from tests.mistakes.common import told
from tests.support import Computed, assert_same

KINDS = {
    "numpy": (np.random.default_rng, lambda rng, count: rng.normal(size=count).sum()),
    "legacy": (np.random.RandomState, lambda rng, count: rng.normal(size=count).sum()),
    "python": (random.Random, lambda rng, count: sum(rng.gauss() for _ in range(count))),
    "torch": (
        lambda seed: torch.Generator().manual_seed(seed),
        lambda rng, count: torch.randn(count, generator=rng).sum().item(),
    ),
}


def reseed(rng, seed):
    if isinstance(rng, np.random.Generator):
        rng.bit_generator.state = np.random.PCG64(seed).state
    else:
        (rng.manual_seed if isinstance(rng, torch.Generator) else rng.seed)(seed)


class Jitter:
    """Samples draw different amounts, as those of a real augmentation do."""

    def __init__(self, kind, length=16, count=lambda index: 1 + index % 7, seed_of=None):
        make, self.draw = KINDS[kind]
        self.rng, self.length, self.count, self.seed_of = make(0), length, count, seed_of

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if self.seed_of:
            reseed(self.rng, self.seed_of(index))
        return self.draw(self.rng, self.count(index))


def load(dataset, **options):
    return shmloader.DataLoader(dataset, 2, **{"num_workers": 2, **options})


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_told_once_and_changes_no_batch(kind):
    (text,) = told(load(Jitter(kind)), epochs=2)
    assert "Workers 0 and 1 draw the same random numbers" in text
    assert "dataset.rng" in text
    with pytest.warns(shmloader.DataWarning):
        batches = list(load(Jitter(kind)))
    assert_same(batches, list(torch.utils.data.DataLoader(Jitter(kind), 2, num_workers=2)))


@pytest.mark.parametrize("options", [{"length": 4}, {"count": lambda _: 200_000, "length": 8}])
def test_one_batch_for_each_worker_and_very_many_draws(options):
    assert len(told(load(Jitter("numpy", **options)))) == 1


def test_as_an_error_it_loses_no_batch():
    batches, count = iter(load(Jitter("numpy"))), 0
    with pytest.raises(shmloader.DataWarning):
        while True:
            next(batches)
            count += 1
    assert count + len(list(batches)) == 8


@pytest.mark.parametrize("kind", KINDS)
def test_both_cures_work(kind):
    def seed(_):
        reseed(torch.utils.data.get_worker_info().dataset.rng, shmloader.worker_info().seed % 2**32)

    for cure in {"worker_init_fn": seed}, {"seeding": "sample"}:
        assert (
            len(set(torch.cat(list(load(Jitter(kind, count=lambda _: 1), **cure))).tolist())) == 16
        )


@pytest.mark.parametrize("kind", KINDS)
def test_a_generator_that_is_seeded_for_each_sample_is_no_mistake(kind):
    assert not told(load(Jitter(kind, seed_of=lambda index: index)))
    assert not told(load(Jitter(kind, count=lambda _: 3, seed_of=lambda _: 0)))


def test_nor_is_one_that_is_not_drawn_from_or_has_one_worker():
    assert not told(load(Jitter("numpy", count=lambda _: 0)))
    assert not told(load(Jitter("numpy"), num_workers=1), epochs=2)


@pytest.mark.parametrize("kind", KINDS)
def test_a_numpy_loader_seeds_held_generators_in_each_worker_and_epoch(kind):
    def epochs():
        loader = shmloader.Loader(Jitter(kind, count=lambda _: 1), 2, num_workers=2, seed=0)
        return np.concatenate([*loader, *loader]).tolist()

    first = epochs()
    assert len(set(first)) == 32 and first == epochs()


GLOBALS = {
    "numpy": (np.random.seed, np.random.rand),
    "python": (random.seed, random.random),
    "torch": (torch.manual_seed, lambda: torch.rand(()).item()),
}


def seeded_by_user(name, seed_of, kind=shmloader.DataLoader, shuffle=True):
    seed, draw = GLOBALS[name]
    options = {"num_workers": 2, "worker_init_fn": lambda worker: seed(seed_of(worker))}
    return kind(Computed(32, lambda _: draw()), 4, shuffle, **options)


@pytest.mark.parametrize("name", GLOBALS)
def test_a_fixed_seed_in_worker_init_fn(name):
    (text,) = told(seeded_by_user(name, lambda worker: 42))
    assert text.startswith("Workers 0 and 1 draw") and "worker_init_fn sets a fixed seed" in text
    (text,) = told(seeded_by_user(name, lambda worker: 42 + worker), epochs=2)
    assert "in each epoch, because worker_init_fn" in text


def test_a_fixed_seed_is_an_error_in_a_numpy_loader():
    with pytest.raises(RuntimeError, match="fixed seed"):
        list(seeded_by_user("numpy", lambda worker: 42, shmloader.Loader))


def test_correct_seeds_in_worker_init_fn():
    own_seed = lambda worker: torch.initial_seed() % 2**32  # noqa: E731
    assert not told(seeded_by_user("numpy", own_seed), 2)
    assert not told(seeded_by_user("numpy", own_seed), 2, lambda epoch: torch.manual_seed(0))
    assert not told(seeded_by_user("numpy", lambda worker: worker, shuffle=False), 2)
