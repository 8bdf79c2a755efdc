"""An opened file of Pillow's before its `load`: all that decides its pixels, to decode it apart."""

from __future__ import annotations

import io
import weakref
from functools import partial
from typing import Any, NamedTuple

from PIL import ImageFile

from shmloader._adapters.pillow.lazy import noted_view

# These read the whole file as they open it, and decode it in a `load` of their own.
READ_AT_OPEN = frozenset({"WEBP", "AVIF"})
# What `draft`, a JPEG 2000's `reduce` and Pillow's switches at opening can change, beside `tile`.
_SETTINGS = "mode", "_mode", "_size", "decoderconfig", "use_load_libtiff"

_read_at_open: dict[int, tuple[weakref.ref[Any], bytes]] = {}  # by the id of the image


class Remark(NamedTuple):
    """How Pillow's decoder leaves an image, beside its pixels, as `load_end` is about to run."""

    mode: str
    position: int | None  # in the file
    attributes: dict[str, Any]
    info: dict[str, Any]


class Unloaded(NamedTuple):
    kind: Any  # the class
    data: bytes
    frame: int
    tile: list[Any]
    attributes: dict[str, Any]
    interlace: Any
    is_lenient: bool  # LOAD_TRUNCATED_IMAGES

    @classmethod
    def of(cls, image: Any, data: bytes) -> Unloaded:
        state, tile = vars(image), list(image.tile)
        if image.format == "JPEG2000":  # it names a descriptor, which is not used
            *head, (codec, reduce, layers, _, length) = tile[0]
            fields = *head, (codec, reduce, layers, -1, length)
            tile[0] = getattr(tile[0], "_make", tuple)(fields)
        attributes = {name: state[name] for name in _SETTINGS if name in state}
        switches = image.info.get("interlace"), bool(ImageFile.LOAD_TRUNCATED_IMAGES)
        return cls(type(image), data, image.tell(), tile, attributes, *switches)

    def settings(self) -> tuple[Any, ...]:
        return self.kind.format, *self[2:]

    def open(self) -> Any:
        """Another image in the same state."""
        image = self.kind(io.BytesIO(self.data))
        if self.frame:
            image.seek(self.frame)
        vars(image).update(self.attributes, tile=list(self.tile))
        if self.interlace != image.info.get("interlace"):
            image.info["interlace"] = self.interlace
        return image

    def decode(self) -> tuple[bytes, Remark] | None:
        """With Pillow's own code. None if a `Remark` cannot tell the state that it leaves."""
        image, remarks = self.open(), list[Remark | None]()
        before = dict(vars(image)), dict(image.info)
        image.load_end = lambda: remarks.append(_remark(image, *before))
        # A lazy image may be decoded after the program has set the switch back.
        if bool(switch := ImageFile.LOAD_TRUNCATED_IMAGES) != self.is_lenient:
            ImageFile.LOAD_TRUNCATED_IMAGES = self.is_lenient
        try:
            image.load()
        finally:
            del image.load_end
            if bool(switch) != self.is_lenient:
                ImageFile.LOAD_TRUNCATED_IMAGES = switch
        return (image.tobytes(), remarks[0]) if remarks and remarks[0] else None


def _remark(image: Any, attributes: dict[str, Any], info: dict[str, Any]) -> Remark | None:
    if (image.im.mode, image.im.size) != (image.mode, image.size):
        return None
    if image.format == "PNG" and image.png.queue:  # it has read a chunk ahead
        return None
    has_position = image.format not in READ_AT_OPEN and not uses_libtiff(image)
    position = image.fp.tell() if has_position else None
    return Remark(image.mode, position, _new(vars(image), attributes), _new(image.info, info))


def _new(after: dict[str, Any], before: dict[str, Any]) -> dict[str, Any]:
    """Decoders change only flags and counts."""
    return {
        name: value
        for name, value in after.items()
        if (value is None or type(value) in (int, bool)) and before.get(name, ...) != value
    }


def uses_libtiff(image: Any) -> bool:
    return bool(vars(image).get("use_load_libtiff"))


def contents(file: Any) -> bytes:
    file.seek(0)
    if type(file) in (io.BufferedReader, io.BytesIO):
        return bytes(file.read())
    # Pillow asks no more of a file than `read(size)`.
    return b"".join(iter(partial(file.read, 1 << 16), b""))


def keep_contents(image: Any, data: bytes) -> None:
    """For a format in READ_AT_OPEN: by the time of `load`, the file may hold another image."""
    key = id(image)
    _read_at_open[key] = weakref.ref(image, lambda _: _read_at_open.pop(key, None)), data


def has_pixels(image: Any) -> bool:
    """Real or lazy ones, such as an earlier frame's."""
    state = vars(image)
    return state.get("_im", state.get("im")) is not None or noted_view(image) is not None


def contents_to_load(image: Any) -> bytes | None:
    """The bytes that the image's first `load` would decode. None if it is past that."""
    if has_pixels(image):
        return None
    if image.format in READ_AT_OPEN:
        return _read_at_open.get(id(image), (None, None))[1]
    return contents(image.fp) if image.tile and image.fp is not None else None
