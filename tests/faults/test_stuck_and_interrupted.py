import ctypes
import os
import random
import signal
import threading

import pytest

import shmloader
from tests.support import Rows, assert_rows, run_script, wait_until


def test_a_timeout_says_who_is_stuck_where_and_the_batch_comes_later(tmp_path):
    def slow_disk(index):
        if index == 3:
            (tmp_path / "stuck").touch()
            wait_until((tmp_path / "go").exists)

    batches = iter(shmloader.DataLoader(Rows(8, hook=slow_disk), 2, num_workers=2, timeout=1))
    wait_until((tmp_path / "stuck").exists)
    first = next(batches)
    pattern = r"timed out after 1 seconds. Worker 1 .* loading dataset\[3\](.|\n)*in slow_disk"
    with pytest.raises(RuntimeError, match=pattern):
        next(batches)
    (tmp_path / "go").touch()
    assert_rows([first, *batches], 4, 2)


def test_the_stack_comes_even_if_the_worker_never_lets_go_of_the_gil(tmp_path):
    def hold_the_gil(index):
        (tmp_path / "stuck").touch()
        ctypes.PyDLL(None).sleep(60)

    batches = iter(shmloader.DataLoader(Rows(1, hook=hold_the_gil), num_workers=1, timeout=0.2))
    wait_until((tmp_path / "stuck").exists)
    with pytest.raises(RuntimeError, match="in hold_the_gil"):
        next(batches)


def interrupt_in(seconds):
    timer = threading.Timer(seconds, os.kill, (os.getpid(), signal.SIGINT))
    timer.start()
    return timer


@pytest.fixture
def interrupts():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("go_on", [True, False])
def test_an_interrupt_while_waiting(tmp_path, interrupts, go_on):
    def stuck_once(index):
        if index == 0 and not (tmp_path / "stuck").exists():
            (tmp_path / "stuck").touch()
            os.kill(os.getpid(), signal.SIGINT)  # a notebook signals its whole group
            wait_until((tmp_path / "go").exists, 100)

    dataset = Rows(8, hook=stuck_once)
    with shmloader.DataLoader(dataset, 2, num_workers=2, persistent_workers=True) as loader:
        batches = iter(loader)
        wait_until((tmp_path / "stuck").exists)
        with pytest.raises(KeyboardInterrupt):
            interrupt_in(0.6)
            next(batches)
        if go_on:
            (tmp_path / "go").touch()
            assert_rows(batches, 4, 2)
        assert_rows(loader, 4, 2)


@pytest.mark.filterwarnings("ignore:Exception ignored")
@pytest.mark.parametrize("options", [{}, {"persistent_workers": True}, {"memory_limit": "300KiB"}])
def test_interrupts_at_any_instruction_leave_the_loader_right(interrupts, options):
    chance = random.Random(0)
    with shmloader.DataLoader(Rows(120), 2, num_workers=2, **options) as loader:
        for _ in range(12):
            timer = None
            try:
                timer = interrupt_in(chance.uniform(0.001, 0.05))
                while timer.is_alive():  # one that lands in a finalizer is swallowed by Python
                    for _ in loader:
                        pass
                timer.join()
            except KeyboardInterrupt:
                pass
            assert_rows(loader, 60, 2)


def test_a_signal_handler_may_read_stats_and_close(tmp_path):
    source = """
        import signal, shmloader
        def handle(*_):
            loader.stats()
            loader.close()
        signal.signal(signal.SIGALRM, handle)
        loader = shmloader.Loader(range(10**9), num_workers=1)
        for _ in range(20):
            batches = iter(loader)
            signal.setitimer(signal.ITIMER_REAL, 0.03)
            try:
                list(batches)
            except RuntimeError as error:
                print(error)
    """
    assert run_script(tmp_path, source).count("the loader was closed") == 20
