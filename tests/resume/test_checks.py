"""A resume of a stream is checked: by its state, then by a replay, and else it is an error."""

import itertools
import random
from pathlib import Path

import pytest
import torch

import shmloader
from tests.model import awkward_streams as awkward
from tests.resume.test_exact import stored
from tests.support import DieOnce, seed_everything


def flat(batches):
    return [item for batch in batches for item in batch.tolist()]


def stopped(make, batches=60, **options):
    """What a loader has delivered and its state, with a new loader to load that into."""
    first, second = (shmloader.Loader(make(), 5, snapshot_every=1, **options) for _ in "ab")
    return flat(itertools.islice(first, batches)), stored(first.state_dict()), second


@pytest.mark.filterwarnings("error:shmloader")
@pytest.mark.parametrize("every", [None, 1])
def test_a_whole_state_spares_most_of_the_epoch(every):
    class Logged(awkward.Wrapper):
        def __iter__(self):
            self.loaded = []
            return (self.loaded.append(item) or item for item in self.sources[0])

    first, second = (
        shmloader.Loader(Logged(awkward.Whole()), 5, snapshot_every=every) for _ in "ab"
    )
    batches = iter(first)
    list(itertools.islice(batches, 70))
    second.load_state_dict(first.state_dict())
    rest = iter(second)
    assert 32 <= len(second.dataset.loaded) < 70 * 5
    assert flat(rest) == flat(batches)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("wrapper", "finding"),
    [(awkward.ShuffleBuffer, "other samples"), (awkward.HoldsRareOnesBack, "rare> held")],
)
def test_an_incomplete_state_is_replayed_with_a_warning(workers, wrapper, finding):
    seen, state, loader = stopped(lambda: wrapper(awkward.Skips()), 53, num_workers=workers)
    loader.load_state_dict(state)
    with pytest.warns(RuntimeWarning, match=f"replayed 53 batches.*incomplete.*{finding}"):
        assert seen + flat(loader) == list(wrapper(awkward.Skips()))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stream_that_seeds_itself_is_refused_unless_not_strict(workers):
    _, state, loader = stopped(awkward.SeedsItself, num_workers=workers)
    loader.load_state_dict(state)
    for _ in range(2):
        with pytest.raises(ValueError, match=r"fixed seed.*load_state_dict\(state, strict=False\)"):
            iter(loader)
    assert loader.dataset.start == 0
    loader.load_state_dict(state, strict=False)
    with pytest.warns(RuntimeWarning, match="may repeat or miss"):
        assert len(flat(loader)) == 100


def test_so_is_a_stream_of_batches():
    def make():
        return shmloader.Stream(lambda: iter(random.SystemRandom().random, 2), num_workers=0)

    first, second = make(), make()
    next(iter(first))
    with pytest.warns(RuntimeWarning, match="replays 1 batches|may repeat"):
        second.load_state_dict(first.state_dict())
        with pytest.raises(ValueError, match="strict=False"):
            next(iter(second))
        second.load_state_dict(first.state_dict(), strict=False)
        assert 0 <= next(iter(second)) < 1


@pytest.mark.filterwarnings("ignore:shmloader worker")
def test_a_death_in_the_first_batch_is_an_error_if_that_batch_is_gone(tmp_path):
    class Served:
        def __iter__(self):
            with open(tmp_path / "taken", "ab", buffering=0) as server:
                while server.write(b".") and (item := server.tell()) < 20:
                    DieOnce(tmp_path, 3)(item)
                    yield item

    with pytest.raises(RuntimeError, match="another first batch"):
        list(shmloader.Loader(Served(), 5, num_workers=1))


def test_a_state_that_applies_to_later_epochs_too_is_an_error_before_their_first_batch():
    seen, state, loader = stopped(awkward.KeepsSkipping)
    loader.load_state_dict(state)
    assert seen + flat(loader) == list(range(400))
    for _ in range(2):
        with pytest.raises(RuntimeError, match="must apply to the next __iter__ alone"):
            next(iter(loader))


@pytest.mark.filterwarnings("ignore:shmloader replays")
def test_a_generator_shared_with_the_trainer_for_too_long_is_named():
    loader = shmloader.Loader(awkward.Augments(awkward.Stateless()), None)
    for _ in itertools.islice(loader, 200):
        random.random()
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match="shares a global generator with the training loop"):
        iter(loader)


def test_a_datasets_set_epoch_has_the_last_word():
    class Told(awkward.Whole):
        def set_epoch(self, epoch):
            self.epoch = epoch

    first, second = (shmloader.Loader(Told(), 5) for _ in "ab")
    list(first)
    second.load_state_dict(first.state_dict())
    for loader in first, second:
        loader.dataset.set_epoch(7)
    assert flat(first) == flat(second)


@pytest.mark.filterwarnings("ignore:shmloader (replays|resumes)", "ignore::shmloader.DataWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: shmloader.Loader(awkward.Whole(), 5),
        lambda: shmloader.DataLoader(range(200), 5, shuffle=True),
    ],
    ids=["iterable", "shuffled"],
)
def test_another_ranks_state_is_refused_where_it_does_not_give_the_order(monkeypatch, make):
    def loader_of(rank):
        monkeypatch.setenv("RANK", str(rank))
        seed_everything(rank)
        return make()

    monkeypatch.setenv("WORLD_SIZE", "2")
    first = loader_of(0)
    list(itertools.islice(first, 10))
    state, second = first.state_dict(), loader_of(1)
    second.load_state_dict(state)
    with pytest.raises(ValueError, match=r"rank 0's.*each rank's own"):
        iter(second)
    second.load_state_dict(state, strict=False)
    assert len(list(second)) == 30


KINDS_OF_VERSION_3 = {
    "by its state": lambda: shmloader.Loader(
        awkward.Augments(awkward.Whole()), 8, num_workers=2, persistent_workers=True, seed=0
    ),
    "by a replay": lambda: shmloader.Loader(awkward.Packer(awkward.Skips()), 8, snapshot_every=5),
    "with the trainer's draws": lambda: shmloader.Loader(awkward.Augments(awkward.Stateless()), 8),
}


@pytest.mark.filterwarnings("ignore:shmloader replay")
@pytest.mark.parametrize("kind", KINDS_OF_VERSION_3)
def test_a_stored_version_3_state_resumes(kind):
    """The file is never written again: it stands for the states that users have stored."""
    state, rest = torch.load(Path(__file__).with_name("state-v3.pt"), weights_only=True)[kind]
    with KINDS_OF_VERSION_3[kind]() as loader:
        loader.load_state_dict(state)
        assert flat([*loader, *loader]) == rest
