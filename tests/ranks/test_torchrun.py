"""Real DDP over gloo, as two torchrun nodes on loopback. One rank is killed, and both restart."""

import json
import socket
import subprocess
import sys

import pytest
import torch

import shmloader
from tests.ranks import job, mesh_job
from tests.ranks.launch import torchrun
from tests.support import script_environment


def run_two_nodes(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}"]
    environment = script_environment(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    nodes = [
        subprocess.Popen([*command, f"--node-rank={n}", job.__file__], cwd=folder, env=environment)
        for n in range(2)
    ]
    try:
        return [node.wait(70) for node in nodes]
    finally:
        for node in nodes:
            node.terminate()


@pytest.mark.long
def test_training_restart_and_shared_data(tmp_path):
    assert all(run_two_nodes(tmp_path))
    assert run_two_nodes(tmp_path) == [0, 0]
    ranks = [json.loads((tmp_path / f"rank{n}.json").read_text()) for n in range(2)]
    for rank, found in enumerate(ranks):
        assert found["resumed at"] == job.KILL_AT_STEP
        torch.testing.assert_close(found["weights"], job.train(8), rtol=1e-10, atol=0)
        assert (found["items"], found["agreed"]) == ([0, 1, 2, 3, 4], 5)
        assert (found["read"], found["memory"]) == (0 if rank else 5, ranks[0]["memory"])
        assert (found["sharded"], found["unsharded"]) == ([*range(rank, 6, 2)], [*range(6)])
        assert "5 on ranks [0]; 6 on ranks [1]" in found["lengths"]
        assert found["cache lengths"] == found["lengths"]
        assert "ZeroDivisionError" in found["build"]
    assert "rank 0 failed to build" in ranks[1]["build"]
    assert (tmp_path / "noticed the lost rank").exists()


def test_one_process_needs_no_process_group():
    assert shmloader.check_same_length(shmloader.SharedList("abc", across_ranks=True)) == 3


def test_many_ranks_need_one(monkeypatch):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(RuntimeError, match="init_process_group"):
        shmloader.check_same_length(3)


@pytest.mark.long
def test_tensor_parallel_ranks_of_a_mesh_get_the_same_batches(tmp_path):
    a, also_a, b, also_b = torchrun(tmp_path, mesh_job, ranks=4)
    assert (a, b) == (also_a, also_b)
    assert [item for item, _ in a + b] == [0, 2, 4, 6, 8, 1, 3, 5, 7, 0]
    assert len({draw for _, draw in a + b}) == 10
