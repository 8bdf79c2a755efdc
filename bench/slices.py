"""Times whole runs closely enough to tell 1% apart, on a machine whose speed swings by 10%.

Each contender runs in a process group of its own, with its workers. One group at a time has the
machine, for some milliseconds, while the others are stopped. So all meet the same swings, and a
contender's time is the sum of its slices. It does not suit work that sleeps: sleeps run on.
"""

import itertools
import multiprocessing
import os
import signal
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from shmloader.cli._measuring.turns import Name

SLICE_SECONDS = 0.01
_STOPPED_OR_ENDED = os.WSTOPPED | os.WEXITED | os.WNOWAIT
# It does what stays off the clock, and returns the function to time.
Contender = Callable[[], Callable[[], Any]]


def _run(prepare: Contender, pipe: Connection) -> None:
    os.setpgid(0, 0)
    timed = prepare()
    os.kill(os.getpid(), signal.SIGSTOP)
    pipe.send(timed())
    while True:  # its own end is on nobody's clock
        signal.pause()


def _end(process: Any) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()  # in case it has no group yet
    process.join()


def one_round(contenders: Mapping[Name, Contender]) -> dict[Name, tuple[float, Any]]:
    """Each contender's seconds, and what its timed function returned."""
    context = multiprocessing.get_context("fork")
    running, seconds, results = {}, dict.fromkeys(contenders, 0.0), dict[Name, Any]()
    with ExitStack() as stack:
        for name, prepare in contenders.items():
            ours, theirs = context.Pipe(duplex=False)
            process = context.Process(target=_run, args=(prepare, theirs))
            process.start()
            stack.callback(_end, process)
            theirs.close()
            running[name] = process.pid or 0, stack.enter_context(ours)
        for name, (group, _) in running.items():
            if os.waitid(os.P_PID, group, _STOPPED_OR_ENDED).si_code != os.CLD_STOPPED:
                raise RuntimeError(f"{name} failed before it was timed")
            os.killpg(group, signal.SIGSTOP)
        turns = (name for name in itertools.cycle(running) if name not in results)
        while len(results) < len(running):
            group, pipe = running[name := next(turns)]
            started = time.perf_counter()
            os.killpg(group, signal.SIGCONT)
            is_done = pipe.poll(SLICE_SECONDS)
            seconds[name] += time.perf_counter() - started
            if is_done:
                results[name] = pipe.recv()
            os.killpg(group, signal.SIGSTOP)
    return {name: (seconds[name], results[name]) for name in contenders}


def in_slices(contenders: Mapping[Name, Contender], rounds: int) -> dict[Name, list[float]]:
    """Each contender's seconds, round by round. Each starts first in its turn."""
    names, seconds = list(contenders), {name: list[float]() for name in contenders}
    for number in range(rounds):
        order = names[number % len(names) :] + names[: number % len(names)]
        for name, (each, _) in one_round({name: contenders[name] for name in order}).items():
            seconds[name].append(each)
    return seconds


class Extra(NamedTuple):
    """A share of time, with its standard error."""

    share: float
    error: float

    def __format__(self, layout: str) -> str:
        return format(f"{self.share:+6.1%} ± {self.error:.1%}", layout)

    def exceeds(self, limit: float) -> bool:
        """By more than chance would explain."""
        return self.share - 2 * self.error > limit


def extra_time(first: Sequence[float], second: Sequence[float]) -> Extra:
    """How much longer the first takes, as the median over the rounds."""
    shares = [a / b - 1 for a, b in zip(first, second, strict=True)]
    # A median varies a quarter more than a mean.
    error = 1.25 * statistics.stdev(shares) / len(shares) ** 0.5 if len(shares) > 1 else 0
    return Extra(statistics.median(shares), error)
