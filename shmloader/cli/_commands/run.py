"""`shmloader run`: become the user's program, with shmloader set to join it.

The process is replaced and not wrapped, so arguments, signals and the exit status are the
program's own. What joins it travels in the environment, which the ranks that it starts inherit.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from shmloader._diagnostics.explain import trace
from shmloader._options import CACHE_VARIABLE
from shmloader.cli import _startup
from shmloader.cli._errors import CommandError
from shmloader.cli._in_script import TRACE_VARIABLE

_NATIVE = {"true": "1", "false": "0", "close": "close", "verify": "verify"}


def run(arguments: argparse.Namespace) -> NoReturn:
    command = _command(arguments.program, is_module=arguments.module)
    folders = [str(Path(_startup.__file__).parent), os.environ.get("PYTHONPATH")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    if arguments.trace is not None:
        environment[TRACE_VARIABLE] = str(_create_trace(arguments.trace))
    if arguments.cache is not None:
        environment[CACHE_VARIABLE] = arguments.cache
    if arguments.native is not None:
        environment["SHMLOADER_NATIVE"] = _NATIVE[arguments.native]
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)  # Python ignores these, and exec would pass that on
    try:
        os.execvpe(command[0], command, environment)
    except OSError as error:
        raise CommandError(f"cannot run {command[0]}: {error.strerror}") from error


def _command(words: list[str], *, is_module: bool) -> list[str]:
    words = words[1:] if words[:1] == ["--"] else words
    if not words:
        raise CommandError("name what to run: train.py, -m module, or a command such as torchrun")
    if is_module:
        return [sys.executable, "-m", *words]
    if not words[0].endswith(".py") and shutil.which(words[0]):
        return words
    if not os.path.exists(words[0]):
        raise CommandError(f"there is no script or command called {words[0]}")
    return [sys.executable, *words]


def _create_trace(path: Path) -> Path:
    # Without its value, --trace takes the script's name, and the script would be overwritten.
    if path.suffix == ".py":
        raise CommandError(f"--trace would overwrite {path}: name a file such as trace.json")
    try:
        trace.create(path)
    except OSError as error:
        raise CommandError(f"cannot write the trace to {path}: {error.strerror}") from error
    return path.absolute()
