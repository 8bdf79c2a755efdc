import ctypes
import errno
import itertools
import multiprocessing
import os
import random
import signal
import time

import pytest
import torch

import shmloader
from tests.support import (
    Augmented,
    DieOnce,
    Rows,
    StatefulStream,
    Streamed,
    assert_rows,
    assert_same,
    seed_everything,
    workers_of,
)

pytestmark = pytest.mark.filterwarnings("ignore:shmloader worker")


def two_epochs(dataset, **options):
    seed_everything(0)
    with shmloader.DataLoader(dataset, 2, num_workers=2, **options) as loader:
        return [list(loader), list(loader)], loader.stats()["restarts"]


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSEGV, signal.SIGTERM])
def test_a_restart_warns_and_changes_nothing(tmp_path, how):
    with pytest.warns(RuntimeWarning, match=rf"{how.name}.*loading dataset\[\d+\].*restarted"):
        batches, restarts = two_epochs(Augmented(30, hook=DieOnce(tmp_path, 0, 9, 29, how=how)))
    assert restarts == 3
    assert_same(batches, two_epochs(Augmented(30))[0])


def test_a_restart_under_spawn(tmp_path):
    options = {"shuffle": True, "persistent_workers": True}
    dataset = Augmented(20, hook=DieOnce(tmp_path, 7))
    batches, restarts = two_epochs(dataset, multiprocessing_context="spawn", **options)
    assert restarts == 1
    assert_same(batches, two_epochs(Augmented(20), **options)[0])


@pytest.mark.parametrize("dataset", [Augmented(60), StatefulStream(20)], ids=["map", "iterable"])
def test_kills_at_random_moments(dataset):
    options = {"persistent_workers": True, "max_restarts": 1000}
    expected, _ = two_epochs(dataset, **options)
    before, chance, got = set(workers_of()), random.Random(1), [[], []]
    seed_everything(0)
    with shmloader.DataLoader(dataset, 2, num_workers=2, **options) as loader:
        for epoch in got:
            for number, batch in enumerate(loader):
                epoch.append(batch)
                alive = [worker for worker in workers_of() if worker not in before]
                if alive and number % 7 == 1:
                    chance.choice(alive).kill()
        assert loader.stats()["restarts"] >= 4
    assert_same(got, expected)


def error_of(dataset, **options):
    with pytest.raises(RuntimeError, match="exited unexpectedly") as caught:
        list(shmloader.DataLoader(dataset, 2, num_workers=2, **options))
    return str(caught.value)


def crash_at_five(index):
    if index == 5:
        ctypes.string_at(0)


def test_a_sample_that_kills_twice_is_named_with_its_signal_and_stack():
    text = error_of(Rows(20, hook=crash_at_five))
    for part in ("dataset[5]", "SIGSEGV", "2 times", "in crash_at_five"):
        assert part in text


def test_so_is_one_that_always_meets_the_oom_killer():
    text = error_of(Rows(2, hook=lambda _: os.kill(os.getpid(), signal.SIGKILL)), max_restarts=99)
    for part in ("dataset[0]", "SIGKILL", "3 times"):
        assert part in text


def test_an_exit_code_is_named():
    assert "exit code 3 while loading dataset[0]" in error_of(Rows(2, hook=lambda _: os._exit(3)))


def test_a_crash_in_collation_names_the_batch():
    text = error_of(Rows(2), collate_fn=lambda _: os.abort())
    assert "SIGABRT while working on the batch of indices [0, 1]" in text


def test_max_restarts(tmp_path):
    assert "max_restarts=0" in error_of(Rows(20, hook=DieOnce(tmp_path, 1)), max_restarts=0)
    assert "max_restarts=1" in error_of(Rows(20, hook=DieOnce(tmp_path, 2, 9)), max_restarts=1)


class Weights(Streamed, torch.nn.Module):
    def __init__(self, *arguments, **options):
        torch.nn.Module.__init__(self)
        Streamed.__init__(self, *arguments, **options)


class NeverMoves(StatefulStream):
    def state_dict(self):
        return {"position": 0, "passes": 0}


@pytest.mark.parametrize("kind", [Streamed, Weights, NeverMoves])
def test_an_iterable_without_a_state_for_its_position_is_replayed(tmp_path, kind):
    batches, restarts = two_epochs(kind(9, hook=DieOnce(tmp_path, 5)))
    assert restarts == 1
    assert_same(batches, two_epochs(kind(9))[0])


