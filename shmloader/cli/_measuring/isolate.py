"""Each measurement runs in a forked process of its own.

So none inherits another's heap, threads, descriptors or lazily opened files, and a crash costs
one row and not the whole run.
"""

from __future__ import annotations

import multiprocessing
import signal
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

from shmloader.cli._errors import CommandError, one_line

T = TypeVar("T")

_EXIT_SECONDS = 5


class MeasurementError(Exception):
    """The measuring process raised or died. The message is one line."""


class Child(Generic[T]):
    """A function that is running in a forked process."""

    def __init__(self, function: Callable[[], T]) -> None:
        context = multiprocessing.get_context("fork")
        self._reader, writer = context.Pipe(duplex=False)
        self._process = context.Process(target=_serve, args=(function, writer))
        self._process.start()
        writer.close()

    def result(self) -> T:
        try:
            # The pipe alone would not show a death, as the child's own workers hold it open.
            while self._process.is_alive() and not self._reader.poll(0.2):
                pass
            if not self._reader.poll():
                raise EOFError
            outcome: T | MeasurementError | CommandError = self._reader.recv()
        except EOFError:
            self._process.join()
            outcome = MeasurementError(_describe_exit(self._process.exitcode or 0))
        self._process.join(_EXIT_SECONDS)
        if isinstance(outcome, MeasurementError | CommandError):
            raise outcome
        return outcome

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._reader.close()


def isolated(function: Callable[[], T]) -> T:
    child = Child(function)
    try:
        return child.result()
    finally:
        child.close()


def _serve(function: Callable[[], Any], writer: Connection) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    warnings.filterwarnings("ignore", "This DataLoader will create")  # more workers than cores
    try:
        writer.send(function())
    except (MeasurementError, CommandError) as error:
        writer.send(error)
    except Exception as error:
        writer.send(MeasurementError(one_line(error)))
    except KeyboardInterrupt:
        pass  # the parent got it too


def _describe_exit(code: int) -> str:
    if code < 0:
        return f"the process was killed by {signal.Signals(-code).name}"
    return f"the process exited with status {code}"
