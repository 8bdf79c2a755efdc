"""Pillow's `load`, and the files that can be opened as `Image.open` would without calling it."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin
from PIL.JpegImagePlugin import JpegImageFile, jpeg_factory
from PIL.PngImagePlugin import PngImageFile

from shmloader._accel.compare import against, is_handed_back, report
from shmloader._accel.fast_paths import Reason, declined
from shmloader._accel.guards import Guard
from shmloader._accel.hooks import Function
from shmloader._accel.ops import Op
from shmloader._accel.thread import current
from shmloader._adapters.pillow.examples import IMAGE_CLASS, sample_image
from shmloader._adapters.pillow.lazy import copy_info, lazy, make_lazy
from shmloader._image.encoded import EncodedImage
from shmloader._image.formats import FORMATS, format_of, open_image
from shmloader._image.sources import ArraySource, FileSource, Source
from shmloader._image.view import View

LOAD = "PIL.ImageFile:ImageFile.load"
_CLASSES = {"JPEG": "PIL.JpegImagePlugin:JpegImageFile", "PNG": "PIL.PngImagePlugin:PngImageFile"}
_UNUSUAL = {name: Reason(f"only Pillow decodes this {name}") for name in _CLASSES}
# For each of Pillow's modes: the decoder's channels and dtype, and Pillow's name for that layout.
_PNG_LAYOUTS = {
    "1": ("L", np.uint8, "1;8"),
    "I;16": ("L", np.uint16, "I;16N"),
    **{mode: (mode, np.uint8, mode) for mode in ("L", "LA", "P", "RGB", "RGBA")},
}


def load(self: Any) -> Any:
    """Leave the image as Pillow's `load` does, but where that is safe, put off decoding it."""
    if not self.tile or type(self) not in _LOADERS or self.fp is None or self.decoderconfig:
        return NotImplemented
    op = _DECODING.get(self.format)
    if op is None or len(self.tile) > 1 or not op.usable():
        return NotImplemented
    access = _load(self)
    if access is None:
        declined(op.name, _UNUSUAL[self.format])
        return NotImplemented
    op.count()
    return access


def _load(image: Any) -> Any:
    """What `load` returns, or None, before any effect, for a file that only Pillow should read."""
    file = open_image(_contents(image.fp))
    if file is None or (file.format.name, file.width, file.height) != (image.format, *image.size):
        return None
    access = _LOADERS[type(image)](image, file) if image.tile[0][1] == (0, 0, *image.size) else None
    if access is not None:
        if image._exclusive_fp and image._close_exclusive_fp_after_loading:
            image.fp.close()
        image.fp = None
    return access


def _contents(file: Any) -> bytes:
    file.seek(0)
    if type(file) in (io.BufferedReader, io.BytesIO):
        return bytes(file.read())
    # Pillow asks no more of a file than `read(size)`.
    return b"".join(iter(functools.partial(file.read, 1 << 16), b""))


def _load_jpeg(image: Any, file: EncodedImage) -> Any:
    if image.tile[0][2:] != (0, (image.mode, "")) or len(image.mode) != file.header.channels:
        return None
    image.tile, image.readonly, image.map = [], 0, None
    return make_lazy(image, View(FileSource(file, file.header.channels)))


def _load_png(image: Any, file: EncodedImage) -> Any:
    header, mode = file.header, image.mode
    expected = PngImagePlugin._MODES.get((header.depth, header.colour_type))
    if mode not in _PNG_LAYOUTS or (mode, image.tile[0][3]) != expected:
        return None
    if mode in ("L", "RGB"):
        if (source := _source(file, len(mode))) is None:
            return None
        access = make_lazy(image, View(source))
    else:
        channels, dtype, layout = _PNG_LAYOUTS[mode]
        if (pixels := file.decode(channels, dtype=dtype)) is None:
            return None
        image.readonly = 0
        image.load_prepare()
        Image.Image.frombytes(image, pixels.data, "raw", layout)
        access = Image.Image.load(image)
    image.tile, image.readonly, image.map = [], 0, None
    # Pillow reads the chunks after the pixels, which may add to `info` or raise.
    image.fp.seek(header.data_end - 4)
    image._PngImageFile__idat = 0
    image.load_end()
    return access


_LOADERS = {JpegImageFile: _load_jpeg, PngImageFile: _load_png}


