"""What `shmloader run` does inside the script's own processes."""

from __future__ import annotations

import atexit
import functools
import importlib
import multiprocessing.util
import os
import sys
from pathlib import Path
from types import ModuleType

from shmloader._diagnostics.explain import run_log
from shmloader._fetch.info import worker_info

TRACE_VARIABLE = "SHMLOADER_RUN_TRACE"


def after_import(module: ModuleType) -> None:
    """Called once each for shmloader, torch and Accelerate, when the script has imported them."""
    _start_log()
    if module.__name__ == "torch":
        # Accelerate may be the one that is importing torch, and so be incomplete still.
        _enabled().enable({}, watch_for_accelerate=False)
    elif module.__name__ == "accelerate":
        _enabled().add_accelerate()


def _enabled() -> ModuleType:
    return importlib.import_module("shmloader.torch._enabled")


@functools.cache
def _start_log() -> None:
    trace = os.environ.get(TRACE_VARIABLE)
    run_log.start(Path(trace) if trace else None)
    atexit.register(_print_summary)
    # The children that multiprocessing forks end without atexit.
    multiprocessing.util.register_after_fork(_print_summary, _print_when_child_ends)


def _print_when_child_ends(_: object) -> None:
    multiprocessing.util.Finalize(None, _print_summary, exitpriority=0)


def _print_summary() -> None:
    lines = run_log.finish()
    if lines and worker_info() is None and sys.stderr and not sys.stderr.closed:
        # In one piece, so that the lines of several ranks do not mix.
        sys.stderr.write("".join(f"{line}\n" for line in lines))
        sys.stderr.flush()
