"""The protocol around states: when they apply, what they cost, and those that do not fit."""

import itertools
import random
from pathlib import Path

import pytest
import torch
from torch.utils import data
from torch.utils.data.datapipes.iter import IterableWrapper

import shmloader
from tests.support import (
    Augmented,
    Computed,
    StatefulStream,
    Streamed,
    assert_same,
    seed_everything,
    workers_of,
)


def shuffled(length=20, **options):
    options = {"batch_size": 2, "num_workers": 2, "shuffle": True, **options}
    return shmloader.DataLoader(Augmented(length, 2), **options)


def state_after(loader, count):
    taken = list(itertools.islice(loader, count))
    return loader.state_dict(), taken


def test_a_stored_version_1_state_resumes():
    stored = torch.load(Path(__file__).with_name("state-v1.pt"), weights_only=True)
    loader = shuffled(persistent_workers=True)
    loader.load_state_dict(stored["state"])
    got = [*loader, *loader]
    assert len(got) == len(stored["rest"]) == 17
    # Normal variates may differ in their last bit between processors.
    torch.testing.assert_close(got, stored["rest"], rtol=0, atol=1e-5)


KINDS_OF_VERSION_2 = {
    "worker seeding": lambda: shuffled(persistent_workers=True),
    "sample seeding": lambda: shuffled(
        shuffle=False, sampler=shmloader.ShardedSampler(20, shuffle=False), seeding="sample"
    ),
    "iterable": lambda: shmloader.DataLoader(StatefulStream(5), num_workers=1, snapshot_every=4),
}


@pytest.mark.parametrize("kind", KINDS_OF_VERSION_2)
def test_a_stored_version_2_state_resumes(kind):
    stored = torch.load(Path(__file__).with_name("state-v2.pt"), weights_only=True)[kind]
    loader = KINDS_OF_VERSION_2[kind]()
    loader.load_state_dict(stored["state"])
    torch.testing.assert_close([*loader, *loader], stored["rest"], rtol=0, atol=1e-5)


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_version_1_state_that_lacks_the_generator_which_its_dataset_holds(workers):
    stored = torch.load(Path(__file__).with_name("state-v1-datapipe.pt"), weights_only=True)
    pipe = IterableWrapper(range(20)).shuffle().sharding_filter()
    loader = shmloader.DataLoader(pipe, 2, shuffle=True, num_workers=workers)
    loader.load_state_dict(stored[workers]["state"])
    assert_same(list(loader), stored[workers]["rest"])


def test_delivered_samples_are_not_loaded_again():
    loaded = []
    dataset = Computed(10, lambda index: loaded.append(index) or index)
    state, _ = state_after(shmloader.DataLoader(dataset, 2), 3)
    loader = shmloader.DataLoader(dataset, 2)
    loader.load_state_dict(state)
    list(loader)
    assert loaded == list(range(10))


def test_states_start_no_workers_and_are_fresh_copies():
    before = len(workers_of())
    loader = shuffled()
    loader.state_dict()["setup"].clear()
    loader.load_state_dict(loader.state_dict() | {"added_by_a_trainer": True})
    assert len(workers_of()) <= before
    assert len(list(loader)) == 10


def test_a_loaded_state_waits_for_iter_and_applies_once():
    state, _ = state_after(shuffled(), 3)
    loader = shuffled()
    loader.load_state_dict(state)
    assert loader.state_dict() == state
    assert [len(list(loader)) for _ in range(2)] == [7, 10]


def test_an_empty_state_resets():
    loader = shuffled()
    loader.load_state_dict(state_after(loader, 3)[0])
    loader.load_state_dict({})
    assert len(list(loader)) == 10


def test_running_persistent_workers_can_be_rewound():
    loader = shuffled(persistent_workers=True)
    batches = iter(loader)
    next(batches)
    state, rest = loader.state_dict(), list(batches)
    loader.load_state_dict(state)
    assert_same(list(loader), rest)


def test_replaying_an_iterable_warns():
    state, _ = state_after(shmloader.DataLoader(Streamed(5)), 2)
    loader = shmloader.DataLoader(Streamed(5))
    loader.load_state_dict(state)
    with pytest.warns(RuntimeWarning, match="replays 2 batches"):
        assert [int(index) for index, _ in loader] == [2, 3, 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length": 21}, "dataset length was 20 and is now 21"),
        ({"batch_size": 4}, "batch_size was 2 and is now 4"),
        ({"num_workers": 1}, "num_workers was 2 and is now 1"),
        ({"shuffle": False}, "another order"),
        ({"generator": torch.Generator()}, "own generators"),
    ],
)
def test_a_state_of_another_loader(change, message):
    state, _ = state_after(shuffled(), 3)
    loader = shuffled(**change)
    with pytest.raises(ValueError, match=message):
        loader.load_state_dict(state)
        iter(loader)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"format": "shmloader", "version": 4}, "version 4.*upgrade"),
        ({"format": "shmloader", "version": 1}, "incomplete"),
        ({"_snapshot": {}, "_steps_since_snapshot": 0}, "torchdata's"),
        ({"model": 1}, "not shmloader's"),
    ],
)
def test_a_state_that_cannot_be_read(state, message):
    with pytest.raises(ValueError, match=message):
        shuffled().load_state_dict(state)


def test_a_sampler_with_secret_randomness_is_refused():
    class Secret(data.Sampler):
        def __iter__(self):
            return iter(random.SystemRandom().sample(range(10**6), 20))

    loader = shuffled(10**6, shuffle=False, sampler=Secret())
    loader.load_state_dict(state_after(loader, 3)[0])
    with pytest.raises(ValueError, match="another order"):
        iter(loader)


def test_another_ranks_state_gives_its_position_and_not_its_random_streams(monkeypatch):
    def loader_of(rank):
        monkeypatch.setenv("RANK", str(rank))
        seed_everything(rank)
        sampler = data.DistributedSampler(range(20), 2, rank)
        return shuffled(shuffle=False, sampler=sampler)

    monkeypatch.setenv("WORLD_SIZE", "2")
    whole = [list(loader_of(rank)) for rank in range(2)]
    state, _ = state_after(loader_of(0), 2)
    loader = loader_of(1)
    loader.load_state_dict(state)
    resumed = list(loader)
    assert_same([rows for rows, _ in resumed], [rows for rows, _ in whole[1][2:]])
    noise = [torch.cat([noise for _, noise in run]) for run in (resumed, whole[0])]
    assert not torch.isin(*noise).any()


def test_a_plain_sampler_cannot_change_its_world_size(monkeypatch):
    state, _ = state_after(shuffled(), 3)
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(ValueError, match="world size was 1 and is now 2"):
        shuffled().load_state_dict(state)
