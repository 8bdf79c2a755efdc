"""A dataset that draws from every kind of generator, and a training loop that can be resumed."""

import os
import random

import numpy as np
import pytest
import torch

import shmloader

# Set by `make test-seeding`, which runs more examples and the tests that `make test` leaves out.
AT_LENGTH = bool(os.environ.get("SHMLOADER_TEST_SEEDING"))
only_at_length = pytest.mark.skipif(not AT_LENGTH, reason="make test-seeding runs this")


class Draws:
    """A sample is its index, its draws and its process. Odd samples leave variates cached."""

    def __init__(self, length):
        self.length = length
        self.python, self.legacy = random.Random(), np.random.RandomState()
        self.numpy, self.torch = np.random.default_rng(), torch.Generator()

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return index, self.draw(index), os.getpid()

    def draw(self, index):
        for _ in range(2 - index % 2):
            values = [
                random.gauss(0, 1),
                np.random.randn(),
                torch.randn((), dtype=torch.float64).item(),
                self.python.gauss(0, 1),
                self.legacy.randn(),
                self.numpy.random(dtype=np.float32) + self.numpy.random(),
                torch.randn((), dtype=torch.float64, generator=self.torch).item(),
            ]
        return np.array(values)


def samples_of(batch):
    indices, draws, _ = batch
    return list(zip(indices.tolist(), draws.tolist(), strict=True))


def seeded_loader(dataset, batch_size, workers, *, numpy=False, **options):
    """The same seed each time, as a script that is started again has."""
    torch.manual_seed(0)
    options |= {"num_workers": workers, "seeding": "sample"}
    if workers == "auto":
        options["max_workers"] = 3
    if numpy:
        return shmloader.Loader(dataset, batch_size, seed=0, **options)
    return shmloader.DataLoader(dataset, batch_size, **options)


def train(loader, epochs, checkpoint=None, steps=None, after_step=None):
    """The samples of each epoch, and a checkpoint if it stopped after `steps` batches."""
    seen, step = [[] for _ in range(epochs)], 0
    if checkpoint:
        loader.load_state_dict(checkpoint["loader"])
    with loader:
        for epoch in range(checkpoint["epoch"] if checkpoint else 0, epochs):
            if isinstance(loader.sampler, shmloader.ShardedSampler):
                loader.sampler.set_epoch(epoch)
            for batch in loader:
                seen[epoch] += samples_of(batch)
                step += 1
                if after_step:
                    after_step(step, batch)
                if step == steps:
                    return seen, {"loader": loader.state_dict(), "epoch": epoch}
    return seen, None


def in_global_order(ranks):
    """What `train` gave each rank, as the samples of each epoch."""
    return [
        [sample for turn in zip(*shares, strict=True) for sample in turn]
        for shares in zip(*ranks, strict=True)
    ]
