"""Workers read a file that was open before the fork, and that they cannot open again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from typing import Any

from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch.hook import Hook
from shmloader._fetch.inherited_files import still_shared, still_to_open
from shmloader._fetch.job import Job
from shmloader._introspect import descriptors
from shmloader._introspect.shared_handles import held_handles
from shmloader._random.rng import Generator


class FileCheck(Hook):
    """In a worker. It watches for as long as there is, or may yet be, such a file."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        self.watches_tasks = bool(still_shared or still_to_open)

    def after_task(self, indices: Any) -> list[Verdict]:
        file = next((file for file in still_shared if file.has_moved()), None)
        if file is None:
            self.watches_tasks = bool(still_shared or still_to_open)
            return []
        still_shared.remove(file)
        paths = [each.path for each in held_handles(self._job.roots()) if each.fd == file.fd]
        name = f"descriptor {file.fd}"
        with contextlib.suppress(OSError):  # no /proc
            name = os.readlink(f"{descriptors.FOLDER}/{file.fd}")
        text = (
            f"Workers share one position in {', '.join([*paths[:1], name])}, which was open before "
            "the fork and cannot be opened again. So they can read each other's bytes. Read it "
            "with os.pread() or mmap, which use no position."
        )
        # If the dataset is not seen to hold it, it may be the trainer that has moved.
        return [Verdict("shared file", text, Severity.FATAL if paths else Severity.SUSPECT)]
