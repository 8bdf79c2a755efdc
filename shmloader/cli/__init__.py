"""The `shmloader` command."""

from __future__ import annotations

import os
import signal
import sys
from collections.abc import Sequence

from shmloader.cli._arguments import parse
from shmloader.cli._text import CommandError, printable

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    arguments = parse(argv)
    # Unwinding stops the measuring processes and removes the generated images.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    try:
        if arguments.command == "doctor":
            from shmloader.cli._doctor import doctor

            return doctor()
        from shmloader.cli._bench import bench

        return bench(arguments)
    except CommandError as error:
        print(f"shmloader {arguments.command}: {printable(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # Python would otherwise complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
