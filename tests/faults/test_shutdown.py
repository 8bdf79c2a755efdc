"""However the trainer ends, no process and no shared memory remain."""

import gc
import os
import shutil
import signal
import subprocess

import psutil
import pytest

import shmloader
from tests.support import Rows, script_command, script_environment, wait_until, workers_of

TRAINER = """
    import ctypes, os, pathlib, signal, sys, time, numpy as np, shmloader
    class Stuck:
        def __len__(self): return 100
        def __getitem__(self, index):
            if index == 2:
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
                pathlib.Path("stuck").touch()
                while True:
                    ctypes.PyDLL(None).sleep(100)
            return np.zeros(1 << 20)
    if __name__ == "__main__":
        signal.signal(signal.SIGINT, signal.default_int_handler)
        method, ending = sys.argv[1:]
        batches = iter(shmloader.Loader(Stuck(), num_workers=2, multiprocessing_context=method))
        kept = next(batches), next(batches)
        pathlib.Path("ready").touch()
        if ending == "wait":
            next(batches)
        while not os.path.exists("finish"):
            time.sleep(0.01)
        if ending == "exec":
            os.execvp("sleep", ["sleep", "3"])
"""


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def stop_trainer(folder, method, ending, stop):
    command = script_command(folder, TRAINER, "mount -t tmpfs -o size=1g tmpfs /dev/shm")
    with open(folder / "log", "w") as log:
        trainer = subprocess.Popen(
            [*command, method, ending],
            cwd=folder,
            env=script_environment(),
            stderr=log,
            start_new_session=True,
        )
    try:
        wait_until(lambda: (folder / "ready").exists() and (folder / "stuck").exists(), 60)
        shm = os.open(f"/proc/{trainer.pid}/root/dev/shm", os.O_RDONLY)
        workers = workers_of(trainer.pid)
        assert len(workers) >= 2
        assert shutil.disk_usage(shm).used > 16 << 20
        stop(trainer)
        trainer.wait(20)
        wait_until(lambda: all(map(is_gone, workers)) and shutil.disk_usage(shm).used == 0)
        assert os.listdir(shm) == []
        os.close(shm)
    finally:
        trainer.kill()
    return trainer.returncode, (folder / "log").read_text()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_sigkill(tmp_path, method):
    assert stop_trainer(tmp_path, method, "wait", subprocess.Popen.kill) == (-signal.SIGKILL, "")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_ctrl_c_gives_one_traceback(tmp_path, method):
    status, log = stop_trainer(tmp_path, method, "wait", lambda p: os.killpg(p.pid, signal.SIGINT))
    assert (status, log.count("Traceback")) == (-signal.SIGINT, 1)


@pytest.mark.parametrize("ending", ["exit", "exec"])
def test_leaving_mid_epoch_is_quiet(tmp_path, ending):
    assert stop_trainer(tmp_path, "fork", ending, lambda _: (tmp_path / "finish").touch()) == (
        0,
        "",
    )


def test_a_script_without_a_main_guard_is_told_so(tmp_path):
    source = """
        import shmloader
        list(shmloader.Loader([bytes(10**6)], num_workers=1, multiprocessing_context="spawn"))
    """
    command = script_command(tmp_path, source)
    result = subprocess.run(command, env=script_environment(), capture_output=True, text=True)
    assert '__name__ == "__main__"' in result.stderr.splitlines()[-1]


@pytest.mark.parametrize("persistent", [False, True])
def test_abandoned_loaders_leave_nothing_even_without_a_collection(persistent):
    me = psutil.Process()
    gc.collect()
    before = me.num_fds(), set(workers_of())
    gc.disable()
    try:
        for _ in range(5):
            loader = shmloader.DataLoader(Rows(64), 2, num_workers=2, persistent_workers=persistent)
            next(iter(loader))
            del loader
        assert (me.num_fds(), set(workers_of())) == before
    finally:
        gc.enable()


def test_workers_may_finish_what_they_are_writing(tmp_path):
    def write(index):
        with open(tmp_path / str(index), "w") as file:
            subprocess.run(["sleep", "0.2"])
            file.write("whole")

    next(iter(shmloader.DataLoader(Rows(50, hook=write), num_workers=1)))
    assert {path.read_text() for path in tmp_path.iterdir()} == {"whole"}
