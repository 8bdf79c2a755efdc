"""An image file in memory. Whichever library's function was called, its pixels come from here."""

from __future__ import annotations

from collections.abc import Callable
from time import thread_time_ns
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._accel import costs, fast_paths
from shmloader._image import totals

_LEAST_TIMED_PIXELS = 64 * 64  # reading the clock is a system call

Box = tuple[int, int, int, int]  # top, left, height, width
Allocate = Callable[[tuple[int, ...], Any], NDArray[Any]]  # like `np.empty(shape, dtype)`


class Format(NamedTuple):
    """One row of the table in `formats`."""

    name: str  # as Pillow has it
    signature: bytes
    # Gives a header with a `height`, a `width` and a `coding` that `costs` knows. None means that
    # only a library should judge the file.
    inspect: Callable[[bytes], Any]
    # Takes the data and then the arguments of `EncodedImage.decode`, with a box always.
    decode: Callable[..., NDArray[Any] | None]


class EncodedImage:
    """A file whose header its format's decoder accepts."""

    __slots__ = ("_is_timed", "data", "format", "header", "height", "width")

    def __init__(self, data: bytes, format: Format, header: Any) -> None:
        self.data, self.format, self.header = data, format, header
        self._is_timed = totals.loaders_cache() is not None
        self.height: int = header.height
        self.width: int = header.width

    def decode(
        self,
        channels: str,
        box: Box | None = None,
        shrink: int = 1,
        allocate: Allocate = np.empty,
        **options: Any,
    ) -> NDArray[Any] | None:
        """Height x width x channels, or None for a file that is damaged or is unusual.

        `channels` has a letter for each, such as "RGB" or "L". `box` lies in the image after it is
        reduced by `shrink`. `options` are the format's own, and are hashable.
        """
        box = box or (0, 0, -(-self.height // shrink), -(-self.width // shrink))
        area = self.height * self.width
        skipped = (area - box[2] * box[3]) * costs.SKIPPED_PIXEL
        for_pixel, for_byte, spent = costs.DECODING[self.header.coding]
        costs.save(area * for_pixel + len(self.data) * for_byte - spent + skipped)
        is_timed = self._is_timed and area >= _LEAST_TIMED_PIXELS
        started = thread_time_ns() if is_timed else 0
        pixels = self.format.decode(self.data, channels, box, shrink, allocate, **options)
        if is_timed:
            fast_paths.tally(totals.DECODING_NANOSECONDS, thread_time_ns() - started)
        return pixels
