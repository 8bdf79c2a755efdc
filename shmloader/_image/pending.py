"""A sample whose random choices are made and whose pixels are yet to be written."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from shmloader._image import _native
from shmloader._image.values import Values
from shmloader._image.view import View


class Pending:
    """An array of `shape` and `dtype`. Writing it draws nothing, and no bad file can fail it."""

    def __init__(self, view: View, planar: bool, values: Values) -> None:
        self.shape, self.dtype = view.shape(planar), values.dtype
        self.nbytes = view.source.nbytes  # held until it is written
        self._view, self._planar, self._values = view, planar, values

    def write(self, out: NDArray[Any]) -> None:
        """`out` is C-contiguous."""
        self._view.render(out, _native.CHW if self._planar else _native.HWC, self._values)

    def real(self) -> Any:
        """The object that the transform would have returned."""
        return self._view.array(self._planar, self._values)
