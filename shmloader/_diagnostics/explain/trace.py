"""A timeline in Chrome's trace format, which any number of processes add to.

The file is one JSON array. A writer locks it and writes over its closing bracket, so it is whole
between writes, even if the job is killed. Times are `time.perf_counter()`, one clock for all
processes of a machine.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import os
import threading
import warnings
from pathlib import Path
from typing import Any, Protocol

MAX_BYTES = 64_000_000
# So that a long training epoch leaves room for the other loaders and ranks.
MAX_BATCHES_A_LOADER = 10_000
_EVENTS_A_WRITE = 1000
_VERSION = 1
_END = b"\n]\n"
_STAGES = ("dataset", "collation", "copying")


class Batch(Protocol):
    """What a timeline needs to know of a delivered batch."""

    @property
    def worker(self) -> int | None: ...
    @property
    def wait_started(self) -> float: ...
    @property
    def wait_ended(self) -> float: ...
    @property
    def task_started(self) -> float: ...
    @property
    def seconds(self) -> tuple[float, float, float]: ...
    @property
    def slowest(self) -> tuple[Any, float] | None: ...
    @property
    def bytes(self) -> int: ...


def create(path: Path) -> None:
    """Make the file, or empty it. Call it once, before any process writes."""
    header = {"ph": "M", "name": "shmloader", "pid": 0, "tid": 0, "args": {"version": _VERSION}}
    path.write_bytes(b"[\n" + json.dumps(header).encode() + _END)


class TraceWriter:
    """One process's part of the file. It stops, with one warning, if the file cannot take more."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._pid = os.getpid()
        self._events: list[dict[str, Any]] = []
        self._track_numbers = itertools.count(1)
        self._writing = threading.Lock()
        self.stopped = False

    def name_process(self, name: str) -> None:
        self.add("M", "process_name", 0, args={"name": name})

    def new_track(self, name: str) -> int:
        track = next(self._track_numbers)
        self.add("M", "thread_name", track, args={"name": name})
        self.add("M", "thread_sort_index", track, args={"sort_index": track})
        return track

    def span(self, name: str, track: int, start: float, end: float, **details: Any) -> None:
        # Whole microseconds, so that rounding cannot push a span out of the one around it.
        begin, finish = int(start * 1e6), int(end * 1e6)
        self.add("X", name, track, ts=begin, dur=finish - begin, args=details)

    def add(self, phase: str, name: str, track: int, **more: Any) -> None:
        self._events.append({"ph": phase, "name": name, "pid": self._pid, "tid": track, **more})
        if len(self._events) >= _EVENTS_A_WRITE:
            self.flush()

    def flush(self) -> None:
        # The file's lock keeps out other processes, but not a thread or a garbage collection.
        if not self._writing.acquire(blocking=False):
            return
        try:
            events = self._events[:]
            del self._events[: len(events)]  # another thread may be adding to them
            if events and not self.stopped:
                self._append(b",\n" + json.dumps(events, separators=(",", ":"))[1:-1].encode())
        except OSError as error:
            self.stopped = True
            text = f"shmloader adds no more to the trace {self._path}: {error.strerror or error}"
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        finally:
            self._writing.release()

    def _append(self, data: bytes) -> None:
        with open(self._path, "r+b", buffering=0) as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            end = file.seek(-len(_END), os.SEEK_END)
            if end + len(data + _END) > MAX_BYTES:
                raise OSError(f"it has reached its limit of {MAX_BYTES // 10**6} MB")
            if file.write(data + _END) < len(data + _END):
                file.truncate(end)
                os.pwrite(file.fileno(), _END, end)
                raise OSError("there is no room for it on the disk")


class Timeline:
    """The tracks of all loaders with the same settings: the trainer's waits, and workers' tasks."""

    def __init__(self, writer: TraceWriter, name: str) -> None:
        self._writer = writer
        self._name = name
        self._track_ends: dict[str, dict[int, float]] = {}  # by title: when each track is free
        self._choosing = threading.Lock()  # loaders may run on several threads
        self._batches = 0

    def add(self, batch: Batch) -> bool:
        """Returns whether there is room for more."""
        writer, number = self._writer, self._batches
        if number >= MAX_BATCHES_A_LOADER or writer.stopped:
            return False
        self._batches += 1
        waits = self._free_track("trainer", batch.wait_started, batch.wait_ended)
        writer.span("wait", waits, batch.wait_started, batch.wait_ended, batch=number)
        edges = list(itertools.accumulate(batch.seconds, initial=batch.task_started))
        if batch.worker is None:
            track, edges = waits, [min(max(e, batch.wait_started), batch.wait_ended) for e in edges]
        else:
            track = self._free_track(f"worker {batch.worker}", edges[0], edges[-1])
        details: dict[str, Any] = {"batch": number, "bytes": batch.bytes}
        if batch.slowest:
            index, seconds = batch.slowest
            details |= {"slowest sample": repr(index), "its ms": round(seconds * 1e3, 3)}
        writer.span("batch", track, edges[0], edges[-1], **details)
        for stage, (start, end) in zip(_STAGES, itertools.pairwise(edges), strict=True):
            if end - start >= 1e-6:
                writer.span(stage, track, start, end)
        if self._batches == MAX_BATCHES_A_LOADER:
            note = f"only the first {MAX_BATCHES_A_LOADER:,} batches are traced"
            writer.add("i", note, waits, ts=int(batch.wait_ended * 1e6), s="t")
        return True

    def _free_track(self, title: str, start: float, end: float) -> int:
        """Spans on a track must nest, so loaders or iterators that run at once get more tracks."""
        with self._choosing:
            ends = self._track_ends.setdefault(title, {})
            track = next((each for each, free in ends.items() if free <= start), None)
            if track is None:
                count = f" ({len(ends) + 1})" if ends else ""
                track = self._writer.new_track(f"{self._name}: {title}{count}")
            ends[track] = end
        return track
