"""What the library functions that return a whole decoded image have in common.

Libraries differ by version and by build in what they make of each kind of file. So each kind is
compared with the installed library when it is first met, on a small file of that kind.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.compare import difference
from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import self_check
from shmloader._accel.thread import stock_libraries
from shmloader._image import jpeg, png
from shmloader._image.encoded import EncodedImage
from shmloader._image.formats import format_of, open_image

_Request = TypeVar("_Request", bound=Hashable)

UNREADABLE = Reason("the file cannot be read")
OTHER_FORMAT = Reason("there is no native decoder for the file's format")
UNUSUAL = Reason("the file is damaged, huge or of an unusual kind")
NO_FASTER = Reason("the library decodes a whole progressive JPEG as fast")
CONVERSION = Reason("the conversion of this kind of file has no native form")

# Beyond this the library alone allocates, and applies its own limit if it has one.
MOST_PIXELS = 1 << 27


class Turn(NamedTuple):
    """What sets an image upright, in this order."""

    transposes: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False


def read_file(path: str | bytes) -> bytes | Reason:
    """A file of another format is left unread, since the library will open it anew."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a pipe would wait for a writer
        try:
            if format_of(os.pread(descriptor, len(png.SIGNATURE), 0)) is None:
                return OTHER_FORMAT
            # A short read gives a file without an end, which is then declined.
            return os.read(descriptor, os.fstat(descriptor).st_size)
        finally:
            os.close(descriptor)
    except (OSError, ValueError):  # the library then reports it in its own way
        return UNREADABLE


class Door(Generic[_Request]):
    """One library's way from a file's bytes to pixels. A request holds the caller's settings."""

    name: str
    upright_grey: _Request  # asks for one channel, turned as EXIF says
    most_pixels = longest_side = MOST_PIXELS

    def __init__(self) -> None:
        self._outcomes: dict[Hashable, Reason | None] = {}

    def by_library(self, data: bytes, request: _Request) -> Any:
        raise NotImplementedError

    def natively(self, image: EncodedImage, request: _Request) -> Any:
        """What `by_library` would give, or a `Reason`."""
        raise NotImplementedError

    def encode_jpeg(self, pixels: NDArray[np.uint8]) -> bytes:
        """From height x width x (1 or 3)."""
        raise NotImplementedError

    def decode(self, data: bytes, request: _Request) -> Any:
        """The library's result for the file, or the `Reason` why the library must make it."""
        image = open_image(data)
        if image is None:
            return UNUSUAL if format_of(data) else OTHER_FORMAT
        height, width, header = image.height, image.width, image.header
        if height * width > self.most_pixels or max(height, width) > self.longest_side:
            return UNUSUAL
        if header.coding == jpeg.PROGRESSIVE:
            return NO_FASTER
        kind = header.kind, request
        if kind not in self._outcomes:
            self._outcomes[kind] = self_check(self.name, lambda: self._agrees(header, request))
        return self._outcomes[kind] or self.natively(image, request)

    def _agrees(self, header: Any, request: _Request) -> bool:
        data = png.example(*header.kind) if type(header) is png.Header else self._jpeg(header.kind)
        image = open_image(data)
        assert image is not None
        ours = self.natively(image, request)
        return ours is CONVERSION or not difference(self.by_library(data, request), ours)

    def examples(self) -> list[bytes]:
        """A small file of each format."""
        return [self._jpeg(3), png.example()]

    def _jpeg(self, channels: int) -> bytes:
        """Its sides are no multiple of a block, and it lies on its side."""
        return jpeg.with_orientation(self.encode_jpeg(png.noise(19, 21, channels)), 6)

    def turn(self, image: EncodedImage) -> Turn | None:
        """How the library would turn the image. None if that is not known.

        Libraries read odd EXIF data each in its own way, so this one is asked: it gets the file's
        EXIF segments in a JPEG of six pixels.
        """
        if type(image.header) is png.Header:
            return None if image.header.has_exif else Turn()
        if not (segments := jpeg.exif_segments(image.data)):
            return Turn()
        with stock_libraries():
            body, turns = self._six_pixels
            pixels = self._grey_pixels(jpeg.SIGNATURE + segments + body)
        return turns.get((pixels.shape, pixels.tobytes()))

    @functools.cached_property
    def _six_pixels(self) -> tuple[bytes, dict[Hashable, Turn]]:
        data = self.encode_jpeg(np.arange(0, 256, 51, dtype=np.uint8).reshape(2, 3, 1))
        pixels, turns = self._grey_pixels(data), dict[Hashable, Turn]()
        for turn in itertools.starmap(Turn, itertools.product((False, True), repeat=3)):
            turned = pixels.T if turn.transposes else pixels
            turned = turned[
                :: -1 if turn.reverses_rows else 1, :: -1 if turn.reverses_columns else 1
            ]
            turns[turned.shape, turned.tobytes()] = turn
        return data.removeprefix(jpeg.SIGNATURE), turns

    def _grey_pixels(self, data: bytes) -> NDArray[Any]:
        return np.asarray(self.by_library(data, self.upright_grey)).squeeze()
