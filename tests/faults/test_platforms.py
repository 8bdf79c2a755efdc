"""Workers under sandboxes and launchers."""

import multiprocessing
import os
import signal

import psutil
import pytest

import shmloader
from shmloader._engine import workers
from shmloader._fetch import main
from shmloader._transport.memory import limits, machine
from tests.support import Computed, run_script, wait_until


def test_a_process_of_a_pool_can_have_workers():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(count_batches) == (5, True)


def count_batches():
    count = len(list(shmloader.Loader(range(20), 4, num_workers=2)))
    return count, multiprocessing.current_process().daemon


def test_nothing_needs_proc(tmp_path):
    source = """
        import os, time, shmloader

        class Slow:
            file = open(__file__, "rb", buffering=0)
            def __len__(self): return 8
            def __getitem__(self, index):
                self.file.seek(index)
                time.sleep(1.2 if index == 5 else 0.01)
                return self.file.read(1)[0]

        assert not os.listdir("/proc")
        expected = list(open(__file__, "rb").read(8))
        assert list(shmloader.Loader(Slow(), None, num_workers=2)) == expected
        assert list(shmloader.Loader(Slow(), None, num_workers="auto")) == expected
        assert list(shmloader.cache(range(3), num_workers=1)) == [0, 1, 2]
    """
    run_script(tmp_path, source, shm="mount -t tmpfs none /proc")


def test_limits_have_estimates_without_proc(monkeypatch):
    monkeypatch.setattr(psutil, "PROCFS_PATH", "/nonexistent")
    assert limits.available_memory() > 0 and machine.spare_descriptors() > 100


@pytest.mark.parametrize("is_handled", ["before", "after", "never"])
def test_sigterm_where_the_kernel_does_not_tell_the_trainers_handlers(monkeypatch, is_handled):
    monkeypatch.setattr(main, "_handled_signals", lambda pid: [])
    monkeypatch.setattr(main, "_LAST_BATCHES_SECONDS", 30 if is_handled == "after" else 0)
    handler = (lambda *_: None) if is_handled == "before" else signal.SIG_DFL
    earlier = signal.signal(signal.SIGTERM, handler)
    try:
        loader = shmloader.Loader(Computed(20, lambda _: os.getpid()), None, num_workers=1)
        batches = iter(loader)
    finally:
        signal.signal(signal.SIGTERM, earlier)
    worker = psutil.Process(next(batches))
    worker.terminate()
    if is_handled == "never":
        wait_until(lambda: worker.status() == psutil.STATUS_ZOMBIE)
    else:
        assert set(batches) == {worker.pid}


@pytest.mark.parametrize(
    ("launchers", "expected"), [(range(128), 16), (range(16, 32), 16), (range(16), 2)]
)
def test_a_rank_counts_the_cores_that_it_is_bound_to_as_its_own(monkeypatch, launchers, expected):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    monkeypatch.setattr(os, "cpu_count", lambda: 128)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: list(launchers))
    monkeypatch.setattr(machine, "cpu_quota", lambda: None)
    assert machine.cores_for_this_rank() == expected


def test_a_machines_ranks_divide_the_default_memory_budget(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "8")
    monkeypatch.setattr(workers, "memory_ceiling", lambda: 16 << 30)
    loader = shmloader.Loader(range(2), num_workers=1)
    list(loader)
    assert loader._engine._workers._slots[0].budget == 1 << 30
