"""Chooses each epoch's checks, and weighs in the trainer what they show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shmloader._diagnostics.mistakes import class_labels, class_weights
from shmloader._diagnostics.mistakes.busy_thread_pools import PoolCheck
from shmloader._diagnostics.mistakes.edited_samples import EditCheck
from shmloader._diagnostics.mistakes.empty_epoch import EmptyCheck, EmptyJudge, NoBatch
from shmloader._diagnostics.mistakes.loading import LoadingChecks
from shmloader._diagnostics.mistakes.repeated_samples import SampleCheck, SampleJudge, Samples
from shmloader._diagnostics.mistakes.same_draws import DrawCheck, DrawJudge, Drawn
from shmloader._diagnostics.mistakes.set_epoch import OrderJudge
from shmloader._diagnostics.mistakes.shared_files import FileCheck
from shmloader._diagnostics.mistakes.shared_sockets import SocketCheck
from shmloader._diagnostics.mistakes.stale_dataset import ChangeCheck, ChangeJudge, OwnChanges
from shmloader._diagnostics.mistakes.stuck_worker import StuckJudge
from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch.hook import Hook
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.worker import Worker
from shmloader._warnings import DataWarning, warn

_MOST_EPOCHS_INSPECTED = 3  # and fewer once they have been finished


class MistakeHook(Hook):
    """One for each loader. It warns of each kind of mistake once, and raises each time."""

    def __init__(self) -> None:
        self._epoch = self._inspected = self._finished = 0
        self._matches_torch = True
        self._warned: set[str] = set()
        self._order, self._stuck, self._empty = OrderJudge(), StuckJudge(), EmptyJudge()
        self._draws, self._samples = DrawJudge(), SampleJudge()
        self._changes: tuple[int, ChangeJudge] | None = None  # after the epoch of the launch
        self._edits: EditCheck | None = None  # without workers, it goes on from epoch to epoch

    def for_loading(self, settings: Settings) -> Hook:
        job = settings.job
        self._epoch += 1
        self._inspected += 1
        loading = LoadingChecks(job, self._epoch)
        if job.iterable:
            loading.checks.append(EmptyCheck(job))
        elif settings.persistent:
            loading.checks.append(EditCheck(job))
        elif not job.num_workers:
            self._edits = self._edits or EditCheck(job)
            loading.checks.append(self._edits)
        if job.num_workers:
            loading.checks += self._worker_checks(settings, loading.found)
        return loading

    def on_epoch(self, settings: Settings, *, reuses_workers: bool, resumed: bool) -> None:
        job = settings.job
        self._matches_torch = job.matches_torch
        if not reuses_workers:
            self._changes = (self._epoch, ChangeJudge(job)) if _may_go_stale(settings) else None
        elif self._changes:
            self._changes[1].on_later_epoch(job)
        self._empty.on_epoch(resumed=resumed)
        self._tell(self._order.on_epoch(settings.sampler, resumed=resumed))
        if self._inspected == 1 and not job.iterable:
            self._tell(class_weights.check(settings))
            self._tell(class_labels.check(job))

    def on_note(self, worker: int | None, note: tuple[int, list[Any]]) -> Exception | None:
        launch, found = note
        verdicts = [v for finding in found if (v := self._weigh(launch, worker or 0, finding))]
        return self._problem(verdicts)

    def on_long_wait(self, workers: Sequence[Worker]) -> None:
        if "stuck" not in self._warned:
            self._tell(self._stuck.check(workers))

    def on_epoch_end(self, progress: Progress) -> None:
        self._finished += progress.finished
        self._order.on_epoch_end(progress.delivered, progress.finished)
        self._tell(self._empty.on_epoch_end(progress))

    def _worker_checks(self, settings: Settings, found: list[Any]) -> list[Hook]:
        job, sampler = settings.job, settings.sampler
        checks: list[Hook] = [ChangeCheck(job)] if _may_go_stale(settings) else []
        if job.num_workers > 1:
            checks += FileCheck(job), SocketCheck(job, found)
        if self._inspected > _MOST_EPOCHS_INSPECTED:
            return checks
        if self._finished < 1 and job.num_workers > 1 and not job.auto:
            checks += [PoolCheck(job), SampleCheck(job)] if job.iterable else [PoolCheck(job)]
        # Workers of an iterable dataset rightly draw alike, to shuffle before they shard.
        if self._finished < 2 and not job.iterable and not job.seeds_samples:
            # Two batches tell a generator that is seeded alike for each sample, if there are two.
            # Only a stock sampler is asked, since another may draw numbers to find its length.
            is_stock = sampler.random_in_first_draw_only
            batches = sampler.length() if is_stock and sampler.length else None
            checks.append(DrawCheck(job, 1 if batches and batches < 2 * job.num_workers else 2))
        return checks

    def _weigh(self, launch: int, worker: int, finding: Any) -> Verdict | None:
        match finding:
            case Verdict():
                return finding
            case Drawn():
                return self._draws.check(launch, worker, finding)
            case Samples():
                return self._samples.check(launch, worker, finding)
            case NoBatch():
                self._empty.add(finding)
            # Workers that had to be replaced as a whole have started from a later dataset.
            case OwnChanges() if self._changes and self._changes[0] == launch:
                return None if "stale" in self._warned else self._changes[1].check(finding)
        return None

    def _tell(self, verdict: Verdict | None) -> None:
        if verdict and (problem := self._problem([verdict])):
            warn(problem)

    def _problem(self, verdicts: list[Verdict]) -> Exception | None:
        for _, text, severity in verdicts:
            if severity is Severity.FATAL:
                raise RuntimeError(text)
            if severity is Severity.WRONG and not self._matches_torch:
                # The next epoch is inspected as a first one, whether or not this one is finished.
                self._inspected, self._finished, self._edits = 0, -1, None
                return RuntimeError(text)
        new = {kind: text for kind, text, _ in reversed(verdicts) if kind not in self._warned}
        self._warned.update(new)
        return DataWarning("\n".join(reversed(new.values()))) if new else None


def _may_go_stale(settings: Settings) -> bool:
    """A loader that need not match torch replaces such workers."""
    return settings.persistent and settings.job.matches_torch
