import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import shmloader
from tests.support import Rows, Streamed, assert_rows, rows, run_script, wait_until


def in_child(action):
    """Fork, and return a function that waits for the child and says whether `action` was true."""
    pid = os.fork()
    if pid == 0:
        status = 1
        try:
            torch.set_num_threads(1)
            status = 0 if action() else 1
        finally:
            os._exit(status)
    return lambda: os.waitpid(pid, 0)[1] == 0


@pytest.fixture
def running():
    with shmloader.DataLoader(Rows(80), 2, num_workers=2, persistent_workers=True) as loader:
        batches = iter(loader)
        yield loader, batches, [next(batches) for _ in range(4)]


def test_a_childs_batches_survive_the_parents_epoch(running, tmp_path):
    _, batches, kept = running

    def check():
        wait_until((tmp_path / "go").exists)
        return all(np.array_equal(batch, rows(n, 2)) for n, batch in enumerate(kept))

    succeeded = in_child(check)
    kept.clear()
    assert sum(1 for _ in batches) == 36
    (tmp_path / "go").touch()
    assert succeeded()


def test_whatever_a_child_does_the_parent_is_unharmed(running):
    loader, batches, kept = running

    def meddle():
        kept[0].zero_()
        kept.clear()
        with pytest.raises(RuntimeError, match="parent process"):
            list(batches)
        assert_rows(loader, 40, 2)
        loader.close()
        return True

    assert in_child(meddle)()
    assert_rows([*kept, *batches], 40, 2)
    assert loader.stats()["restarts"] == 0


def test_a_child_that_exits_normally_leaves_the_workers_alone(tmp_path):
    source = """
        import os, sys, shmloader
        batches = iter(shmloader.Loader(range(50), num_workers=2, max_restarts=0))
        next(batches)
        if os.fork() == 0:
            sys.exit()
        print(os.wait()[1], len(list(batches)))
    """
    assert run_script(tmp_path, source) == "0 49"


def test_batches_can_be_another_loaders_dataset(running):
    _, batches, kept = running
    inner = iter(shmloader.DataLoader(list(kept) * 10, None, num_workers=1))
    first = next(inner)
    kept.clear()
    list(batches)
    assert all(torch.equal(batch, rows(n % 4, 2)) for n, batch in enumerate([first, *inner]))


@pytest.mark.parametrize("persistent", [False, True])
def test_two_live_iterators_are_independent(persistent):
    loader = shmloader.DataLoader(Rows(40), 2, num_workers=2, persistent_workers=persistent)
    first = iter(loader)
    ahead = [next(first) for _ in range(3)]
    pairs = list(zip(first, loader, strict=False))
    assert_rows(ahead + [one for one, _ in pairs], 20, 2)
    assert_rows([other for _, other in pairs], 17, 2)


def test_also_over_an_iterable_dataset():
    loader = shmloader.DataLoader(Streamed(3), None, num_workers=2, persistent_workers=True)
    pairs = [(one[0], other[0]) for one, other in zip(loader, loader, strict=True)]
    assert pairs == [(n, n) for n in (0, 1000, 1, 1001, 2, 1002, 1003, 1004, 1005)]


@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"memory_limit": "200KiB"}])
def test_threads_share_a_loader_or_have_their_own(options):
    def make():
        dataset = [rows(n, 2).numpy() for n in range(60)]
        return shmloader.Loader(dataset, None, num_workers=2, **options)

    def consume(loader):
        for _ in range(3):
            assert [int(batch[0, 0]) for batch in loader] == [n * 2_000_006 for n in range(60)]

    shared, interval = make(), sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(consume, [shared, shared, shared, make()]))
    finally:
        sys.setswitchinterval(interval)


def test_workers_outlive_the_thread_that_started_them():
    made = []
    loader = shmloader.DataLoader(Rows(40), 2, num_workers=2, max_restarts=0)
    thread = threading.Thread(target=lambda: made.append(iter(loader)))
    thread.start()
    thread.join()
    assert_rows(made[0], 20, 2)
