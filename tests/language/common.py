"""Corpora whose tokens say where they belong, and jobs of several ranks in one process."""

import itertools
import json

import numpy as np

import shmloader

BASE = 100_000  # token t of document d is d * BASE + t + 1, so that no token is the padding


def corpus(lengths):
    return [np.arange(length) + number * BASE + 1 for number, length in enumerate(lengths)]


def log_normal(count, longest, seed=0):
    lengths = np.random.default_rng(seed).lognormal(np.log(longest / 6), 1, count)
    return lengths.clip(1, longest).astype(np.int64)


def stacked(rows):
    rows = list(rows)
    return {name: np.stack([row[name] for row in rows]).tolist() for name in rows[0]}


def dealt(shares):
    """The order of all ranks, from their equally long shares."""
    return [each for step in zip(*shares, strict=True) for each in step]


def through_json(state):
    return json.loads(json.dumps(state))


def run_ranks(make_loader, ranks, state, epoch, steps=None):
    """Each rank's batches, and rank 0's state after them. All ranks start from one state."""
    shares = []
    for rank in reversed(range(ranks)):
        loader, sampler = make_loader(rank=rank, world_size=ranks)
        with loader:
            loader.load_state_dict(state)
            sampler.set_epoch(epoch)
            shares.insert(0, [batch.tolist() for batch in itertools.islice(loader, steps)])
            reached = loader.state_dict()
    return shares, reached


class Drawing:
    """Sample i is i and a random number."""

    def __init__(self, length):
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return np.array([index, np.random.randint(1 << 40)])


def loader_over(sampler, length, **options):
    key = "batch_sampler" if isinstance(sampler, shmloader.BudgetSampler) else "sampler"
    return shmloader.Loader(Drawing(length), **{key: sampler}, **options), sampler
