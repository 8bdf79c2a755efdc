"""Tells whether loading from a dataset would run any code of the user's."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from shmloader._introspect.members import Member, package_of
from shmloader._introspect.walk import Node, Walk

# Their datasets and transforms work alike in any process, and open nothing that they keep.
_LIBRARIES = frozenset({"numpy", "pandas", "PIL", "shmloader", "torch", "torchvision"})
_KNOWN = (_LIBRARIES | sys.stdlib_module_names) - {"__main__"}


def runs_only_libraries(roots: Mapping[str, Any]) -> bool:
    """Whether every object and function within reach of `roots` is of a well-known package."""
    search = _Search()
    search.run(roots)
    return search.all_known


class _Search(Walk):
    all_known = True

    def visit(self, node: Node) -> bool:
        self.pass_over(node.parent, "", node.value)
        return self.all_known

    def pass_over(self, parent: Node | None, step: str, value: Any) -> None:
        kind = type(value)
        is_code = kind is FunctionType or issubclass(kind, type)
        holds_objects = kind is np.ndarray and value.dtype.hasobject
        if (
            holds_objects
            or kind is ModuleType
            or package_of(value if is_code else kind) not in _KNOWN
        ):
            self.all_known = False

    def members(self, value: Any) -> tuple[list[Member], list[Member]]:
        """A library's methods are looked at, as they may be patched, but not what they call."""
        held, named = super().members(value)
        return held, [] if type(value) is FunctionType else named
