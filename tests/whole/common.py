"""Runs one dataset through torch's loader and ours, and compares."""

import re
from collections import Counter

import torch

import shmloader
from shmloader._fetch.produce import WHOLE_BATCHES
from tests.support import assert_same, seed_everything


def epoch(loader):
    """Its batches, and the state in which it leaves torch's generator."""
    seed_everything(0)
    return list(loader), torch.get_rng_state()


def counts(loader, step=WHOLE_BATCHES):
    """With no file and line before the reasons."""
    found = loader.stats()["fast_paths"].get(step, {"ran": 0, "declined": {}})
    causes = Counter()
    for reason, count in found["declined"].items():
        causes[re.sub(r"^.*, line \d+: ", "", reason)] += count
    return {"ran": found["ran"], "declined": dict(causes)}


def compare(dataset, *arguments, native=True, step=WHOLE_BATCHES, **options):
    """Assert that both loaders give the same epoch, and return the counts of a fast path."""
    expected = epoch(torch.utils.data.DataLoader(dataset, *arguments, **options))
    with shmloader.DataLoader(dataset, *arguments, native=native, **options) as loader:
        assert_same(epoch(loader), expected)
        return counts(loader, step)


def ran(batches):
    return {"ran": batches, "declined": {}}


def declined(reason, batches):
    return {"ran": 0, "declined": {reason: batches}}
