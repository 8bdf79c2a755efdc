"""Names the piece of the user's code that a call stack is in."""

from __future__ import annotations

import os
import site
import sysconfig
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import NamedTuple

# A transform does its work in one of these methods.
_CALL_METHODS = ("__call__", "forward")
_OURS = os.path.join(Path(__file__).parents[2], "")
_BUILT_IN_DATASETS = os.path.join(_OURS, "cli", "")
_INSTALLED = tuple(
    os.path.join(folder, "") for folder in (*site.getsitepackages(), site.getusersitepackages())
)
_STANDARD = (os.path.join(sysconfig.get_path("stdlib"), ""), "<frozen ")


class Place(NamedTuple):
    """A line of a function, and the transform or library function that it was calling, or ""."""

    function: str
    file: str
    line: int
    callee: str


LOADER = Place("shmloader's own work", "", 0, "")


class _Owner(Enum):
    """Whose code a file holds."""

    USER = auto()
    LIBRARY = auto()
    PYTHON = auto()
    SHMLOADER = auto()


def locate(leaf: FrameType, task: FrameType) -> Place:
    """Where the stack that ends in `leaf` is, counting only calls made since `task` was current.

    That is the innermost function that the user wrote or, if a library wrote the whole dataset,
    the library's innermost `__getitem__` above any transform, or else its outermost function.
    """
    # A forked worker still has the training script's frames below its own.
    earlier = set(_outwards(task))
    frames = [
        frame
        for frame in _outwards(leaf)
        if frame not in earlier and _owner(frame.f_code.co_filename) is not _Owner.SHMLOADER
    ]
    if not frames:
        return LOADER
    owners = [_owner(frame.f_code.co_filename) for frame in frames]
    depth = owners.index(_Owner.USER) if _Owner.USER in owners else _library_entry(frames)
    transforms = [
        frame
        for frame, owner in zip(frames[:depth], owners, strict=False)
        if owner is _Owner.LIBRARY and frame.f_code.co_name in _CALL_METHODS
    ]
    callee = ""
    if transforms:
        callee = _class_name(transforms[0])
    elif depth:
        callee = frames[depth - 1].f_code.co_qualname
    frame = frames[depth]
    name = frame.f_code.co_qualname.rpartition("<locals>.")[2]
    return Place(name, frame.f_code.co_filename, frame.f_lineno or 0, callee)


def _outwards(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames


def _library_entry(frames: list[FrameType]) -> int:
    """Skip wrappers such as `Subset`, whose `__getitem__` only calls that of another dataset."""
    depth = len(frames) - 1
    while depth and frames[depth - 1].f_code.co_name in ("__getitem__", "<listcomp>"):
        depth -= 1
    return depth


def _class_name(frame: FrameType) -> str:
    """The object's own class: many transforms inherit the method from one base class."""
    code = frame.f_code
    receiver = frame.f_locals.get(code.co_varnames[0]) if code.co_argcount else None
    is_method = receiver is not None and "." in code.co_qualname.rpartition("<locals>.")[2]
    return type(receiver).__name__ if is_method else code.co_qualname


@lru_cache(maxsize=4096)
def _owner(file: str) -> _Owner:
    if file.startswith(_OURS) and not file.startswith(_BUILT_IN_DATASETS):
        return _Owner.SHMLOADER
    if file.startswith(_INSTALLED):
        return _Owner.LIBRARY
    return _Owner.PYTHON if file.startswith(_STANDARD) else _Owner.USER
