"""Whether a dead worker can be replaced without changing a batch."""

from __future__ import annotations

import signal
from collections import Counter

from shmloader._fetch.job import Job
from shmloader._introspect.shared_handles import shared_handles
from shmloader._runtime.pool.worker import Worker
from shmloader._transport.messages import NO_SAMPLE


class RestartPolicy:
    """Counts an epoch's deaths, in all and by the sample that each worker was loading."""

    def __init__(self, job: Job, allowed: int) -> None:
        self._job, self._allowed = job, allowed
        self._restarts = 0
        self._crashes: Counter[tuple[int, int]] = Counter()

    def begin_epoch(self) -> None:
        self._restarts = 0
        self._crashes.clear()

    def allow(self, worker: Worker, code: int | None) -> str:
        """The warning with which the worker is replaced. Raises if it cannot be."""
        who = f"worker {worker.id} (pid {worker.process.pid})"
        what = f"{_describe_exit(code)} while {worker.activity()}"
        worker.last_death = f"DataLoader {who} exited unexpectedly: it {what}."
        if obstacle := self._obstacle(worker, code):
            stack = worker.process.written_stack()
            raise RuntimeError(f"{worker.last_death} {obstacle}\n{stack}".rstrip())
        self._restarts += 1
        how = "and no sample is lost"
        if self._job.iterable:
            how = "and what it loads again is compared with what it had delivered"
        return (
            f"shmloader {who} {what}. It is restarted, {how} "
            f"(restart {self._restarts} of {self._allowed} this epoch)."
        )

    def _obstacle(self, worker: Worker, code: int | None) -> str | None:
        if not worker.process.greeted and code is not None and code >= 0:
            return (
                "Its own error is printed above. Under spawn and forkserver, a script must keep "
                'its work under `if __name__ == "__main__":`.'
            )
        position = worker.position()
        if position is not None and position[1] != NO_SAMPLE:
            sample = position[0].id, position[1]
            self._crashes[sample] += 1
            # SIGKILL mostly comes from outside, and may hit one sample twice by chance.
            if self._crashes[sample] >= (3 if code == -signal.SIGKILL else 2):
                return f"This sample has now killed its worker {self._crashes[sample]} times."
        if self._restarts >= self._allowed:
            return f"It is not restarted: max_restarts={self._allowed} an epoch."
        if self._job.iterable and len(worker.passes) > 1:
            return "It is not restarted: two iterators share its dataset's state."
        if handles := shared_handles(self._job.roots()):
            return (
                f"It is not restarted: the workers share {', '.join(handles[:3])}, which it may "
                "have left locked or taken samples from. To allow restarts, let each worker open "
                "its own, in worker_init_fn or at first use."
            )
        return None


def not_restarted(death: str, reason: str) -> RuntimeError:
    return RuntimeError(f"{death} It is not restarted: {reason}")


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "has gone"
    if code >= 0:
        return f"ended with exit code {code}"
    name = next((each.name for each in signal.Signals if each == -code), -code)
    hint = " (perhaps for lack of memory)" if code == -signal.SIGKILL else ""
    return f"was killed by signal {name}{hint}"
