"""Whether a dead worker can be replaced without changing a batch."""

from __future__ import annotations

import signal
from collections import Counter

from shmloader._fetch.dataset_state import traits_of
from shmloader._fetch.job import Job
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
        if obstacle := self._obstacle(worker, code):
            raise RuntimeError(
                f"DataLoader {who} exited unexpectedly: it {what}. "
                f"{obstacle}\n{worker.process.written_stack()}".rstrip()
            )
        self._restarts += 1
        how = "from the dataset's own state" if self._job.iterable else "and no sample is lost"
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
        reason = self._why_position_is_lost(worker) if self._job.iterable else None
        return reason and f"It is not restarted: {reason}."

    def _why_position_is_lost(self, worker: Worker) -> str | None:
        traits = traits_of(self._job.dataset)
        under_way = any(each.state.done for each in worker.passes.values())
        mid_pass = worker.state.next_epoch().abandoned
        if worker.state.dataset_state is None and (under_way or mid_pass or not traits.has_state):
            return "an iterable dataset needs working state_dict() and load_state_dict() for that"
        if len(worker.passes) > 1:
            return "two iterators share its dataset's state"
        if mid_pass and not under_way and not traits.starts_afresh:
            return (
                "its last epoch was abandoned, and only the dataset knew where the next one starts"
            )
        return None


def _describe_exit(code: int | None) -> str:
    if code is None:
        return "has gone"
    if code >= 0:
        return f"ended with exit code {code}"
    name = next((each.name for each in signal.Signals if each == -code), -code)
    hint = " (perhaps for lack of memory)" if code == -signal.SIGKILL else ""
    return f"was killed by signal {name}{hint}"
