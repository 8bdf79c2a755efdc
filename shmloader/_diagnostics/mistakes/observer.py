"""Weighs, in the trainer, what a loader's epochs and workers show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from shmloader._diagnostics.mistakes.probe import Verdict, WorkerProbe
from shmloader._diagnostics.mistakes.repeated_samples import Samples
from shmloader._diagnostics.mistakes.same_draws import Draws
from shmloader._diagnostics.mistakes.set_epoch import OrderJudge
from shmloader._diagnostics.mistakes.stale_dataset import ChangeJudge, OwnChanges
from shmloader._diagnostics.mistakes.stuck_worker import StuckJudge
from shmloader._fetch.hook import Hook
from shmloader._runtime.epoch.progress import Progress
from shmloader._runtime.epoch.settings import Settings
from shmloader._runtime.pool.worker import Worker
from shmloader._warnings import DataWarning, warn

_MOST_EPOCHS_INSPECTED = 3  # and none after one has been finished


class MistakeHook(Hook):
    """One for each loader, which warns of each kind of mistake once."""

    def __init__(self) -> None:
        self._epoch = 0
        self._inspects = True
        self._warned: set[object] = set()
        self._first_with: dict[tuple[int, Draws | Samples], int] = {}  # a worker's id
        self._order, self._stuck = OrderJudge(), StuckJudge()
        self._changes: tuple[int, ChangeJudge] | None = None  # after the epoch of the launch

    def for_loading(self, settings: Settings) -> WorkerProbe | None:
        """Called once for each epoch, before `on_epoch`."""
        self._epoch += 1
        self._inspects &= self._epoch <= _MOST_EPOCHS_INSPECTED
        workers, sampler = settings.job.num_workers, settings.sampler
        if not workers:
            return None
        # Two batches tell a generator that is seeded alike for each sample, if there are two.
        # Only a stock sampler is asked, since another may draw numbers to find its length.
        is_stock = sampler.random_in_first_draw_only
        batches = sampler.length() if self._inspects and is_stock and sampler.length else None
        return WorkerProbe(
            settings.job,
            self._epoch,
            inspects=self._inspects,
            moves=1 if batches and batches < 2 * workers else 2,
            persistent=settings.persistent,
        )

    def on_epoch(self, settings: Settings, *, reuses_workers: bool, resumed: bool) -> None:
        if not reuses_workers:
            is_at_risk = settings.persistent and settings.job.num_workers
            self._changes = (self._epoch, ChangeJudge(settings.job)) if is_at_risk else None
        elif self._changes:
            self._changes[1].on_later_epoch(settings.job)
        if text := self._once("order", self._order.on_epoch(settings.sampler, resumed=resumed)):
            warn(DataWarning(text))

    def on_note(self, worker: int | None, note: tuple[int, list[Any]]) -> Warning | None:
        assert worker is not None
        launch, found = note
        texts = [text for finding in found if (text := self._weigh(launch, worker, finding))]
        return DataWarning("\n".join(texts)) if texts else None

    def on_long_wait(self, workers: Sequence[Worker]) -> None:
        if "stuck" not in self._warned and (
            text := self._once("stuck", self._stuck.check(workers))
        ):
            warn(DataWarning(text))

    def on_epoch_end(self, progress: Progress) -> None:
        delivered, finished = progress.delivered, progress.finished
        self._inspects &= not finished
        self._order.on_epoch_end(delivered, finished)

    def _weigh(self, launch: int, worker: int, finding: Any) -> str | None:
        if isinstance(finding, Verdict):
            return self._once(*finding)
        if isinstance(finding, OwnChanges):
            # Workers that had to be replaced as a whole have started from a later dataset.
            if self._changes and self._changes[0] == launch and OwnChanges not in self._warned:
                return self._once(OwnChanges, self._changes[1].check(finding))
            return None
        twin = self._first_with.setdefault((launch, finding), worker)
        if twin == worker:
            return None
        pair = f"Workers {min(twin, worker)} and {max(twin, worker)}"
        return self._once(type(finding), finding.describe(pair))

    def _once(self, kind: object, text: str | None) -> str | None:
        if text is None or kind in self._warned:
            return None
        self._warned.add(kind)
        return text
