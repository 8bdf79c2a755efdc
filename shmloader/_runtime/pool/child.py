"""A process that the trainer waits for and ends, however it was started."""

from __future__ import annotations

import contextlib
import multiprocessing.process
import os
import select
import signal
import time
from typing import Any

from shmloader import _core
from shmloader._introspect.walk import NotWalked

# How long a worker may take to finish its batch and exit, so that a dataset that is writing a file
# is not cut off.
GRACE_SECONDS = 2.0


def is_ready(fd: int, seconds: float, event: int = select.POLLIN) -> bool:
    poller = select.poll()
    poller.register(fd, event)
    return bool(poller.poll(seconds * 1000))


class Child(NotWalked):
    """Wraps a started `multiprocessing.Process`, or an object with the same few members.

    No call waits without a bound, since a process in uninterruptible I/O cannot be made to exit.
    """

    def __init__(self, process: Any) -> None:
        self.process = process
        self.pid: int = process.pid
        self._pidfd: int | None = None
        # Unlike multiprocessing's sentinel, a pidfd is not kept open by the worker's own children.
        with contextlib.suppress(OSError):  # an old kernel, or no descriptor left
            self._pidfd = _core.pidfd_open(self.pid)
        self.exit_fd: int = process.sentinel if self._pidfd is None else self._pidfd

    def has_exited(self) -> bool:
        if self._pidfd is not None:
            return is_ready(self._pidfd, 0)
        return self.process.exitcode is not None or not _exists(self.pid)

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self.has_exited():
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            is_ready(self.exit_fd, min(left, 0.05))
        return True

    def signal(self, number: int) -> None:
        if not self.has_exited():
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def exit_code(self, grace: float = GRACE_SECONDS) -> int | None:
        """Kills the process unless it ends in time. Negative for a signal; None if unknown."""
        if not self.wait(grace):
            self.signal(signal.SIGKILL)
            self.wait(GRACE_SECONDS)
        if self.process.exitcode is None:
            self.process.join(0.5)  # a fork server reports a moment later
        code: int | None = self.process.exitcode
        return code

    def close(self) -> None:
        """Kill the process if it still runs, and release its descriptors."""
        try:
            code = self.exit_code(0)
            if code is None and isinstance(self.process, multiprocessing.process.BaseProcess):
                # With SIGCHLD ignored the kernel keeps no exit code, and multiprocessing would
                # hold the process and its two pipes for ever.
                self.process._popen.returncode = 255  # type: ignore[attr-defined]
            self.process.close()
        finally:
            self.disown()

    def disown(self) -> None:
        """Forget the process without touching it, as a forked copy of the trainer must."""
        # Or multiprocessing would terminate it when this process exits.
        multiprocessing.process._children.discard(self.process)  # type: ignore[attr-defined]
        pidfd, self._pidfd, self.process = self._pidfd, None, None
        if pidfd is not None:
            os.close(pidfd)


def _exists(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
