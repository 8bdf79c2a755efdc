"""A sample whose random choices are made and whose pixels are yet to be written."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader.vision._values import Values
from shmloader.vision._view import View


class Pending(NamedTuple):
    view: View
    planar: bool
    values: Values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape(self.planar)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.values.dtype

    @property
    def nbytes(self) -> int:
        """Held until it is written."""
        return self.view.nbytes

    def array(self) -> NDArray[Any]:
        return self.view.array(self.planar, self.values)

    def write(self, out: NDArray[Any]) -> None:
        self.view.render(out, self.planar, self.values)
