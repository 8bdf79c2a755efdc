"""What a dataset holds: its own state, taken at intervals or before any batch, and generators."""

import itertools
import random
import time

import numpy as np
import pytest
import torch
from torch.utils import data

import shmloader
from tests.resume.test_exact import stored
from tests.support import DieOnce, StatefulStream, assert_same, seed_everything

pytestmark = pytest.mark.filterwarnings("ignore:shmloader worker", "ignore::shmloader.DataWarning")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("opened", [False, True])
def test_a_state_from_before_the_first_batch_holds_the_datasets(workers, opened):
    loader, other = (shmloader.DataLoader(StatefulStream(6), num_workers=workers) for _ in "ab")
    loader.dataset.position = 4
    if opened:
        iter(loader)
    other.load_state_dict(stored(loader.state_dict()))
    assert [int(index) for index, *_ in other] == [4, 5]


def test_so_does_one_from_after_the_user_has_moved_the_dataset():
    loader, other = (shmloader.DataLoader(StatefulStream(6)) for _ in "ab")
    list(loader)
    loader.dataset.position = 4
    other.load_state_dict(stored(loader.state_dict()))
    assert [int(index) for index, *_ in other] == [4, 5]


class Counted(StatefulStream):
    asked = 0

    def state_dict(self):
        self.asked += 1
        return super().state_dict()


def test_snapshot_every_says_how_often_the_state_is_taken():
    loader = shmloader.DataLoader(Counted(400), 10, snapshot_every=10)
    list(loader)
    assert loader.dataset.asked == 6  # before the pass, at four of its batches, and at its end


def test_by_default_a_costly_state_is_taken_seldom():
    class Costly(Counted):
        def state_dict(self):
            time.sleep(0.1)
            return super().state_dict()

    loader = shmloader.DataLoader(Costly(400), 10)
    list(loader)
    assert loader.dataset.asked == 3  # before the pass, after its first batch, and at its end


def test_and_never_where_nothing_can_use_it():
    dataset = Counted(100)
    shmloader.enable()
    try:
        loader = data.DataLoader(dataset, 2)
        assert (len(list(loader)), loader.stats()["batches"], dataset.asked) == (50, 50, 0)
    finally:
        shmloader.disable()


@pytest.mark.filterwarnings("error:shmloader replays")
@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("stop", [1, 4, 9, 12])
def test_a_resume_between_two_snapshots_is_exact(workers, stop):
    def make():
        return shmloader.DataLoader(StatefulStream(13), num_workers=workers, snapshot_every=4)

    loader, other = make(), make()
    batches = iter(loader)
    list(itertools.islice(batches, stop))
    other.load_state_dict(stored(loader.state_dict()))
    assert_same([*batches, *loader], [*other, *other])


def test_so_is_a_restart(tmp_path):
    def epoch(hook):
        seed_everything(0)
        return list(shmloader.DataLoader(StatefulStream(13, hook), num_workers=1, snapshot_every=5))

    assert_same(epoch(DieOnce(tmp_path, 3, 8, 11)), epoch(None))


class Transform:
    def __init__(self):
        self.python, self.legacy = random.Random(), np.random.RandomState()
        self.more = {"numpy": np.random.default_rng(), "torch": torch.Generator()}
        self.more["torch"].seed()

    def __call__(self):
        normal = torch.randn((), generator=self.more["torch"]).item()
        return [self.python.gauss(0, 1), self.legacy.randn(), self.more["numpy"].normal(), normal]


class Holds(data.Dataset):
    def __init__(self, hook=None):
        self.transform, self.hook = Transform(), hook

    def __len__(self):
        return 12

    def __getitem__(self, index):
        if self.hook:
            self.hook(index)
        return torch.tensor(self.transform())


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
@pytest.mark.parametrize("stop", [0, 1, 7])
def test_a_datasets_own_generators_are_resumed(workers, persistent, stop):
    loader, other = (
        shmloader.DataLoader(Holds(), num_workers=workers, persistent_workers=persistent)
        for _ in "ab"
    )
    batches = iter(loader)
    list(itertools.islice(batches, stop))
    other.load_state_dict(stored(loader.state_dict()))
    assert_same([*batches, *loader], [*other, *other])


def test_and_go_on_after_a_restart(tmp_path):
    dataset = Holds()
    expected = list(shmloader.DataLoader(dataset, num_workers=2))
    dataset.hook = DieOnce(tmp_path, 5, 8)
    assert_same(list(shmloader.DataLoader(dataset, num_workers=2)), expected)
