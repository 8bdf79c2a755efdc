"""Tells a worker that is blocked, as on storage, from one that only lacks a core."""

from __future__ import annotations

import contextlib
import os
import weakref


class CpuWait:
    """How long the thread that made this has been ready to run without a core."""

    def __init__(self) -> None:
        self._fd = None
        with contextlib.suppress(OSError):
            # It stays open, because opening it would cost a cheap batch a tenth of its time.
            self._fd = os.open("/proc/thread-self/schedstat", os.O_RDONLY)
            weakref.finalize(self, os.close, self._fd)

    def seconds(self) -> float:
        """0 where the system does not say."""
        return 0.0 if self._fd is None else int(os.pread(self._fd, 80, 0).split()[1]) * 1e-9
