import numpy as np
import pytest

import shmloader
from tests.support import Computed, run_script

MB = 1 << 20
EPOCH = """
    import os, resource, numpy as np, psutil, shmloader
    class Large:
        def __len__(self): return 8
        def __getitem__(self, index): return np.full(38 << 20, index, "u1")
    {limit}
    loader = shmloader.Loader(Large(), num_workers=2)
    try:
        right = [bool((batch == n).all()) for n, batch in enumerate(loader)]
        assert right == [True] * 8
        assert list(shmloader.SharedList([1, 2])) == [1, 2]
        print(loader.stats()["memory"])
    except (OSError, MemoryError) as error:
        print(error)
"""
NO_SUCH_CALLS = (
    "import errno, unittest.mock; core = shmloader._core; "
    "core.memfd_create = core.pidfd_open = "
    "unittest.mock.Mock(side_effect=OSError(errno.ENOSYS, '')); "
)
TMPFS = "mount -t tmpfs -o {} tmpfs /dev/shm"


@pytest.mark.parametrize(
    ("shm", "limit", "memory"),
    [
        (TMPFS.format("size=64m"), "", "memfd+posix_shm"),
        (TMPFS.format("size=1m") + " && head -c 1m /dev/zero > /dev/shm/full", "", "memfd"),
        (TMPFS.format("ro"), "", "memfd"),
        ("mount -t tmpfs tmpfs /dev", "open('/dev/null', 'w')", "memfd"),
        (TMPFS.format("ro"), "del os.memfd_create", "memfd"),
        (TMPFS.format("ro"), NO_SUCH_CALLS, "socket"),
    ],
    ids=["64 MB", "full", "read-only", "missing", "conda", "no memfd either"],
)
def test_any_dev_shm_will_do(tmp_path, shm, limit, memory):
    assert run_script(tmp_path, EPOCH.format(limit=limit), shm) == memory


def test_without_any_linux_only_call(tmp_path):
    limit = NO_SUCH_CALLS + "del os.memfd_create, os.pidfd_open, os.posix_fallocate, os.SCHED_BATCH"
    assert run_script(tmp_path, EPOCH.format(limit=limit)) == "posix_shm"


def test_a_file_size_limit(tmp_path):
    limit = "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert run_script(tmp_path, EPOCH.format(limit=limit)) == "socket"


@pytest.mark.parametrize(("spare", "expected"), [(1500, "posix_shm"), (60, "ulimit -v")])
def test_an_address_space_limit(tmp_path, spare, expected):
    size = f"psutil.Process().memory_info().vms + ({spare} << 20)"
    limit = f"resource.setrlimit(resource.RLIMIT_AS, ({size},) * 2)"
    assert expected in run_script(tmp_path, EPOCH.format(limit=limit))


def test_every_descriptor_limit_works_or_is_named(tmp_path):
    source = """
        import os, resource, numpy as np, shmloader
        dataset = [np.full(5000, n) for n in range(8)]
        list(shmloader.Loader(dataset, num_workers=1))
        before = len(os.listdir("/proc/self/fd"))
        for limit in range(before, before + 22):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, 1024))
            try:
                print([int(batch[0, 0]) for batch in shmloader.Loader(dataset, num_workers=2)])
            except OSError as error:
                print("named" if "ulimit -n" in str(error) else repr(error))
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        assert len(os.listdir("/proc/self/fd")) == before
    """
    lines = run_script(tmp_path, source).splitlines()
    assert set(lines) == {"named", str(list(range(8)))}


def sized(sizes):
    return Computed(len(sizes), lambda index: np.full(sizes[index], index % 251, "u1"))


def check_epoch(loader, sizes):
    got = [(len(batch), batch.min(), batch.max()) for batch in loader]
    assert got == [(size, n % 251, n % 251) for n, size in enumerate(sizes)]


@pytest.mark.parametrize("limit", [MB, int(2.5 * MB), 5 * MB])
@pytest.mark.parametrize("keep", [iter, list])
def test_memory_limit_caps_the_pool(limit, keep):
    loader = shmloader.Loader(sized([MB] * 30), None, num_workers=2, memory_limit=limit)
    for _ in range(2):
        check_epoch(keep(loader), [MB] * 30)
    assert MB <= loader.stats()["peak_pool_bytes"] <= limit
    assert keep is list or loader.stats()["memory"] == "posix_shm"


def test_memory_limit_with_widely_varying_batches():
    sizes = np.random.default_rng(0).choice([100, 50_000, MB, 3 * MB], 100).tolist()
    loader = shmloader.Loader(sized(sizes), None, num_workers=2, memory_limit="4MiB")
    check_epoch(loader, sizes)
    assert loader.stats()["peak_pool_bytes"] <= 4 * MB


def test_a_batch_over_the_limit_names_both_sizes():
    loader = shmloader.Loader(sized([3 * MB]), None, num_workers=1, memory_limit="2MiB")
    with pytest.raises(MemoryError, match=r"3.0 MiB .* exceeds memory_limit, which is 2.0 MiB"):
        list(loader)


def test_the_default_budget_throttles_and_refuses_nothing(monkeypatch):
    monkeypatch.setattr("shmloader._engine.workers.memory_ceiling", lambda: 2 * MB)
    loader = shmloader.Loader(sized([3 * MB] * 20), None, num_workers=2, prefetch_factor=4)
    check_epoch(loader, [3 * MB] * 20)
    assert loader.stats()["peak_pool_bytes"] <= 6 * MB


def test_memory_shrinks_after_outliers():
    sizes = [20 * MB] * 6 + [100_000] * 100
    loader = shmloader.Loader(sized(sizes), None, num_workers=2)
    check_epoch(loader, sizes)
    assert loader.stats()["pool_bytes"] < MB
