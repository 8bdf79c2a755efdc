"""With sample seeding, nothing about how a job is run changes a sample."""

import contextlib
import copy
import os
import signal
from typing import NamedTuple

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shmloader
from shmloader._random.rng import snapshot_all
from shmloader.torch._framework import TorchFramework
from tests.seeding.common import (
    AT_LENGTH,
    Draws,
    in_global_order,
    samples_of,
    seeded_loader,
    train,
)
from tests.support import draws, seed_everything

pytestmark = pytest.mark.filterwarnings("ignore:.*SIGKILL")
EPOCHS = 2
examples = settings(max_examples=150 if AT_LENGTH else 8)
worker_counts = st.sampled_from([0, 1, 2, 3, "auto"])


class Run(NamedTuple):
    """One start of a job."""

    workers: int | str
    batch_size: int
    world_size: int
    steps: int | None  # until it stops
    kill_at: int | None  # the step at which a worker is killed
    resize_to: int | None  # the number of workers from the second epoch on


runs = st.builds(
    Run,
    worker_counts,
    st.integers(1, 7),
    st.integers(1, 3),
    st.integers(1, 8),
    st.none() | st.integers(1, 4),
    st.none() | st.integers(1, 3),
)


def start(run, length, checkpoint, **options):
    loader = seeded_loader(Draws(length), run.batch_size, run.workers, **options)

    def disturb(step, batch):
        if step == run.kill_at and (maker := int(batch[2][0])) != os.getpid():
            with contextlib.suppress(ProcessLookupError):  # "auto" may have retired it
                os.kill(maker, signal.SIGKILL)
        if run.resize_to and run.workers != "auto":
            loader.num_workers = run.resize_to

    return train(loader, EPOCHS, copy.deepcopy(checkpoint), run.steps, disturb)


def to_the_end(plan):
    return [*plan[:-1], plan[-1]._replace(steps=None)]


@examples
@given(st.integers(1, 40), st.lists(runs, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_ranks_and_restarts_change_no_sample(length, plan, numpy, persistent):
    def rank_of(run, rank, checkpoint):
        sampler = shmloader.ShardedSampler(length, rank=rank, world_size=run.world_size)
        keep = persistent and run.workers != 0
        return start(run, length, checkpoint, sampler=sampler, numpy=numpy, persistent_workers=keep)

    expected, _ = rank_of(Run(0, 1, 1, None, None, None), 0, None)
    found, checkpoint = [[] for _ in range(EPOCHS)], None
    for run in to_the_end(plan):
        ranks = [rank_of(run, rank, checkpoint) for rank in range(run.world_size)]
        for epoch, samples in enumerate(in_global_order([seen for seen, _ in ranks])):
            found[epoch] += samples
        if (checkpoint := ranks[0][1]) is None:
            break
    for epoch in range(EPOCHS):
        assert found[epoch][:length] == expected[epoch]
        assert len(found[epoch]) - length < max(run.world_size for run in plan)
    values = [value for epoch in found for _, drawn in epoch for value in drawn]
    assert len(set(values)) == len(values)  # padding too has draws of its own


@examples
@given(st.integers(1, 40), st.lists(runs, min_size=1, max_size=3), st.booleans(), st.booleans())
def test_a_shuffled_loader_resumes_at_any_number_of_workers(length, plan, numpy, persistent):
    expected, _ = start(Run(0, 1, 1, None, None, None), length, None, shuffle=True, numpy=numpy)
    found, checkpoint = [[] for _ in range(EPOCHS)], None
    for run in to_the_end(plan):
        run = run._replace(batch_size=plan[0].batch_size)
        options = {"numpy": numpy, "persistent_workers": persistent and run.workers != 0}
        seen, checkpoint = start(run, length, checkpoint, shuffle=True, **options)
        found = [before + new for before, new in zip(found, seen, strict=True)]
        if checkpoint is None:
            break
    assert found == expected


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("batch_size", [3, 4])
@pytest.mark.parametrize("world_size", [1, 2])
def test_an_epoch_of_one_batch_resumes_at_another_size(workers, batch_size, world_size):
    def run(batch_size, world_size, steps, checkpoint):
        sampler = shmloader.ShardedSampler(3, rank=0, world_size=world_size)
        plan = Run(workers, batch_size, world_size, steps, None, None)
        return start(plan, 3, checkpoint, sampler=sampler)

    first, checkpoint = run(batch_size, 1, 1, None)
    rest, _ = run(1, world_size, None, checkpoint)
    assert len(first[0]) == 3
    assert rest == [[], run(1, world_size, None, None)[0][1]]


def test_a_repeated_index_gets_new_draws():
    (batch,) = seeded_loader(Draws(1), 6, 0, sampler=[0] * 6)
    assert len(np.unique(batch[1])) == batch[1].numel()


def test_the_trainer_draws_as_if_the_samples_had_not():
    def trainer_draws(dataset):
        seed_everything(1)
        return [draws() for _ in seeded_loader(dataset, 2, 0, shuffle=True)], draws()

    dataset = Draws(6)
    framework = TorchFramework()
    held = [framework.as_generator(each, "held") for each in (dataset.python, dataset.numpy)]
    before = snapshot_all(held)
    assert trainer_draws(dataset) == trainer_draws(range(6))
    assert snapshot_all(held) == before


def collate_with_noise(samples):
    return samples_of(torch.utils.data.default_collate(samples)), draws()


def test_a_collate_fn_draws_the_same_at_any_number_of_workers():
    epochs = [
        list(seeded_loader(Draws(20), 8, workers, collate_fn=collate_with_noise))
        for workers in (0, 1, 3)
    ]
    assert epochs[0] == epochs[1] == epochs[2]
    values = [x for samples, noise in epochs[0] for x in [*noise, *samples[0][1]]]
    assert len(set(values)) == len(values)


def test_spawned_workers_give_the_same_samples():
    spawned = seeded_loader(Draws(9), 4, 1, multiprocessing_context="spawn")
    assert train(spawned, 1) == train(seeded_loader(Draws(9), 4, 0), 1)
