"""A job pickled once, for every worker that is spawned from it, now or later.

So all of them get the dataset as it was at launch, and none waits for another's copy.
"""

from __future__ import annotations

import os
import pickle
import types
import weakref
from collections.abc import Callable
from functools import partial
from multiprocessing import context, reduction
from typing import Any

from shmloader._fetch.job import Job
from shmloader._transport.memory.shared import SharedBytes, SharedWriter

# multiprocessing has reducers for these too, but only to make them picklable.
_NOT_HANDLES = (types.MethodType, types.MethodDescriptorType, types.WrapperDescriptorType, partial)

_received: list[Any] = []  # in a worker, the handles that its job refers to


class FrozenJob:
    """The job's bytes, beside the handles in it, such as shared tensors, that each worker needs
    pickled for itself. Pickle this only while multiprocessing starts a process."""

    def __init__(self, job: Job) -> None:
        self._handles: list[Any] = []
        try:
            self._bytes = self._dump(job)
        except Exception as error:
            if not isinstance(error, OSError | MemoryError):
                error.add_note(
                    f"The {self._culprit(job)} cannot be pickled, as the spawn and forkserver "
                    'start methods require. Change it, or pass multiprocessing_context="fork".'
                )
            raise

    def thaw(self) -> Job:
        _received[:] = self._handles
        job: Job = pickle.loads(self._bytes.view)
        return job

    def _dump(self, value: Any) -> SharedBytes:
        # Locks and queues let themselves be pickled only while a process is being started.
        context.set_spawning_popen(_AnyProcess(self._handles))  # type: ignore[arg-type]
        try:
            with SharedWriter() as writer:
                _Pickler(writer, self._handles).dump(value)
                return writer.finish()
        finally:
            context.set_spawning_popen(None)

    def _culprit(self, job: Job) -> str:
        for name in ("collate_fn", "worker_init_fn"):
            try:
                self._dump(getattr(job, name))
            except Exception:
                return name
        return "dataset"


class _Descriptor:
    """Keeps a descriptor open, and passes it to each process that this is pickled for."""

    def __init__(self, fd: int) -> None:
        self._fd = os.dup(fd)
        weakref.finalize(self, os.close, self._fd).atexit = False

    def __reduce__(self) -> tuple[Any, ...]:
        return _itself, (reduction.DupFd(self._fd),)


class _Handle:
    """Unpickles as the handle that each worker is sent for itself."""

    def __init__(self, handles: list[Any], value: Any) -> None:
        self._number = len(handles)
        handles.append(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _received_handle, (self._number,)


class _AnyProcess:
    """Stands where multiprocessing expects the process that is being started."""

    def __init__(self, handles: list[Any]) -> None:
        self._handles = handles

    def duplicate_for_child(self, fd: int) -> int:
        return fd

    def DupFd(self, fd: int) -> _Handle:
        return _Handle(self._handles, _Descriptor(fd))


class _Pickler(reduction.ForkingPickler):
    def __init__(self, file: Any, handles: list[Any]) -> None:
        super().__init__(file)
        self._handles = handles
        registered: dict[type, Callable[..., Any]] = self._extra_reducers  # type: ignore[attr-defined]
        self._kinds = set(registered).difference(_NOT_HANDLES)

    def reducer_override(self, value: Any) -> Any:
        if type(value) not in self._kinds:
            return NotImplemented
        return _Handle(self._handles, value).__reduce__()


def _received_handle(number: int) -> Any:
    return _received[number]


def _itself(value: Any) -> Any:
    return value
