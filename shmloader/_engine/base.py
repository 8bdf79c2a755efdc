"""The methods that both public loaders have."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from .engine import Engine
from .recipe import Recipe


class LoaderBase:
    _engine: Engine

    def _recipe(self) -> Recipe:
        """Read from the public attributes each time, since trainers change them."""
        raise NotImplementedError

    def stats(self) -> dict[str, Any]:
        """Totals since the loader was made, and the present state of its shared memory."""
        return self._engine.stats()

    def state_dict(self) -> dict[str, Any]:
        """Where the latest iterator stands, random generators included. Starts no workers."""
        return self._engine.state_dict(self._recipe())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Go on from `state_dict` at the next `iter()`. An empty dict starts afresh."""
        self._engine.load_state_dict(state_dict, self._recipe())

    def close(self) -> None:
        """Stop the workers and free the shared memory. Batches stay valid; `iter()` starts anew."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __copy__(self) -> Self:
        clone = type(self).__new__(type(self))
        vars(clone).update(vars(self), _engine=Engine())
        return clone
