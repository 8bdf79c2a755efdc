"""Two image folders give one class two labels, because one of them lacks a class."""

from __future__ import annotations

import os
import pathlib
from collections import deque
from typing import Any, NamedTuple

from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._fetch.job import Job
from shmloader._introspect.members import Member, package_of
from shmloader._introspect.walk import Node, Walk

_MOST_MEMBERS = 300  # a folder lies under a few wrappers at most
_RELABEL_NOTHING = frozenset({"builtins", "torch"})  # lists, Subset and ConcatDataset


class _Folder(NamedTuple):
    root: str
    labels: dict[Any, Any]  # by the name of a class
    is_delivered_as_it_is: bool  # no wrapper of the user's can have changed its labels


_loaded: deque[_Folder] = deque(maxlen=16)  # by this process's loaders, the latest last


def check(job: Job) -> Verdict | None:
    """Compares the dataset's folders with each other, and with those that lie beside them."""
    search = _Search()
    search.run({"dataset": job.dataset}, _MOST_MEMBERS)
    if not (folders := search.found):
        return None
    others = [each for each in list(_loaded) if all(each.root != own.root for own in folders)]
    _loaded.clear()
    _loaded.extend(others + folders)
    for place, one in enumerate(folders):
        for other in folders[:place]:
            are_joined = one.is_delivered_as_it_is and other.is_delivered_as_it_is
            if are_joined and (verdict := _compare(other, one, Severity.WRONG)):
                return verdict
        # Data sets that merely lie in one place may rightly number their classes in their own ways.
        for other in others + folders[:place]:
            if _are_splits(one, other) and (verdict := _compare(other, one, Severity.SUSPECT)):
                return verdict
    return None


def _are_splits(one: _Folder, other: _Folder) -> bool:
    shared = len(one.labels.keys() & other.labels.keys())
    lie_side_by_side = os.path.dirname(one.root) == os.path.dirname(other.root)
    return lie_side_by_side and shared > 0.9 * min(len(one.labels), len(other.labels))


def _compare(one: _Folder, other: _Folder, severity: Severity) -> Verdict | None:
    for name, label in one.labels.items():
        if other.labels.get(name, label) != label:
            return Verdict(
                "class labels",
                f"The class {name!r} has the label {label} in {one.root} and {other.labels[name]} "
                f"in {other.root}, because each folder numbers the classes that it has. Give one "
                "of the two a target_transform that maps its labels to the other's class_to_idx.",
                severity,
            )
    return None


class _Search(Walk):
    """Finds what has the attributes of torchvision's ImageFolder, as ours and timm's reader do."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[_Folder] = []

    def visit(self, node: Node) -> bool:
        if node.is_container:
            return True
        held = dict(self.members(node.value)[0])
        root, labels = held.get(".root"), held.get(".class_to_idx")
        if type(labels) is not dict or ".samples" not in held:
            return True
        is_path = type(root) is str or issubclass(type(root), pathlib.PurePath)
        if is_path and held.get(".target_transform") is None:
            self.found.append(_Folder(os.path.abspath(str(root)), dict(labels), _is_bare(node)))
        return False

    def members(self, value: Any) -> tuple[list[Member], list[Member]]:
        return self.reader_of(value).attributes(value), []


def _is_bare(node: Node) -> bool:
    holder = node.parent
    while holder and package_of(type(holder.value)) in _RELABEL_NOTHING:
        holder = holder.parent
    return holder is None and package_of(type(node.value)) in ("torchvision", "shmloader")
