import subprocess
import sys
import threading
import time

import pytest

import shmloader
from shmloader._diagnostics.mistakes import stuck_worker
from tests.mistakes.common import told
from tests.support import Computed


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(stuck_worker, "STUCK_SECONDS", 2)


def test_it_names_the_sample_and_shows_the_stack():
    lock = threading.Lock()

    def wait_for_a_thread_of_the_trainer(index):
        return index == 1 and lock.acquire()

    loader = shmloader.DataLoader(Computed(4, wait_for_a_thread_of_the_trainer), num_workers=1)
    expected = (
        r"(?s)Worker 0 .* seems stuck.*dataset\[1\].*spawn.*in wait_for_a_thread_of_the_trainer"
    )
    with lock, loader, pytest.raises(shmloader.DataWarning, match=expected):
        list(loader)


SPIN = "import time\nend = time.monotonic() + 3.2\nwhile time.monotonic() < end: pass"


@pytest.mark.parametrize(
    ("count", "work"),
    [
        (8, lambda _: time.sleep(0.4) or 0),
        (1, lambda _: subprocess.run([sys.executable, "-c", SPIN]).returncode),
    ],
    ids=["slow samples", "a busy subprocess"],
)
def test_a_slow_batch_is_no_mistake(count, work):
    assert not told(shmloader.DataLoader(Computed(count, work), count, num_workers=1))
