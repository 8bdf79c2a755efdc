"""Errors as the commands show them."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Callable


class CommandError(Exception):
    """The command cannot go on. Its message is shown as one line, with no traceback."""


def one_line(error: BaseException) -> str:
    """An error's type and gist. A worker's error holds a traceback, which ends in the gist."""
    name = type(error).__name__
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    if not lines:
        return name
    has_traceback = any("Traceback (most recent call last)" in line for line in lines)
    gist = lines[-1] if has_traceback else lines[0]
    return gist if name in gist.partition(":")[0] else f"{name}: {gist}"


def until_interrupted(command: Callable[[], int]) -> int:
    """The command's status, or the shell's for Ctrl-C, SIGTERM or a closed pipe."""
    # Unwinding stops the measuring processes and removes the generated images.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        return command()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would otherwise complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
