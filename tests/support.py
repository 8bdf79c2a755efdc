"""Datasets and checks that many tests share. Importable, so that spawned workers find them."""

import os
import random
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, get_worker_info

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
WIDE = 4096  # int64 elements that make a batch large enough to be leased and not copied


def assert_same(got, expected, path="batch"):
    """Equal in type, structure, dtype, shape and every bit."""
    assert type(got) is type(expected), f"{path}: {type(got)} is not {type(expected)}"
    if isinstance(expected, torch.Tensor):
        for name in ("dtype", "shape", "layout", "requires_grad"):
            assert getattr(got, name) == getattr(expected, name), f"{path}: {name}"
        assert tensor_bytes(got) == tensor_bytes(expected), path
    elif isinstance(expected, np.ndarray):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape), path
        assert repr(got.tolist()) == repr(expected.tolist()), path
    elif isinstance(expected, Mapping):
        assert list(got) == list(expected), path
        for key in expected:
            assert_same(got[key], expected[key], f"{path}[{key!r}]")
    elif isinstance(expected, list | tuple):
        assert len(got) == len(expected), f"{path}: {len(got)} items, not {len(expected)}"
        for number, (one, other) in enumerate(zip(got, expected, strict=True)):
            assert_same(one, other, f"{path}[{number}]")
    else:
        assert got == expected, path


def tensor_bytes(tensor):
    dense = tensor.detach().to_dense().resolve_conj().resolve_neg()
    flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.reshape(-1))
    return flat.view(torch.uint8).numpy().tobytes() if flat.numel() else b""


def seed_everything(seed):
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


def draws():
    """One number from each global generator, cached normal variates included."""
    return [random.gauss(0, 1), float(np.random.randn()), torch.randn(()).item()]


def unchanged(batch):
    return batch


def row(index, width=WIDE):
    return torch.arange(width) + index * 1_000_003


def rows(number, size, width=WIDE):
    """Batch `number` of an unshuffled Rows."""
    return torch.stack([row(number * size + i, width) for i in range(size)])


def assert_rows(batches, count, size, width=WIDE):
    seen = 0
    for batch in batches:
        assert torch.equal(batch, rows(seen, size, width)), f"batch {seen} is wrong"
        seen += 1
    assert seen == count


class Computed(Dataset):
    def __init__(self, length, make):
        self.length, self.make = length, make

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


class Rows(Dataset):
    """Sample i is row(i). `hook(i)` runs first, to inject a fault."""

    def __init__(self, length, width=WIDE, hook=None):
        self.length, self.width, self.hook = length, width, hook

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        if self.hook:
            self.hook(index)
        return row(index, self.width)


class Augmented(Rows):
    def __getitem__(self, index):
        return super().__getitem__(index), torch.tensor(draws())


class Streamed(IterableDataset):
    """Worker k yields k + 1 shares, so that the workers run out at different times."""

    def __init__(self, length, hook=None):
        self.length, self.hook = length, hook

    def share(self):
        info = get_worker_info()
        worker = info.id if info else 0
        return range(1000 * worker, 1000 * worker + self.length * (worker + 1))

    def sample(self, index):
        if self.hook:
            self.hook(index)
        return index, torch.tensor(draws())

    def __iter__(self):
        return (self.sample(index) for index in self.share())


class StatefulStream(Streamed):
    position = passes = 0

    def __iter__(self):
        for index in self.share()[self.position :]:
            sample = self.sample(index)
            self.position += 1
            yield *sample, self.passes
        self.position, self.passes = 0, self.passes + 1

    def state_dict(self):
        return {"position": self.position, "passes": self.passes}

    def load_state_dict(self, state):
        self.position, self.passes = state["position"], state["passes"]


class DieOnce:
    """A hook that kills its worker the first time that it meets each of some indices."""

    def __init__(self, folder, *indices, how=signal.SIGKILL):
        self.folder, self.indices, self.how = Path(folder), indices, how

    def __call__(self, index):
        marker = self.folder / f"died-at-{index}"
        if index in self.indices and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), self.how)


def is_template(process):
    return process.name() == "shmloader-fork"


def workers_of(pid=None):
    """The live child processes, less multiprocessing's own servers and the template process."""
    found = []
    for child in psutil.Process(pid).children(recursive=True):
        try:
            helper = "resource_tracker" in " ".join(child.cmdline()) or is_template(child)
            if not helper and child.status() != psutil.STATUS_ZOMBIE:
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)


def script_command(folder, source, shm=None):
    """`shm` is a shell command that sets up /dev/shm, run in a private mount namespace."""
    path = Path(folder) / "script.py"
    path.write_text(textwrap.dedent(source))
    command = [sys.executable, str(path)]
    if shm is None:
        return command
    private = ["unshare", "-m", "--propagation", "private"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"]).returncode:
        pytest.skip("private mount namespaces are not allowed here")
    return [*private, "sh", "-c", f'{shm} && exec "$@"', "sh", *command]


def script_environment(**extra):
    return {**os.environ, "PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1", **extra}


def run_script(folder, source, shm=None, **environment):
    """Run Python code in a process of its own, and return what it printed."""
    result = subprocess.run(
        script_command(folder, source, shm),
        cwd=folder,
        env=script_environment(**environment),
        capture_output=True,
        text=True,
        timeout=150,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()
