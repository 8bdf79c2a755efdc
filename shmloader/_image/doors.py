"""What the library functions that return a whole decoded image have in common.

Libraries differ by version and by build in what they make of each kind of file. So each kind is
compared with the installed library when it is first met, on a small file of that kind.
"""

from __future__ import annotations

import functools
import itertools
import os
import stat
from collections.abc import Callable, Hashable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.compare import difference
from shmloader._accel.fast_paths import Reason, declined, ran
from shmloader._accel.ops import self_check
from shmloader._accel.thread import current, stock_libraries
from shmloader._image import jpeg, png, totals
from shmloader._image.cache.cache import active, key_of
from shmloader._image.cache.store import Entry, Store
from shmloader._image.encoded import EncodedImage
from shmloader._image.formats import format_of, open_image

_Request = TypeVar("_Request", bound=Hashable)

UNREADABLE = Reason("the file cannot be read")
OTHER_FORMAT = Reason("there is no native decoder for the file's format")
UNUSUAL = Reason("the file is damaged, huge or of an unusual kind")
NO_FASTER = Reason("the library decodes a whole progressive JPEG as fast")
CONVERSION = Reason("the conversion of this kind of file has no native form")
UNWRITTEN = Reason("the library leaves part of its result unwritten for this kind of file")

# Beyond this the library alone allocates, and applies its own limit if it has one.
MOST_PIXELS = 1 << 27
_MOST_READ_BYTES = 1 << 30


class Turn(NamedTuple):
    """What sets an image upright, in this order."""

    transposes: bool = False
    reverses_rows: bool = False
    reverses_columns: bool = False


def read_file(path: str | bytes, *, any_format: bool = False) -> bytes | Reason:
    """Unless it is asked for, a file of another format is left unread for the library."""
    try:
        if not stat.S_ISREG((status := os.stat(path)).st_mode):
            return UNREADABLE  # even to open a pipe would disturb its writer
        if status.st_size > _MOST_READ_BYTES:
            return UNUSUAL
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not any_format and format_of(os.pread(descriptor, len(png.SIGNATURE), 0)) is None:
                return OTHER_FORMAT
            data = os.read(descriptor, status.st_size + 1)
            return data if len(data) == status.st_size else UNUSUAL
        finally:
            os.close(descriptor)
    except (OSError, ValueError):  # the library then reports it in its own way
        return UNREADABLE


class File(NamedTuple):
    """A file that the library would read itself."""

    path: str | bytes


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

    def switches(self) -> Hashable:
        """The library's global settings that could change a result."""
        return None

    def pack(self, result: Any) -> tuple[Any, Any] | None:
        """A note and a buffer from which `unpack` makes the result again, if that can be done."""
        raise NotImplementedError

    def unpack(self, store: Store, entry: Entry) -> Any:
        raise NotImplementedError

    def warn(self) -> None:
        """Give the warning, if any, that the library gives at each call."""

    def load(
        self, step: str, source: bytes | File, request: _Request, call: Callable[[], Any]
    ) -> Any:
        """The result of `call`, the library's function `step`: from the cache, from a native
        decoder or from that call. It is counted here, unless a `Reason` hands the call back."""
        cache, key = active(), None
        store = cache and cache.store
        data = read_file(source.path, any_format=bool(store)) if type(source) is File else source
        assert not isinstance(data, File)
        if cache and store and not isinstance(data, Reason):
            key = key_of(data, step, request, self.switches())
            if entry := store.find(key):
                cache.count(hit=True)
                totals.count(totals.KEPT_BYTES, entry.size)
                return self._taken(step, self.unpack(store, entry))
        result = data if isinstance(data, Reason) else self.decode(data, request)
        is_unchanged = True
        if not isinstance(result, Reason):
            self._taken(step, result)
        elif result is UNWRITTEN or result is UNREADABLE or not (key or totals.is_timed()):
            return result
        else:
            if not current.checking:
                declined(step, result)
            result = totals.by_library(call)
            if key and store and type(source) is File:  # the library has read it anew
                has_room = store.has_room(_size(result))
                is_unchanged = has_room and read_file(source.path, any_format=True) == data
        totals.count(totals.KEPT_BYTES, _size(result))
        if cache and store and key:
            packed = self.pack(result) if is_unchanged and store.has_room(_size(result)) else None
            cache.count(hit=False, stored=packed is not None and store.add(key, *packed))
        return result

    def _taken(self, step: str, result: Any) -> Any:
        if not current.checking:
            ran(step)
        self.warn()
        return result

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
        if ours is CONVERSION or ours is UNWRITTEN:
            return True
        return not difference(self.by_library(data, request), ours)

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


def _size(result: Any) -> int:
    return 0 if result is None else int(result.nbytes)