def _source(file: EncodedImage, channels: int) -> Source | None:
    """Only decoding shows that a PNG is damaged, and it must fail where Pillow would load it."""
    if file.header.known_sound:
        return FileSource(file, channels)
    pixels = file.decode("RGB" if channels == 3 else "L")
    return None if pixels is None else ArraySource(pixels)


def compare_loads(stock: Function, fast: Function, image: Any) -> tuple[Any, str | None]:
    """Loading changes the image, so Pillow loads another one from the same bytes."""
    if not image.tile or type(image) not in _LOADERS or image.fp is None:
        return NotImplemented, None
    data, info = _contents(image.fp), copy_info(image.info)
    access = fast(image)
    if access is None or is_handed_back(access):
        return NotImplemented, None

    def by_pillow() -> Any:
        other = type(image)(io.BytesIO(data))
        other.info = info
        stock(other)
        return other

    return access, against(by_pillow, image)


def sample_files(*formats: str) -> Iterator[tuple[Image.Image]]:
    """Opened, and not yet loaded."""
    for name in formats:
        for mode in ("L", "RGB") if name == "JPEG" else _PNG_LAYOUTS:
            image, file = sample_image(), io.BytesIO()
            if mode == "I;16":
                image = Image.fromarray(np.asarray(image)[..., 0].astype(np.uint16) * 251)
            elif mode == "P":
                image = image.quantize(9, Image.Quantize.FASTOCTREE)
            image.convert(mode).save(file, name, compress_level=1)
            yield (Image.open(file),)


def _decodes_alike(name: str) -> bool:
    outcomes = [compare_loads(type(image).load, _load, image) for (image,) in sample_files(name)]
    taken = [detail for access, detail in outcomes if not is_handed_back(access)]
    return bool(taken) and not any(taken)


_DECODING = {
    row.name: Op(
        f"{row.name} decoding",
        functools.partial(_decodes_alike, row.name),
        Guard(f"{_CLASSES[row.name]}.load"),
    )
    for row in FORMATS
}
_OPENING = Guard(
    "PIL.Image:open",
    f"{IMAGE_CLASS}.convert",
    f"{_CLASSES['JPEG']}._open",
    "PIL.JpegImagePlugin:jpeg_factory",
)


def jpeg_view(data: bytes, shrinks: tuple[int, ...] = (1,)) -> View | None:
    """`Image.open(BytesIO(data)).convert("RGB")`, or None if Pillow must open the file.

    Pillow takes a tenth as long over a header as a crop takes to decode. So where it could neither
    raise nor warn, it parses the header only if someone asks for `info`.
    """
    row = format_of(data)
    if row is None or row.name != "JPEG" or Image.OPEN["JPEG"][0] is not jpeg_factory:
        return None
    if not (_OPENING.holds() and _DECODING["JPEG"].usable()):
        return None
    file, limit = open_image(data), Image.MAX_IMAGE_PIXELS
    if file is None or (limit is not None and file.height * file.width > limit):
        return None
    if _has_plain_header(data):
        info = lambda: Image.open(io.BytesIO(data)).info  # noqa: E731
    else:
        try:
            opened = Image.open(io.BytesIO(data))
        except Image.UnidentifiedImageError:
            return None  # the caller opens it again, for an error with the file's name
        info = opened.info.copy
    _DECODING["JPEG"].count()
    view = View(FileSource(file, file.header.channels, shrinks), info)
    view.set_channels(3)
    if current.verifying and shrinks == (1,):
        ours = lazy(view.copy())
        report("JPEG decoding", against(lambda: Image.open(io.BytesIO(data)).convert("RGB"), ours))
    return view


# The segments that Pillow reads without fail if libjpeg does: frames, tables, restarts, comments.
_PLAIN_SEGMENTS = frozenset({0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xFE})
# And these, of 16 bytes or more: the marker, and how the segment begins.
_PLAIN_NOTES = frozenset({b"\xe0JFIF", b"\xe1http", b"\xe2ICC_", b"\xeeAdob", b"\xecDuck"})


def _has_plain_header(data: bytes) -> bool:
    """For a file that libjpeg accepts."""
    at = 2
    while data[at] == 0xFF and (marker := data[at + 1]) != 0xDA:
        length = data[at + 2] << 8 | data[at + 3]
        if marker not in _PLAIN_SEGMENTS and (
            length < 16 or data[at + 1 : at + 2] + data[at + 4 : at + 8] not in _PLAIN_NOTES
        ):
            return False
        at += 2 + length
    return data[at] == 0xFF
