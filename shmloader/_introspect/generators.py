"""Finds the random generators that a dataset, its transforms or a `collate_fn` hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Protocol

from shmloader._introspect.walk import Node, Walk
from shmloader._random.generator import Generator
from shmloader._random.numpy_random import NumpyGenerator, bits_of_random_state


class GeneratorKinds(Protocol):
    """The part of a framework that the search needs."""

    def generators(self) -> list[Generator]: ...

    def as_generator(self, value: Any, path: str) -> Generator | None: ...


def held_generators(roots: Mapping[str, Any], framework: GeneratorKinds) -> list[Generator]:
    """The generators within reach of `roots`, less the global ones.

    Equal roots give the same order in any process.
    """
    search = _Search(framework)
    search.run(roots)
    return search.found


class _Search(Walk):
    def __init__(self, framework: GeneratorKinds) -> None:
        super().__init__()
        self.found: list[Generator] = []
        self._framework = framework
        for generator in framework.generators():
            self._note_seen(generator)

    def visit(self, node: Node) -> bool:
        value, path = node.value, node.path
        generator = None if node.is_container else self._framework.as_generator(value, path)
        if generator is None:
            return True
        if id(generator.source) not in self.seen:
            self._note_seen(generator)
            self.found.append(generator)
        self.found_in(node.parent)
        return False

    def _note_seen(self, generator: Generator) -> None:
        self.seen[id(generator.source)] = generator.source
        if isinstance(generator, NumpyGenerator):
            bits = bits_of_random_state(generator.source)
            self.seen[id(bits)] = bits
