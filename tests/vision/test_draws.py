"""Draws that are read from the memory of torch's generator."""

import random
import threading

import pytest
import torch

from shmloader._adapters.torchvision import draws
from shmloader._adapters.torchvision.draws import DRAWS
from shmloader.torch._generator import direct_draws

BOUNDS = 1, 2, 9, 641, 2**24 - 1, 2**24, 2**24 + 1, 2**28, 2**32, 2**40


@pytest.fixture
def direct(monkeypatch):
    """What each direct draw gave. The test runner's own threads draw nothing."""
    results, others = [], threading.active_count() - 1

    def noting(bounds):
        results.append(direct_draws()(bounds))
        return results[-1]

    monkeypatch.setattr(threading, "active_count", lambda: len(threading.enumerate()) - others)
    monkeypatch.setattr(draws, "direct_draws", lambda: noting)
    return results


@pytest.mark.parametrize("seed", range(3))
def test_they_equal_torchs_between_its_own_and_across_new_words(seed, direct):
    choices = random.Random(seed)
    rows = [tuple(choices.choices(BOUNDS, k=choices.randrange(1, 4))) for _ in range(900)]
    torch.manual_seed(seed)
    ours = [(DRAWS.below_each(row), DRAWS.fraction(), torch.randn(1).item()) for row in rows]
    state = torch.get_rng_state()
    torch.manual_seed(seed)
    for row, (numbers, fraction, normal) in zip(rows, ours, strict=True):
        assert numbers == tuple(torch.randint(bound, ()).item() for bound in row)
        assert (fraction, normal) == (torch.rand(1).item(), torch.randn(1).item())
    assert torch.get_rng_state().equal(state)
    assert sum(each is not None for each in direct) > len(rows)


@pytest.mark.parametrize("bound", [0, -3, 2**70])
def test_a_bad_bound_fails_as_in_torch(bound, direct):
    torch.rand(1)
    with pytest.raises((RuntimeError, ValueError, TypeError)):
        DRAWS.below(bound)
    assert direct == [None]


def test_torch_draws_while_another_thread_lives(direct):
    done = threading.Event()
    (thread := threading.Thread(target=done.wait)).start()
    try:
        DRAWS.below(9)
    finally:
        done.set(), thread.join()
    assert not direct


def test_torch_draws_under_a_mode(direct):
    before = torch.get_rng_state()
    with draws.private_generator(0):
        DRAWS.below(9), DRAWS.fraction()
    assert not direct and torch.get_rng_state().equal(before)
