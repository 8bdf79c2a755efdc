"""What `shmloader run` keeps of a process's loaders, which may be gone when it reports on them."""

from __future__ import annotations

import os
import weakref
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from shmloader._diagnostics.explain.profile import Profile
from shmloader._diagnostics.explain.report import summarize
from shmloader._diagnostics.explain.trace import Timeline, TraceWriter
from shmloader._diagnostics.explain.usage import Settings, Usage

_MOST_REPORTED = 8
_MOST_REMEMBERED = 1000


@dataclass
class Entry:
    """The totals of all loaders with the same settings, as when each epoch builds a new one."""

    timeline: Timeline | None = None
    usage: Usage = field(default_factory=Usage)
    profile: Profile = field(default_factory=Profile)


class Source(Protocol):
    """Whatever adds to an entry."""

    def bring_up_to_date(self) -> None: ...


class RunLog:
    """One process's entries, and its part of the trace."""

    def __init__(self, trace_path: Path | None) -> None:
        self.trace_path = trace_path
        self._writer = TraceWriter(trace_path) if trace_path else None
        self._entries: dict[Settings, Entry] = {}
        self._sources: weakref.WeakSet[Source] = weakref.WeakSet()

    def entry(self, settings: Settings, source: Source) -> Entry:
        self._sources.add(source)
        if settings not in self._entries:
            if len(self._entries) >= _MOST_REMEMBERED:
                del self._entries[self._longest_waits_first()[-1][0]]
            timeline = None
            if self._writer:
                self._writer.name_process(f"rank {settings.rank}")
                timeline = Timeline(self._writer, settings.dataset)
            self._entries[settings] = Entry(timeline)
        return self._entries[settings]

    def flush(self) -> None:
        if self._writer:
            self._writer.flush()

    def lines(self) -> list[str]:
        for source in list(self._sources):  # their epochs may still be open
            source.bring_up_to_date()
        used = [pair for pair in self._longest_waits_first() if pair[1].usage.batches]
        lines = [
            line
            for settings, entry in used[:_MOST_REPORTED]
            for line in summarize(entry.usage, settings, entry.profile)
        ]
        if len(used) > _MOST_REPORTED:
            lines.append(f"Training waited less for {len(used) - _MOST_REPORTED} more.")
        return lines

    def _longest_waits_first(self) -> list[tuple[Settings, Entry]]:
        return sorted(self._entries.items(), key=lambda pair: -pair[1].usage.wait_seconds)


_log: RunLog | None = None


def current() -> RunLog | None:
    return _log


def start(trace_path: Path | None = None) -> None:
    """Profile and remember every loader from now on. The trace must have been created."""
    global _log
    _log = RunLog(trace_path)


def finish() -> list[str]:
    """Stop, complete the trace, and return a few lines on each loader."""
    global _log
    log, _log = _log, None
    if log is None:
        return []
    log.flush()
    return log.lines()


def _start_afresh_in_child() -> None:
    if _log:
        start(_log.trace_path)


os.register_at_fork(after_in_child=_start_afresh_in_child)