def test_a_restart_between_an_abandoned_epoch_and_the_next_batch(tmp_path):
    def second_epoch(hook):
        seed_everything(0)
        dataset = StatefulStream(9, hook)
        with shmloader.DataLoader(dataset, None, num_workers=1, persistent_workers=True) as loader:
            next(iter(loader))
            return list(loader)

    assert_same(second_epoch(DieOnce(tmp_path, 3)), second_epoch(None))


@pytest.mark.parametrize("kind", [Rows, Streamed])
@pytest.mark.parametrize("make", [multiprocessing.Lock, multiprocessing.SimpleQueue])
def test_a_dataset_that_shares_a_handle_is_not_restarted(tmp_path, kind, make):
    dataset = kind(9, hook=DieOnce(tmp_path, 5))
    dataset.feed = make()
    assert "the workers share dataset.feed" in error_of(dataset)


class Counts(Augmented):
    calls = 0

    def __getitem__(self, index):
        self.calls += 1
        return super().__getitem__(index)


class ReturnsItsCount(Counts):
    def __getitem__(self, index):
        return super().__getitem__(index), self.calls


class ReadsOn(Rows):
    lines = None

    def __getitem__(self, index):
        self.lines = self.lines or itertools.count()
        return super().__getitem__(index), next(self.lines)


class MakesAGenerator(Rows):
    rng = None

    def __getitem__(self, index):
        self.rng = self.rng or random.Random(0)
        return super().__getitem__(index), self.rng.random()


@pytest.mark.parametrize("seeding", ["worker", "sample"])
def test_a_count_that_no_sample_depends_on_allows_a_restart(tmp_path, seeding):
    batches, restarts = two_epochs(Counts(20, hook=DieOnce(tmp_path, 15)), seeding=seeding)
    assert restarts == 1
    assert_same(batches, two_epochs(Counts(20), seeding=seeding)[0])


@pytest.mark.parametrize(
    ("kind", "path"), [(ReturnsItsCount, "calls"), (ReadsOn, "lines"), (MakesAGenerator, "rng")]
)
def test_samples_that_depend_on_earlier_calls_allow_no_restart_or_resume(tmp_path, kind, path):
    assert f"dataset.{path} changes" in error_of(kind(20, hook=DieOnce(tmp_path, 15)))
    loader = shmloader.DataLoader(kind(20), 2, num_workers=1)
    list(itertools.islice(loader, 4))
    loader.load_state_dict(loader.state_dict())
    with pytest.raises(ValueError, match=f"dataset.{path} changes"):
        iter(loader)


def test_a_replacement_gets_the_dataset_as_it_was(tmp_path):
    class Shifted(Rows):
        shift = 0

        def __getitem__(self, index):
            return super().__getitem__(index + self.shift)

    dataset = Shifted(20, hook=DieOnce(tmp_path, 15))
    batches = iter(shmloader.DataLoader(torch.utils.data.Subset(dataset, range(20)), num_workers=1))
    dataset.shift, dataset.width = 100, 3
    assert_rows(batches, 20, 1)


def test_after_a_fatal_death_the_iterator_keeps_failing_and_the_loader_works(tmp_path):
    options = {"num_workers": 2, "max_restarts": 0, "persistent_workers": True}
    loader = shmloader.DataLoader(Rows(20, hook=DieOnce(tmp_path, 5)), 2, **options)
    batches = iter(loader)
    for _ in range(2):
        with pytest.raises(RuntimeError, match="SIGKILL"):
            list(batches)
    assert_rows(loader, 10, 2)


def no_such_call(*_):
    raise OSError(errno.ENOSYS, "not in this kernel")


@pytest.mark.parametrize("pidfd", [True, False])
def test_a_grandchild_does_not_hide_a_death(tmp_path, monkeypatch, pidfd):
    def leave_a_child(index):
        if os.fork() == 0:
            deadline = time.monotonic() + 60
            while not (tmp_path / "done").exists() and time.monotonic() < deadline:
                time.sleep(0.02)
            (tmp_path / "left").touch()
        os._exit(1)

    if not pidfd:
        monkeypatch.setattr("shmloader._core.pidfd_open", no_such_call)
    try:
        assert "exit code 1" in error_of(Rows(2, hook=leave_a_child), max_restarts=0)
        assert not (tmp_path / "left").exists()
    finally:
        (tmp_path / "done").touch()
