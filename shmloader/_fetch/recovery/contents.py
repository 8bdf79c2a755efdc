"""What a dataset holds that its state may leave out: counters, buffers, and other streams."""

from __future__ import annotations

import gc
import sys
from collections import deque
from functools import partial
from pathlib import Path
from types import FunctionType, GeneratorType, MethodType, SimpleNamespace
from typing import Any

from shmloader._introspect.members import Member, class_member, entries
from shmloader._introspect.walk import Node, Walk

_MOST_MEMBERS = 500
MOST_ENTRIES = 16  # a longer container is data
_HOLD_USERS_OBJECTS = partial, MethodType, SimpleNamespace
# Its wrappers stand between the loader and a user's stream.
_PACKAGE = str(Path(__file__).parents[2])


def is_standard(kind: type) -> bool:
    """Whether the class is the standard library's, whose insides no dataset's order lies in."""
    return str(kind.__module__).partition(".")[0] in sys.stdlib_module_names


class OwnObjects(Walk):
    """The objects that the roots hold through attributes and containers, and their numbers."""

    def __init__(self, roots: dict[str, Any], most_members: int | None = None) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.numbers: dict[str, float] = {}
        self.run(roots, most_members)

    def visit(self, node: Node) -> bool:
        self.nodes.append(node)
        kind = type(node.value)
        return node.is_container or kind in _HOLD_USERS_OBJECTS or not is_standard(kind)

    def pass_over(self, parent: Node | None, step: str, value: Any) -> None:
        if parent and not parent.is_container and type(value) in (int, float) and value == value:
            self.numbers.setdefault(parent.path + step, value)

    def members(self, value: Any) -> tuple[list[Member], list[Member]]:
        held, named = super().members(value)
        # A counter often starts as an attribute of the class.
        return held, [member for member in named if type(member[1]) in (int, float)]


class _Outline(OwnObjects):
    def __init__(self, roots: dict[str, Any]) -> None:
        super().__init__(roots, _MOST_MEMBERS)

    def visit(self, node: Node) -> bool:
        return super().visit(node) or type(node.value) is FunctionType

    def next_entries(self, node: Node) -> tuple[list[Member], bool]:
        first = entries(node.value, 0, MOST_ENTRIES + 1)
        return first if len(first) <= MOST_ENTRIES else [], False


def outline(roots: dict[str, Any]) -> OwnObjects:
    """A walk that is brief enough to make now and then while loading."""
    return _Outline(roots)


class Buffers(_Outline):
    """Goes into running generators, and only into objects that are streams themselves."""

    def __init__(self, roots: dict[str, Any]) -> None:
        self.iterated: set[int] = set()  # a list that is being iterated is a source, not a buffer
        super().__init__(roots)

    def lengths(self) -> dict[str, float]:
        """Of each list and deque that a stream holds beside those that it is reading."""
        return {
            node.path: len(node.value)
            for node in self.nodes
            if type(node.value) in (list, deque) and id(node.value) not in self.iterated
        }

    def visit(self, node: Node) -> bool:
        self.nodes.append(node)
        kind = type(node.value)
        methods = class_member(kind, "__iter__"), class_member(kind, "__next__")
        if node.is_container or kind is GeneratorType:
            return True
        if is_standard(kind):
            return bool(methods[1])
        return any(hasattr(each, "__code__") and _is_users(each.__code__) for each in methods)

    def members(self, value: Any) -> tuple[list[Member], list[Member]]:
        kind = type(value)
        if not is_standard(kind):
            return self.reader_of(value).attributes(value), []
        inner = gc.get_referents(value)
        found: list[Member] = []
        if kind is not GeneratorType:
            self.iterated.update(map(id, inner))
            inner += [item for each in inner if type(each) is tuple for item in each[:MOST_ENTRIES]]
        elif value.gi_frame and _is_users(value.gi_code):
            found = [(f".<local {name}>", each) for name, each in value.gi_frame.f_locals.items()]
        # Those that a `for` loop is reading have no name.
        sources = [each for each in inner if class_member(type(each), "__next__")]
        return found + [(f".<source {place}>", each) for place, each in enumerate(sources)], []


def _is_users(code: Any) -> bool:
    """A library may hold more or less after it has loaded a state, and still be right."""
    return code.co_filename.startswith(_PACKAGE) or "-packages" not in code.co_filename
