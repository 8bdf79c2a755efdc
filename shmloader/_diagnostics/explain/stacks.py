"""Names the piece of the user's code that a call stack is in."""

from __future__ import annotations

import os
import sysconfig
from enum import Enum, auto
from functools import lru_cache
from pathlib import Path
from types import FrameType, ModuleType
from typing import NamedTuple

from shmloader._diagnostics.explain.call_sites import called_at

# A transform does its work in one of these methods.
_CALL_METHODS = ("__call__", "forward")
_OURS = os.path.join(Path(__file__).parents[2], "")
_BUILT_IN_DATASETS = os.path.join(_OURS, "cli", "")
_IMAGE_CODE = tuple(os.path.join(_OURS, name, "") for name in ("_image", "vision"))
_INSTALLED = {"site-packages", "dist-packages"}
_STANDARD = os.path.join(sysconfig.get_path("stdlib"), "")


class Place(NamedTuple):
    """A line of a function, and the transform or library function that it was calling, or ""."""

    function: str
    file: str
    line: int
    callee: str
    library: str = ""  # the package whose code is running, where that is known
    by_user: bool = True  # whether the user wrote `function`


LOADER = Place("shmloader's own work", "", 0, "", by_user=False)
IMAGES = Place("decoding and transforming images, in native code", "", 0, "", by_user=False)
AWAITING = Place("waiting for async reads", "", 0, "", by_user=False)


class _Owner(Enum):
    """Whose code a file holds."""

    USER = auto()
    LIBRARY = auto()
    PYTHON = auto()
    SHMLOADER = auto()


def locate(leaf: FrameType, position: tuple[int, int], task: FrameType) -> Place:
    """Where the stack that ends in `leaf` is, counting only calls made since `task` was current.

    That is the innermost function that the user wrote or, if a library wrote the whole dataset,
    the library's innermost `__getitem__` above any transform, or else its outermost function.
    `position` is the instruction and the line at which `leaf` was seen.
    """
    # A forked worker still has the training script's frames below its own.
    earlier = set(_outwards(task))
    stack = [frame for frame in _outwards(leaf) if frame not in earlier]
    frames = [frame for frame in stack if _owner(frame) is not _Owner.SHMLOADER]
    if not frames:
        return (
            IMAGES if any(f.f_code.co_filename.startswith(_IMAGE_CODE) for f in stack) else LOADER
        )
    owners = [_owner(frame) for frame in frames]
    innermost = [_package(frame.f_globals) for frame in frames[:2]]
    if innermost == ["selectors", "asyncio"] and set(owners) == {_Owner.PYTHON}:
        return AWAITING
    depth = owners.index(_Owner.USER) if _Owner.USER in owners else _library_entry(frames)
    transforms = [
        frame
        for frame, owner in zip(frames[:depth], owners, strict=False)
        if owner is _Owner.LIBRARY and frame.f_code.co_name in _CALL_METHODS
    ]
    frame = frames[depth]
    offset, line = position if frame is leaf else (frame.f_lasti, frame.f_lineno or 0)
    if depth:
        callee = _class_name(transforms[0]) if transforms else _name(frames[depth - 1])
        library = _package(frames[depth - 1].f_globals)
    else:
        callee = called_at(frame.f_code, offset)
        module = frame.f_globals.get(callee.partition(".")[0])
        library = _package(vars(module)) if isinstance(module, ModuleType) else ""
    by_user = owners[depth] is _Owner.USER
    library = library if by_user else _package(frame.f_globals)
    return Place(_name(frame), frame.f_code.co_filename, line, callee, library, by_user)


def _name(frame: FrameType) -> str:
    return frame.f_code.co_qualname.rpartition("<locals>.")[2]


def _package(namespace: dict[str, object]) -> str:
    return str(namespace.get("__name__", "")).partition(".")[0]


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
    is_method = receiver is not None and "." in _name(frame)
    return type(receiver).__name__ if is_method else code.co_qualname


def _owner(frame: FrameType) -> _Owner:
    file = frame.f_code.co_filename
    # Code without a file was typed in, or else generated, as a dataclass's `__init__` is.
    if file.startswith("<") and frame.f_globals.get("__name__") != "__main__":
        return _Owner.PYTHON
    return _owner_of_file(file)


@lru_cache(maxsize=4096)
def _owner_of_file(file: str) -> _Owner:
    if file.startswith(_OURS) and not file.startswith(_BUILT_IN_DATASETS):
        return _Owner.SHMLOADER
    if _INSTALLED.intersection(file.split(os.sep)):
        return _Owner.LIBRARY
    return _Owner.PYTHON if file.startswith(_STANDARD) else _Owner.USER
