"""Finding an image folder's files, and keeping the list where forked workers do not copy it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, MutableSequence, Sequence
from typing import Any

EXTENSIONS = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


def is_stray(name: str) -> bool:
    """Left by an editor, a file manager, a zip archiver or a NAS."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def find_files(folder: str, is_valid: Callable[[str], bool]) -> Iterator[str]:
    """In torchvision's order: folders sorted by their whole path, then files by name."""
    found = []
    for parent, children, names in os.walk(folder, followlinks=True):
        children[:] = [
            child for child in children if not is_stray(child) and not _loops(parent, child)
        ]
        found.append((parent, names))
    for parent, names in sorted(found):
        paths = (os.path.join(parent, name) for name in sorted(names) if not is_stray(name))
        yield from filter(is_valid, paths)


def _loops(parent: str, child: str) -> bool:
    """Is this a link back to a folder on the way here?"""
    path = os.path.join(parent, child)
    if not os.path.islink(path):
        return False
    while parent != (above := os.path.dirname(parent)):
        if os.path.samefile(parent, path):
            return True
        parent = above
    return False


class Samples(MutableSequence[Any]):
    """A list of (path, class index) that all processes share. Editing makes it a private list."""

    def __init__(self, items: Sequence[Any]) -> None:
        self._items = items

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._items[index]

    def _editable(self) -> list[Any]:
        if not isinstance(self._items, list):
            self._items = list(self._items)
        return self._items

    def __setitem__(self, index: Any, value: Any) -> None:
        self._editable()[index] = value

    def __delitem__(self, index: Any) -> None:
        del self._editable()[index]

    def insert(self, index: int, value: Any) -> None:
        self._editable().insert(index, value)

    def sort(self, **options: Any) -> None:
        self._editable().sort(**options)

    def copy(self) -> list[Any]:
        return list(self)

    __copy__ = copy

    def __add__(self, other: Iterable[Any]) -> list[Any]:
        return [*self, *other]

    def __radd__(self, other: Iterable[Any]) -> list[Any]:
        return [*other, *self]

    def __mul__(self, times: int) -> list[Any]:
        return list(self) * times

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | Samples) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(list(self))
