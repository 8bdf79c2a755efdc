"""Each test runs in a forked process, since CUDA can be started only once in a process.

They run on a GPU (`make test-gpu`) and on the stand-in. Those that take `cuda` need the stand-in.
"""

import multiprocessing
import os

import pytest
import torch

import shmloader
from tests.device import stand_in

shmloader.DataLoader  # noqa: B018  (imported once, and not in each test)


@pytest.fixture
def cuda(monkeypatch):
    """The stand-in's controls."""
    if os.environ["SHMLOADER_TEST_CUDA"] != "stand-in":
        pytest.skip("needs the stand-in")
    for name in "LOCAL_RANK", "SLURM_LOCALID", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID":
        monkeypatch.delenv(name, raising=False)
    return stand_in.controls()


def pytest_pyfunc_call(pyfuncitem):
    assert not torch.cuda.is_initialized()
    arguments = {name: pyfuncitem.funcargs[name] for name in pyfuncitem._fixtureinfo.argnames}
    process = multiprocessing.get_context("fork").Process(target=pyfuncitem.obj, kwargs=arguments)
    process.start()
    try:
        process.join()
    finally:
        process.kill()
    if process.exitcode:
        pytest.fail(f"exit code {process.exitcode}; see its stderr", pytrace=False)
    return True
