"""The order in which contenders are measured, so that a machine's drift favours none of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeVar

Name = TypeVar("Name")


def turns(names: Iterable[Name], rounds: int) -> Iterator[tuple[int, Name]]:
    """Each round's number with each name. Every second round runs backwards."""
    order = list(names)
    for number in range(rounds):
        yield from ((number, name) for name in order[:: -1 if number % 2 else 1])
