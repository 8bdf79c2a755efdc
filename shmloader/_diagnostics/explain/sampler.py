"""Samples the call stack of the thread that makes batches.

A thread takes the samples, and not a timer's signal: a signal would replace the user's handler,
and cut short the sleeping calls of C libraries.
"""

from __future__ import annotations

import os
import random
import signal
import sys
import threading
import time
from collections import deque
from time import perf_counter
from types import CodeType, FrameType
from typing import Any, NamedTuple

from shmloader._diagnostics.explain.stacks import Place, locate

_INTERVAL_SECONDS = 0.02
# A short run needs its samples sooner, so the interval starts at a quarter and grows by this.
_INTERVAL_GROWTH = 1.03
_IDLE_SECONDS = 1.0
# The sampling thread gets the GIL after Python's switch interval, or when it is released. At the
# usual 5 ms, a Python loop's time would be charged to the numpy call that follows it.
_SWITCH_SECONDS = 5e-6
# The user's own threads would lose too much time by switching that often.
_SWITCH_SECONDS_AMONG_THREADS = 3e-4
_USUAL_SWITCH_SECONDS = 5e-3
# During a long call that holds the GIL, the sampling thread wakes in vain once in each switch
# interval. So the interval is raised after a sample that took more CPU time than this.
_SAMPLE_CPU_SECONDS = 4e-4
_TIMED_TASK_GAP_SECONDS = 0.05

_switch_owner = threading.Lock()


class Notes(NamedTuple):
    """What one task adds to a profile. Most tasks are not timed, and then both times are 0."""

    places: list[tuple[Place, float]]  # each with the seconds that it stands for
    timed_seconds: float
    blocked_seconds: float  # of those: neither running nor waiting for a core


class _Task(NamedTuple):
    """The task in progress, as the sampling thread needs it."""

    thread: int
    caller: FrameType
    started: float


class StackSampler:
    """Call `before_task` and `after_task` around each batch, from the thread that makes it.

    The sampling thread starts with the first task, and ends by itself soon after the last.
    A copy in another process starts afresh.
    """

    # On busy cores the sampling thread waits its turn, and Linux tends to give it one when the CPU
    # clock is read. Code that does so around a task would take most samples, so it gets none.
    clock_readers: tuple[CodeType, ...] = ()

    def __init__(self) -> None:
        self._task: _Task | None = None
        self._thread: threading.Thread | None = None
        self._places: deque[tuple[Place, float]] = deque()
        self._interval = _INTERVAL_SECONDS / 4
        self._last_started = self._next_timed = 0.0
        self._switches: tuple[float, float] | None = None
        self._switch = _SWITCH_SECONDS
        self._runnable_before: float | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def before_task(self) -> None:
        self._last_started = now = perf_counter()
        if now >= self._next_timed:
            self._next_timed = now + _TIMED_TASK_GAP_SECONDS
            if self._thread is None or not self._thread.is_alive():
                self._start_thread()
            self._runnable_before = _runnable_seconds()
            now = perf_counter()
        # Python has one interval, so of tasks that overlap only the first may change it.
        if _switch_owner.acquire(blocking=False):
            usual = sys.getswitchinterval()
            sys.setswitchinterval(self._switch)
            self._switches = usual, sys.getswitchinterval()
        self._task = _Task(threading.get_ident(), sys._getframe(1), now)

    def after_task(self, indices: object = None) -> Notes | None:
        task, self._task = self._task, None
        if switches := self._switches:
            self._switches = None
            usual, lowered = switches
            if sys.getswitchinterval() == lowered:  # unless the task set one of its own
                sys.setswitchinterval(usual + 5e-7)  # it is cut to whole microseconds
            _switch_owner.release()
        timed = blocked = 0.0
        if task and self._runnable_before is not None:
            timed = perf_counter() - task.started
            blocked = max(0.0, timed - (_runnable_seconds() - self._runnable_before))
            self._runnable_before = None
        elif not self._places:
            return None
        return Notes([self._places.popleft() for _ in range(len(self._places))], timed, blocked)

    def _start_thread(self) -> None:
        self._thread = threading.Thread(target=self._run, name="shmloader profile", daemon=True)
        # The thread inherits this mask, so it never takes a signal that is meant for the user's.
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        try:
            self._thread.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)

    def _run(self) -> None:
        jitter = random.Random()  # or a dataset with a regular beat would be seen at one phase
        self._sample(0.0, self._last_started)  # the first call may have held the GIL until now
        while self._task or perf_counter() - self._last_started < _IDLE_SECONDS:
            pause = self._interval * jitter.uniform(0.5, 1.5)
            due = perf_counter() + pause
            cpu_before = time.thread_time()
            time.sleep(pause)
            self._sample(pause, due)
            costly = time.thread_time() - cpu_before > _SAMPLE_CPU_SECONDS
            alone = threading.active_count() <= 2
            least = _SWITCH_SECONDS if alone else _SWITCH_SECONDS_AMONG_THREADS
            wanted = self._switch * (8 if costly else 0.7)
            self._switch = min(_USUAL_SWITCH_SECONDS, max(least, wanted))

    def _sample(self, pause: float, due: float) -> None:
        task = self._task
        if task and (leaf := sys._current_frames().get(task.thread)):
            position = leaf.f_lasti, leaf.f_lineno or 0  # at once, since that thread runs on
            # A long call that holds the GIL makes the sample late, and that time is the call's.
            late = max(0.0, perf_counter() - max(due, task.started))
            if self._task is task and leaf.f_code not in self.clock_readers:
                self._places.append((locate(leaf, position, task.caller), pause + late))
            self._interval = min(_INTERVAL_SECONDS, self._interval * _INTERVAL_GROWTH)


def _runnable_seconds() -> float:
    """The process's CPU time, plus the time that this thread has stood in line for a core."""
    try:
        file = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
    except OSError:  # only Linux keeps that count
        return time.process_time()
    try:
        return time.process_time() + int(os.read(file, 128).split()[1]) / 1e9
    finally:
        os.close(file)
