"""The Python function that a trace writes: it checks what the trace relied on, and reads a batch.

A trace sees one sample. All that it reads from the dataset, it also writes down as a line that
reads the same again, with a guard that nothing has changed. So a plan holds none of the data.
"""

from __future__ import annotations

import functools
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any, NoReturn

import numpy as np

from shmloader._accel import costs
from shmloader._batched import runtime
from shmloader._batched.runtime import Unprovable

MISSING: Any = object()
MOST_LINES = 3000
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_NAMES = {"np": np, "runtime": runtime, "Unprovable": Unprovable, "MISSING": MISSING}


class TracedGlobals(dict[str, Any]):
    """The globals of the dataset's functions during a trace, by which their frames are known."""


def site_among(frames: Iterable[tuple[FrameType, int]], inside: Any = None) -> str:
    """The innermost line of the user's own, or else the outermost, given the innermost first.

    `inside` is a file and a line in a function that the innermost was about to call.
    """
    lines = [inside] if inside else []
    lines += [
        (frame.f_code.co_filename, line)
        for frame, line in frames
        if isinstance(frame.f_globals, TracedGlobals)
    ]
    own = [each for each in lines if not each[0].startswith((*_INSTALLED, "<frozen"))]
    return "{}, line {}".format(*(own or lines[-1:])[0]) if lines else ""


def traced_frames() -> list[tuple[FrameType, int]]:
    frames: list[tuple[FrameType, int]] = []
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame is not tracing.outermost:
        if isinstance(frame.f_globals, TracedGlobals):
            frames.append((frame, frame.f_lineno))
        frame = frame.f_back
    return frames


def can_be_patched(kind: type) -> bool:
    return not kind.__flags__ & 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


class Program:
    """The lines of `plan(dataset, index, make)`, in which `count` is the number of samples."""

    def __init__(self) -> None:
        self.names: dict[str, Any] = dict(_NAMES)
        self.names_by_id: dict[int, str] = {}
        self.lines: list[tuple[str, str]] = []  # each with the place in the user's code
        self.site = ""  # for what happens outside the user's functions
        self.cost = costs.PLAN  # microseconds for a batch
        self.saved = 0.0  # microseconds for each sample
        self.pending: dict[int, Callable[[], object]] = {}  # checks that no line has made yet
        self.compares_to_booleans = self.has_booleans = False
        self._results: dict[str, str] = {}
        self._class_guards: dict[str, None] = {}
        self._spaces: dict[type, str] = {}  # the names of live views of what classes hold

    def add(self, line: str, cost: float, *, may_fail: bool) -> None:
        if len(self.lines) >= MOST_LINES:
            refuse("it takes too many steps")
        self.lines.append((line, (may_fail and site_among(traced_frames())) or self.site))
        self.cost += cost

    def assign(self, expression: str, cost: float, *, may_fail: bool) -> str:
        if expression not in self._results:
            name = self._results[expression] = f"v{len(self._results)}"
            self.add(f"{name} = {expression}", cost, may_fail=may_fail)
        return self._results[expression]

    def check(self, line: str, cost: float, *, may_fail: bool) -> None:
        if line not in self._results:
            self._results[line] = ""
            self.add(line, cost, may_fail=may_fail)

    def class_attribute(self, kind: type, name: str, after: type | None = None) -> Any:
        """What the class or a base holds under the name, or MISSING. Nobody's code runs."""
        bases = kind.__mro__
        if can_be_patched(kind):
            self._class_guards[f"{named(kind)}.__mro__ is {named(bases)}"] = None
        for base in bases[bases.index(after) + 1 :] if after else bases:
            found = vars(base).get(name, MISSING)
            if can_be_patched(base):
                if base not in self._spaces:
                    self._spaces[base] = named(vars(base))
                space = self._spaces[base]
                if found is MISSING:
                    self._class_guards[f"{name!r} not in {space}"] = None
                else:
                    self._class_guards[f"{space}.get({name!r}) is {named(found)}"] = None
            if found is not MISSING:
                return found
        return MISSING

    def compile(self, result: str) -> tuple[Callable[..., Any], list[str]]:
        """The function, which gives None if a guard fails, and the site of each of its lines."""
        guards = [*self._class_guards] or ["True"]
        self.cost += costs.PLAN_GUARD * len(guards) / 2
        head = [f"if not ({' and '.join(guards)}): return None", "count = len(index)"]
        body = [*head, *[line for line, _ in self.lines], f"return {result}"]
        exec(_compiled("\n    ".join(["def plan(dataset, index, make):", *body])), self.names)
        sites = [*[self.site] * (2 + len(head)), *[site for _, site in self.lines], self.site]
        return self.names.pop("plan"), sites


@functools.lru_cache(maxsize=64)
def _compiled(source: str) -> CodeType:
    return compile(source, "<shmloader: the plan of a batch>", "exec")


class _Tracing(threading.local):
    program: Program
    outermost: FrameType | None = None


tracing = _Tracing()


def refuse(cause: str) -> NoReturn:
    raise Unprovable(cause)


def named(value: Any) -> str:
    """The name under which the plan holds this very object."""
    program = tracing.program
    name = program.names_by_id.setdefault(id(value), f"k{len(program.names)}")
    program.names[name] = value
    return name


def load(expression: str) -> str:
    """The name of something that is read from the dataset, and that a guard will check."""
    return tracing.program.assign(expression, costs.PLAN_GUARD, may_fail=False)


def step(expression: str, cost: float = costs.PLAN_STEP) -> str:
    """The name of something that is computed for each batch. It must have no effect."""
    return tracing.program.assign(expression, cost, may_fail=True)


def guard(condition: str) -> None:
    """Unless this holds, the dataset has changed and needs another plan."""
    line = f"if not ({condition}): return None"
    tracing.program.check(line, costs.PLAN_GUARD, may_fail=False)


def require(condition: str, cause: str) -> None:
    """Unless this holds, the batch is loaded sample by sample."""
    line = f"if not ({condition}): raise Unprovable({str(cause)!r})"
    tracing.program.check(line, costs.PLAN_STEP, may_fail=True)


def saves(microseconds: float) -> None:
    """Note what a sample no longer costs, or with a negative amount, what it costs in the plan."""
    tracing.program.saved += microseconds
