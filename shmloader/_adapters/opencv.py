"""`cv2.imread` and `cv2.imdecode`. OpenCV's arithmetic varies by processor, and stays its own."""

from __future__ import annotations

import os
import pathlib
import tempfile
from collections.abc import Iterator
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import find_own
from shmloader._accel.ops import ARGUMENTS, PATCHED, Adapter
from shmloader._image import png
from shmloader._image.cache.store import Entry, Store
from shmloader._image.doors import (
    CONVERSION,
    MOST_PIXELS,
    UNREADABLE,
    UNUSUAL,
    Door,
    File,
    Turn,
)
from shmloader._image.encoded import EncodedImage

_IMREAD, _IMDECODE, _TRANSPOSE, _FLIP = "cv2:imread", "cv2:imdecode", "cv2:transpose", "cv2:flip"
# The flags, of which older versions do not name all.
_UNCHANGED, _BGR, _ANY_DEPTH, _ANY_COLOUR, _AS_STORED, _RGB = -1, 1, 2, 4, 128, 256
_SHRINKS = {0: 1, 16: 2, 32: 4, 64: 8}
_REDUCED = sum(_SHRINKS)
_FLAGS = {_UNCHANGED} | {
    colour | depth | any_colour | reduced | stored
    for colour in (0, _BGR, _RGB)
    for depth in (0, _ANY_DEPTH)
    for any_colour in (0, _ANY_COLOUR)
    for reduced in _SHRINKS
    for stored in (0, _AS_STORED)
}
_GREY_WEIGHTS = 9797, 19234  # 0.299 and 0.587, as libpng rounds them


def _limit(name: str) -> int:
    """OpenCV raises for an image beyond a limit that the environment sets."""
    text = os.environ.get(f"OPENCV_IO_MAX_IMAGE_{name}", str(MOST_PIXELS))
    return min(int(text), MOST_PIXELS) if text.isdecimal() else 0


class _OpenCV(Door[int]):
    name = "OpenCV's decoding"
    upright_grey = 0
    most_pixels, longest_side = _limit("PIXELS"), min(_limit("WIDTH"), _limit("HEIGHT"))

    def by_library(self, data: bytes, request: int) -> Any:
        return find_own(_IMDECODE)(np.frombuffer(data, np.uint8), request)

    def encode_jpeg(self, pixels: NDArray[np.uint8]) -> bytes:
        return bytes(cv2.imencode(".jpg", pixels)[1])

    def switches(self) -> Any:
        return self.most_pixels, self.longest_side, cv2.useOptimized()

    def pack(self, result: Any) -> tuple[Any, Any] | None:
        if result is None or not result.flags.c_contiguous or not result.size:
            return None
        return (result.shape, result.dtype.str), result

    def unpack(self, store: Store, entry: Entry) -> Any:
        return store.array(entry, *entry.note)

    def natively(self, image: EncodedImage, request: int) -> Any:
        header, unchanged = image.header, request == _UNCHANGED
        shrink = 1 if unchanged else _SHRINKS[request & _REDUCED]
        channels, dtype, options = _channels(header, request), "u1", dict[str, Any](whole=True)
        if type(header) is png.Header:
            dtype = "u2" if header.depth == 16 and request & _ANY_DEPTH else "u1"
            options = {"dtype": dtype, "weights": _GREY_WEIGHTS}
            if shrink > 1 or not header.gives(channels):
                return CONVERSION
        turn = Turn() if request & _AS_STORED else self.turn(image)  # _UNCHANGED has every bit
        if turn is None:
            return UNUSUAL
        shape = -(-image.height // shrink), -(-image.width // shrink)
        out = np.empty(shape if channels == "L" else (*shape, len(channels)), dtype)
        if (
            image.decode(channels, None, shrink, lambda shape, _: out.reshape(shape), **options)
            is None
        ):
            return UNUSUAL
        return _turned(out, turn)


def _channels(header: Any, flags: int) -> str:
    is_png = type(header) is png.Header
    is_grey = header.colour_type == png.GREY if is_png else header.channels == 1
    if flags == _UNCHANGED:
        has_alpha = is_png and ("A" in png.STORED[header.colour_type] or header.has_transparency)
        return "L" if is_grey else "BGRA" if has_alpha else "BGR"
    if flags & _RGB:
        return "RGB"
    return "BGR" if flags & _BGR or (flags & _ANY_COLOUR and not is_grey) else "L"


def _turned(pixels: Any, turn: Turn) -> Any:
    if turn.transposes:
        pixels = find_own(_TRANSPOSE)(pixels)
    if turn.reverses_rows:
        return find_own(_FLIP)(pixels, -1 if turn.reverses_columns else 0)
    return find_own(_FLIP)(pixels, 1) if turn.reverses_columns else pixels


def _buffers() -> Iterator[tuple[Any, ...]]:
    return ((np.frombuffer(data, np.uint8), _BGR) for data in door.examples())


def _files() -> Iterator[tuple[Any, ...]]:
    for data in door.examples():
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            yield (file.name,)


def _takes_paths() -> bool:
    """Older versions take only text as a file's name."""
    try:
        return bool(cv2.haveImageWriter(pathlib.Path("a.png")))  # type: ignore[arg-type, unused-ignore]
    except (TypeError, cv2.error):
        return False


def _lacks_functions() -> Reason | None:
    return None if all(map(find_own, (_IMDECODE, _TRANSPOSE, _FLIP))) else PATCHED


_lacks_functions()  # finds them before a later patch hides them
adapter = Adapter(unless=_lacks_functions)
door = _OpenCV()
_NAME_TYPES = (str, np.str_, *[pathlib.PosixPath] * _takes_paths())


@adapter.replaces(_IMREAD, "cv2.imread", _files, counted=False)
def imread(filename: Any = None, flags: Any = _BGR, *others: Any, **options: Any) -> Any:
    if others or options or type(filename) not in _NAME_TYPES or not _are_flags(flags):
        return ARGUMENTS
    try:
        path = str(filename).encode()  # as OpenCV does, whatever the locale
    except UnicodeEncodeError:
        return UNREADABLE
    return door.load("cv2.imread", File(path), flags, lambda: find_own(_IMREAD)(filename, flags))


@adapter.replaces(_IMDECODE, "cv2.imdecode", _buffers, counted=False)
def imdecode(buf: Any = None, flags: Any = None, *others: Any, **options: Any) -> Any:
    if others or options or type(buf) is not np.ndarray or not _are_flags(flags):
        return ARGUMENTS
    if (
        buf.dtype != np.uint8
        or buf.shape not in ((buf.size,), (buf.size, 1))
        or not buf.flags.contiguous
    ):
        return ARGUMENTS
    data = buf.tobytes()
    return door.load("cv2.imdecode", data, flags, lambda: door.by_library(data, flags))


def _are_flags(flags: Any) -> bool:
    return type(flags) is int and flags in _FLAGS
