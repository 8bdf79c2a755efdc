import time
from functools import partial

import numpy as np
import pytest
import threadpoolctl

import shmloader
from shmloader._diagnostics.mistakes import busy_thread_pools
from tests.mistakes.common import told
from tests.support import Computed

MATRIX = np.ones((600, 600))


def multiply():
    return MATRIX @ MATRIX


def count():
    return sum(range(10_000))


def repeat(work, _):
    """A sample is as long on any processor, so the epoch outlasts a new pool's spinning."""
    until = time.thread_time() + 0.06
    while time.thread_time() < until:
        work()
    return 0


def warnings_of(work, threads, cores, monkeypatch):
    monkeypatch.setattr(busy_thread_pools, "cores_for_this_rank", lambda _: cores)
    loader = shmloader.DataLoader(
        Computed(24, partial(repeat, work)),
        num_workers=2,
        worker_init_fn=lambda _: threadpoolctl.threadpool_limits(threads, "blas"),
    )
    return told(loader)


def test_it_is_told_once(monkeypatch):
    (text,) = warnings_of(multiply, 2, 2, monkeypatch)
    assert "BLAS has 2 threads" in text
    assert "threadpool_limits(1)" in text


@pytest.mark.parametrize(
    ("work", "threads", "cores"),
    [(multiply, 1, 2), (multiply, 2, 4), (count, 2, 2)],
    ids=["the cure", "enough cores", "an idle pool"],
)
def test_correct_uses(work, threads, cores, monkeypatch):
    assert not warnings_of(work, threads, cores, monkeypatch)
