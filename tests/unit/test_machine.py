import os
import resource
import subprocess
import sys

import pytest

from shmloader._transport.memory import machine
from tests.support import ROOT


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("3:cpu,cpuacct:/x", {"cpu/cpu.cfs_quota_us": "300", "cpu/cpu.cfs_period_us": "100"}, 3),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, None),
        ("", {}, None),
    ],
)
def test_the_cpu_quota_is_the_tightest_of_either_cgroup_version(
    tmp_path, membership, files, expected
):
    mounted = {f"sys/fs/cgroup/{name}": content for name, content in files.items()}
    for name, content in {**mounted, "proc/self/cgroup": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n")
    assert machine.cpu_quota(tmp_path) == expected


@pytest.mark.parametrize(
    ("variables", "quota", "ranks", "cores"),
    [
        ("", None, 1, 16),
        ("", 2.5, 1, 2.5),
        ("LOCAL_WORLD_SIZE=4 WORLD_SIZE=32 SLURM_STEP_TASKS_PER_NODE=1", None, 4, 4),
        ("LOCAL_WORLD_SIZE=4", 2, 4, 0.5),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=2", None, 2, 16),
        ("OMPI_COMM_WORLD_LOCAL_SIZE=8", None, 8, 8),
        ("SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=1 SLURM_CPUS_ON_NODE=32", None, 4, 8),
        ("SLURM_STEP_TASKS_PER_NODE=4(x2),2 SLURM_NODEID=2 SLURM_CPUS_ON_NODE=32", None, 2, 16),
        ("SLURM_TASKS_PER_NODE=8 SLURM_NTASKS=8", None, 1, 16),  # sbatch without srun
        ("WORLD_SIZE=4 LOCAL_RANK=0 MASTER_ADDR=127.0.0.1", None, 4, 4),  # Lightning
        ("WORLD_SIZE=16 LOCAL_RANK=0 MASTER_ADDR=node CUDA_VISIBLE_DEVICES=0,1", None, 2, 8),
        ("LOCAL_WORLD_SIZE=junk WORLD_SIZE=", None, 1, 16),
    ],
)
def test_ranks_share_16_visible_cores_of_64(monkeypatch, variables, quota, ranks, cores):
    monkeypatch.setattr(os, "environ", dict(pair.split("=") for pair in variables.split()))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "visible_cores", lambda: 16)
    monkeypatch.setattr(machine, "cpu_quota", lambda: quota)
    assert (machine.local_ranks(), machine.cores_for_this_rank()) == (ranks, cores)


def test_the_spare_descriptors_can_be_opened():
    before, opened = resource.getrlimit(resource.RLIMIT_NOFILE), []
    highest = max(map(int, os.listdir("/dev/fd")))
    resource.setrlimit(resource.RLIMIT_NOFILE, (highest + 20, before[1]))
    try:
        opened += [os.dup(0) for _ in range(machine.spare_descriptors())]
        assert len(opened) >= 18 and machine.spare_descriptors() == 0
    finally:
        for fd in opened:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, before)


def test_thread_pools_are_capped_whether_loaded_before_or_after():
    program = (
        "import numpy, threadpoolctl\n"
        "from shmloader._fetch.thread_pools import cap_thread_pools\n"
        "threadpoolctl.threadpool_limits(2); before = len(threadpoolctl.threadpool_info())\n"
        "cap_thread_pools()\n"
        "import scipy.linalg\n"
        "pools = [pool['num_threads'] for pool in threadpoolctl.threadpool_info()]\n"
        "assert len(pools) > before > 0 and set(pools) == {1}, pools"
    )
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
