"""The `shmloader` command."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence

from shmloader._diagnostics.explain.text import printable
from shmloader.cli._arguments import parse
from shmloader.cli._errors import CommandError

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    arguments = parse(argv)
    command = importlib.import_module(f"{__name__}._commands.{arguments.command}")
    try:
        status: int = command.run(arguments)
    except CommandError as error:
        print(f"shmloader {arguments.command}: {printable(str(error))}", file=sys.stderr)
        return 2
    return status
