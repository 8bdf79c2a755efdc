"""The stack sampler, around plain function calls."""

import ctypes
import dataclasses
import functools
import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Subset
from torchvision import datasets, transforms
from torchvision.transforms import v2

from shmloader._diagnostics.explain.profile import Profile
from shmloader._diagnostics.explain.sampler import StackSampler


def profile_of(task, samples=30):
    sampler, profile = StackSampler(), Profile()
    while profile.samples < samples:
        sampler.before_task()
        task()
        if notes := sampler.after_task():
            profile.add(pickle.loads(pickle.dumps(notes)))
    return profile


def shares(profile):
    return {function.name.split()[0]: function.share for function in profile.functions()}


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def read():
    time.sleep(0.01)


def test_a_function_is_named_with_its_slowest_line_and_the_callers_frames_are_left_out():
    profile = profile_of(read, samples=10)
    assert (
        profile.functions()[0].name == f"read (test_sampler.py:{read.__code__.co_firstlineno + 1})"
    )
    assert set(shares(profile)) <= {"read", "shmloader's"}


def test_a_python_loop_is_not_charged_to_the_call_after_it_that_releases_the_gil():
    values = np.ones(20_000)

    def release():
        np.sin(values)

    found = shares(profile_of(lambda: (spin(0.003), release()), samples=60))
    assert found["spin"] > 0.5


def test_a_long_call_that_holds_the_gil_counts_for_its_whole_time():
    def hold():
        ctypes.PyDLL(None).usleep(100_000)

    def nap():
        time.sleep(0.025)

    # A call that begins while the sampler reads pytest's deep stack is missed, hence the thread.
    # So short a profile has only a few such calls, and a busy machine may still hide some.
    with ThreadPoolExecutor(1) as thread:
        profiles = (thread.submit(profile_of, lambda: (hold(), nap()), 20) for _ in range(8))
        assert any(shares(profile.result()).get("hold", 0) > 0.6 for profile in profiles)


@pytest.mark.parametrize("library", [transforms, v2], ids=["v1", "v2"])
def test_a_librarys_transform_is_named_by_its_class_under_the_users_function(library):
    transform = library.Compose([library.RandomHorizontalFlip(), library.GaussianBlur(21)])
    image = torch.rand(3, 96, 96)

    class Photos:
        def __getitem__(self, index):
            return transform(image)

    name, _, callees, *_ = profile_of(lambda: Photos()[0], samples=10).functions()[0]
    assert name.startswith("Photos.__getitem__ (test_sampler.py:")
    assert callees[0][0] == "GaussianBlur"


def test_a_dataset_that_a_library_wrote_is_named_and_not_its_wrapper(tmp_path):
    (tmp_path / "cats").mkdir()
    Image.new("RGB", (96, 96)).save(tmp_path / "cats/0.png")
    dataset = Subset(datasets.ImageFolder(tmp_path, transforms.GaussianBlur(21)), [0])
    sampler, profile = StackSampler(), Profile()
    while profile.samples < 10:
        sampler.before_task()
        dataset[0]
        if notes := sampler.after_task():
            profile.add(notes)
    name, _, callees, *_ = profile.functions()[0]
    assert name.startswith("DatasetFolder.__getitem__ (folder.py:")
    assert callees[0][0] == "GaussianBlur"


@pytest.mark.parametrize(
    ("task", "name", "library"),
    [
        (lambda: time.sleep(max(0.01, 0)), "time.sleep", "time"),
        (lambda: np.ones(9).sum() and np.random.default_rng().random(size=10**6), "random", ""),
        (
            lambda: torch.special.erfinv(torch.empty(10**6))[:2].clone(),
            "torch.special.erfinv",
            "torch",
        ),
    ],
)
def test_a_compiled_function_is_named_as_the_line_calls_it(task, name, library):
    slowest = profile_of(task, samples=10).functions()[0]
    assert (slowest.callees[0][0], slowest.library, slowest.by_user) == (name, library, True)


def test_code_that_a_library_generated_is_charged_to_the_users_line():
    @dataclasses.dataclass
    class Record:
        value: None = dataclasses.field(default_factory=functools.partial(time.sleep, 0.01))

    def fetch():
        return Record()

    assert profile_of(fetch, samples=10).functions()[0].name.startswith("fetch (test_sampler.py:")


def test_waiting_is_told_from_computing_even_on_a_busy_machine():
    assert profile_of(read, samples=10).blocked_share > 0.5
    assert profile_of(lambda: spin(0.005), samples=20).blocked_share < 0.5


def test_sleeping_calls_signals_and_random_draws_are_left_alone():
    def state():
        handlers = [signal.getsignal(number) for number in signal.valid_signals()]
        timers = signal.getitimer(signal.ITIMER_PROF), signal.getitimer(signal.ITIMER_VIRTUAL)
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
        return handlers, timers, mask, sys.modules["random"].getstate(), np.random.get_state()[2]

    before, switch, results = state(), sys.getswitchinterval(), []

    def task():
        results.append(ctypes.CDLL(None).usleep(20_000))  # -1 if a signal cut it short
        assert state() == before

    profile_of(task, samples=10)
    assert set(results) == {0}
    assert sys.getswitchinterval() == switch


def test_the_sampling_thread_takes_no_signal_and_ends_by_itself():
    sampler, others = StackSampler(), set(threading.enumerate())
    sampler.before_task()
    (thread,) = set(threading.enumerate()) - others
    with open(f"/proc/{os.getpid()}/task/{thread.native_id}/status") as status:
        (blocked,) = (int(line.split()[1], 16) for line in status if line.startswith("SigBlk"))
    sampler.after_task()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGALRM, signal.SIGUSR1):
        assert blocked >> (number - 1) & 1
    thread.join(30)
    assert not thread.is_alive()
