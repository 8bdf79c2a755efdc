import itertools

import pytest
import torch
from torch.utils.data import BatchSampler, DistributedSampler

import shmloader
from tests.mistakes.common import told

DATA = range(128)


def load(sampler):
    return shmloader.DataLoader(DATA, 2, sampler=sampler)


@pytest.mark.parametrize(
    "make",
    [
        lambda: load(DistributedSampler(DATA, 2, 0)),
        lambda: load(shmloader.ShardedSampler(DATA, rank=0, world_size=2)),
        lambda: shmloader.DataLoader(
            DATA, batch_sampler=BatchSampler(DistributedSampler(DATA, 2, 0), 2, False)
        ),
    ],
)
def test_it_is_told_in_the_second_epoch(make):
    loader = make()
    assert not told(loader)
    (text,) = told(loader)
    assert "set_epoch" in text


def test_it_is_told_once_also_where_epochs_are_cut_short():
    loader = load(DistributedSampler(DATA, 2, 0))
    list(itertools.islice(loader, 20))
    assert len(told(loader, epochs=3)) == 1


def test_correct_uses():
    sampler = DistributedSampler(DATA, 2, 0)
    loader = load(sampler)
    next(iter(loader))
    assert not told(loader, 3, sampler.set_epoch)
    assert not told(loader, 3, lambda epoch: setattr(sampler, "seed", epoch + 1))
    assert not told(load(DistributedSampler(DATA, 2, 0, shuffle=False)), 3)
    with torch.no_grad():
        assert not told(loader, 3)


def test_resuming_the_same_epoch():
    loader = load(DistributedSampler(DATA, 2, 0))
    batches = iter(loader)
    next(batches)
    state = loader.state_dict()
    list(batches)
    loader.load_state_dict(state)
    assert not told(loader)
