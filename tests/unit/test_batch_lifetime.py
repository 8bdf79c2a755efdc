"""Views are zero-copy, slots are reused, and a batch is the user's for as long as it is kept."""

import gc
import os
from pathlib import Path

import numpy as np
import pytest
import torch

import shmloader
from shmloader._transport.memory.slot_pool import MAX_HELD_SLOTS
from tests.support import WIDE, Computed, Rows, assert_rows, rows, run_script


def shared_mappings(pid="self"):
    """Start, end and inode of the process's mappings of slots."""
    found = set()
    for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
        span, permissions, _, _, inode, *name = line.split()
        if permissions == "rw-s" and "shmloader" in " ".join(name):
            found.add((*(int(end, 16) for end in span.split("-")), int(inode)))
    return found


def inode_of(address):
    return next((inode for start, end, inode in shared_mappings() if start <= address < end), None)


def with_pid(length):
    return Computed(length, lambda index: (np.full(WIDE, index), os.getpid()))


@pytest.mark.parametrize("kind", [shmloader.DataLoader, shmloader.Loader])
def test_a_batch_is_the_very_memory_that_the_worker_wrote(kind):
    with kind(with_pid(4), 2, num_workers=1, persistent_workers=True) as loader:
        wide, pids = map(np.asarray, next(iter(loader)))
        assert inode_of(wide.ctypes.data) in {inode for *_, inode in shared_mappings(pids[0])}
        assert wide.ctypes.data % 256 == 0
        assert inode_of(pids.ctypes.data) is None
        assert (loader.stats()["copies"], loader.stats()["memory"]) == (0, "posix_shm")


def test_after_warm_up_nothing_is_created_or_mapped():
    with shmloader.DataLoader(with_pid(80), 2, num_workers=2, persistent_workers=True) as loader:
        pids = {"self", *(int(batch[1][0]) for _ in range(2) for batch in loader)}
        before = loader.stats()["slots_created"], [shared_mappings(pid) for pid in pids]
        for _ in range(3):
            for _ in loader:
                assert (loader.stats()["slots_created"], [*map(shared_mappings, pids)]) == before
        assert before[0] <= 6


def test_warm_slots_serve_the_next_epochs_workers():
    loader = shmloader.DataLoader(Rows(40), 2, num_workers=2)
    assert_rows(loader, 20, 2)
    created = loader.stats()["slots_created"]
    for _ in range(3):
        assert_rows(loader, 20, 2)
    assert loader.stats()["slots_created"] == created


def test_every_kind_of_view_outlives_its_batch_and_its_loader():
    takes = [
        lambda batch: batch[1, 5:50:3],
        lambda batch: batch.numpy()[1:],
        lambda batch: np.from_dlpack(batch),
        lambda batch: torch.empty(0, dtype=torch.int64).set_(batch.untyped_storage()),
        lambda batch: np.asarray(memoryview(batch.numpy())),
    ]
    with shmloader.DataLoader(Rows(60), 2, num_workers=2, persistent_workers=True) as loader:
        views = [takes[n % 5](batch) for n, batch in enumerate(loader)]
        assert loader.stats()["slots_held"] == 30
        for batch in loader:
            batch.zero_()
    del loader
    gc.collect()
    for n, view in enumerate(views):
        assert np.array_equal(view, takes[n % 5](rows(n, 2)))


def test_kept_labels_pin_nothing():
    loader = shmloader.DataLoader(with_pid(100), 2, num_workers=1)
    labels = [label for _, label in loader]
    assert (len(labels), loader.stats()["slots_held"]) == (50, 0)


def test_past_the_cap_batches_are_copies_and_the_surplus_goes_away():
    with shmloader.DataLoader(Rows(300), 1, num_workers=1, persistent_workers=True) as loader:
        kept = list(loader)
        stats = loader.stats()
        assert (stats["slots_held"], stats["copies"]) == (MAX_HELD_SLOTS, 300 - MAX_HELD_SLOTS)
        assert_rows(kept, 300, 1)
        del kept
        assert_rows(loader, 300, 1)
        assert loader.stats()["slots"] <= 4


def test_100_000_kept_batches_under_64_descriptors(tmp_path):
    source = """
        import resource, numpy as np, shmloader
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        def expected(i):
            return np.arange(4096 if i % 20 == 0 else 8) + i
        class Numbers:
            def __len__(self): return 100_000
            def __getitem__(self, i): return expected(i)
        kept = list(shmloader.DataLoader(Numbers(), num_workers=2))
        print(sum(np.array_equal(batch[0].numpy(), expected(i)) for i, batch in enumerate(kept)))
    """
    assert run_script(tmp_path, source) == "100000"


def test_close_frees_everything_and_the_loader_starts_anew():
    gc.collect()
    before = shared_mappings(), len(os.listdir("/proc/self/fd"))
    loader = shmloader.DataLoader(Rows(20), 2, num_workers=2, persistent_workers=True)
    batches = iter(loader)
    kept = next(batches)
    loader.close()
    assert torch.equal(kept, rows(0, 2))
    del kept
    assert (shared_mappings(), len(os.listdir("/proc/self/fd"))) == before
    with pytest.raises(RuntimeError, match="closed"):
        list(batches)
    assert_rows(loader, 10, 2)


def test_stats_add_up():
    loader = shmloader.DataLoader(with_pid(20), 2, num_workers=2)
    assert (loader.stats()["batches"], loader.stats()["memory"]) == (0, "none")
    assert sum(1 for _ in loader) == 10
    stats = loader.stats()
    assert (stats["batches"], stats["bytes"]) == (10, 10 * 2 * (WIDE + 1) * 8)
    assert stats["slots_created"] + stats["slots_reused"] == stats["small_copies"] == 10
    assert stats["wait_seconds"] > 0
    assert stats["worker_busy_seconds"] > stats["dataset_seconds"] > 0
