"""What the trainers' tests share."""

import subprocess
import sys

import torch

from tests.support import ROOT, Computed, draws, script_environment


def noisy(index):
    return torch.tensor([index, *draws()])


def samples(length=12):
    """Each is its index and three random numbers."""
    return Computed(length, noisy)


def indices(batches):
    return [batch[:, 0].int().tolist() for batch in batches]


def assert_carried(stats, batches):
    """At least so many batches came through shmloader's shared memory."""
    assert stats["batches"] >= batches > 0
    assert stats["bytes"] > 0
    assert stats["slots_created"] > 0


def run_two_ranks(module, folder):
    """Run `module` under torchrun, and return what each rank saved as rank<n>.pt."""
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meet = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    result = subprocess.run(
        [sys.executable, *launch, *meet, "-m", module, str(folder)],
        cwd=ROOT,
        env=script_environment(GLOO_SOCKET_IFNAME="lo", ACCELERATE_USE_CPU="true"),
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return [torch.load(folder / f"rank{rank}.pt") for rank in range(2)]
