"""Pillow's `load`, and the files that can be opened as `Image.open` would without calling it."""

from __future__ import annotations

import functools
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageFile, PngImagePlugin, UnidentifiedImageError
from PIL.JpegImagePlugin import JpegImageFile, jpeg_factory
from PIL.PngImagePlugin import PngImageFile

from shmloader._accel.compare import against, is_handed_back, report
from shmloader._accel.fast_paths import Reason, declined
from shmloader._accel.guards import Guard, find
from shmloader._accel.hooks import Function
from shmloader._accel.ops import Adapter, Op
from shmloader._accel.thread import current
from shmloader._adapters.pillow import library_files
from shmloader._adapters.pillow.examples import IMAGE_CLASS, sample_image
from shmloader._adapters.pillow.lazy import lazy, make_lazy
from shmloader._adapters.pillow.library_files import compare_loads
from shmloader._adapters.pillow.unloaded import READ_AT_OPEN, contents, contents_to_load, has_pixels
from shmloader._image import jpeg, png, totals
from shmloader._image.cache.cache import Cache, active, key_of
from shmloader._image.cache.source import CachedSource, FileEntries
from shmloader._image.encoded import EncodedImage
from shmloader._image.formats import FORMATS, format_of, open_image
from shmloader._image.sources import ArraySource, FileSource, Source
from shmloader._image.view import View

LOAD = "PIL.ImageFile:ImageFile.load"
_CLASSES = {"JPEG": "PIL.JpegImagePlugin:JpegImageFile", "PNG": "PIL.PngImagePlugin:PngImageFile"}
_HEADERS: dict[str, Any] = {"JPEG": jpeg.Header, "PNG": png.Header}
_UNUSUAL = {name: Reason(f"only Pillow decodes this {name}") for name in _CLASSES}
# For each of Pillow's modes: the decoder's channels and dtype, and Pillow's name for that layout.
_PNG_LAYOUTS = {
    "1": ("L", np.uint8, "1;8"),
    "I;16": ("L", np.uint16, "I;16N"),
    **{mode: (mode, np.uint8, mode) for mode in ("L", "LA", "P", "RGB", "RGBA")},
}


def replace_loads(adapter: Adapter) -> None:
    """Each format has a self-check of its own, so one example will do."""

    def register(path: str, fast: Function, name: str, compare: Any, **options: Any) -> None:
        examples = lambda: [(library_files.example(name, **options),)]  # noqa: E731
        adapter.replaces(path, "Image.load", examples, compare=compare, counted=False)(fast)

    register(LOAD, load, "JPEG", compare_loads)
    path = "PIL.TiffImagePlugin:TiffImageFile._load_libtiff"
    register(path, _own_load(path), "TIFF", compare_loads, compression="tiff_lzw")
    for name in "WebP", "Avif":
        kind = f"PIL.{name}ImagePlugin:{name}ImageFile"
        register(f"{kind}.load", _own_load(f"{kind}.load"), name.upper(), compare_loads)
        register(f"{kind}._open", _own_open(f"{kind}._open"), name.upper(), _compare_opens)


def _own_load(path: str) -> Function:
    """For a format whose decoder is not called by `ImageFile.load`."""

    def load(self: Any) -> Any:
        if not library_files.is_known(self) or has_pixels(self):
            return NotImplemented
        return library_files.load(self, find(path), active())

    return load


def _own_open(path: str) -> Function:
    return lambda self: library_files.open_file(find(path), self)


def _compare_opens(stock: Function, fast: Function, image: Any) -> tuple[Any, str | None]:
    """It is Pillow's own code that opens the file, so only the bytes that were noted can differ."""
    image.fp.seek(0 if current.checking else image.fp.tell())
    if (result := fast(image)) is NotImplemented:
        return result, None
    return result, None if contents_to_load(image) == contents(image.fp) else "other bytes"


def load(self: Any) -> Any:
    """Leave the image as Pillow's `load` does, but where that is safe, put off decoding it."""
    if not self.tile or self.fp is None or self.format in READ_AT_OPEN:
        return NotImplemented
    if not library_files.is_known(self) or has_pixels(self):
        return NotImplemented
    cache, op, data = active(), _DECODING.get(self.format), None
    is_plain = type(self) in _LOADERS and not self.decoderconfig and len(self.tile) == 1
    if op is not None and is_plain and op.usable():
        if (access := _load(self, data := contents(self.fp), cache)) is not None:
            op.count()
            return access
        declined(op.name, _UNUSUAL[self.format])
    return library_files.load(self, ImageFile.ImageFile.load, cache, data)


def _load(image: Any, data: bytes, cache: Cache | None = None) -> Any:
    """What `load` returns, or None, before any effect, for a file that only Pillow should read."""
    file, entries = _open(data, cache)
    if file is None or (file.format.name, file.width, file.height) != (image.format, *image.size):
        return None
    if image.tile[0][1] != (0, 0, *image.size):
        return None
    access = _LOADERS[type(image)](image, file, entries)
    if access is not None:
        if image._exclusive_fp and image._close_exclusive_fp_after_loading:
            image.fp.close()
        image.fp = None
    return access


def _open(data: bytes, cache: Cache | None) -> tuple[EncodedImage | None, FileEntries | None]:
    """`open_image`, and what the cache has. A file that it knows need not be checked again."""
    if cache is None or (row := format_of(data)) is None:
        return open_image(data), None
    # No switch changes what the native decoders give, and the file decides the mode.
    entries = FileEntries(cache, key_of(data, "Pillow's own mode"))
    if entries.is_known:
        return EncodedImage(data, row, _HEADERS[row.name](*entries.remark)), entries
    if (file := open_image(data)) is not None:
        entries.remark = tuple(file.header)
    return file, entries


def _load_jpeg(image: Any, file: EncodedImage, entries: FileEntries | None) -> Any:
    if image.tile[0][2:] != (0, (image.mode, "")) or len(image.mode) != file.header.channels:
        return None
    image.tile, image.readonly, image.map = [], 0, None
    return make_lazy(image, View(CachedSource(FileSource(file, file.header.channels), entries)))


def _load_png(image: Any, file: EncodedImage, entries: FileEntries | None) -> Any:
    header, mode = file.header, image.mode
    expected = PngImagePlugin._MODES.get((header.depth, header.colour_type))
    if mode not in _PNG_LAYOUTS or (mode, image.tile[0][3]) != expected:
        return None
    if mode in ("L", "RGB"):
        if (source := _source(file, len(mode), entries)) is None:
            return None
        access = make_lazy(image, View(CachedSource(source, entries)))
    else:
        channels, dtype, layout = _PNG_LAYOUTS[mode]
        decode = functools.partial(file.decode, channels, dtype=dtype)
        pixels: Any = entries.pixels(decode) if entries else decode()
        if pixels is None:
            return None
        if not entries:
            totals.count(totals.KEPT_BYTES, pixels.nbytes)
        image.readonly = 0
        image.load_prepare()
        Image.Image.frombytes(image, memoryview(pixels), "raw", layout)
        access = Image.Image.load(image)
    image.tile, image.readonly, image.map = [], 0, None
    # Pillow reads the chunks after the pixels, which may add to `info` or raise.
    image.fp.seek(header.data_end - 4)
    image._PngImageFile__idat = 0
    image.load_end()
    return access


_LOADERS = {JpegImageFile: _load_jpeg, PngImageFile: _load_png}


def _source(file: EncodedImage, channels: int, entries: FileEntries | None) -> Source | None:
    """Only decoding shows that a PNG is damaged, and it must fail where Pillow would load it."""
    if file.header.known_sound or (entries and entries.is_known):
        return FileSource(file, channels)
    pixels = file.decode("RGB" if channels == 3 else "L")
    return None if pixels is None else ArraySource(pixels)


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
    def natively(image: Any) -> Any:
        return _load(image, contents(image.fp))

    outcomes = [compare_loads(type(image).load, natively, image) for (image,) in sample_files(name)]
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
    (file, entries), limit = _open(data, active()), Image.MAX_IMAGE_PIXELS
    if file is None or (limit is not None and file.height * file.width > limit):
        return None
    if _has_plain_header(data):
        info = lambda: Image.open(io.BytesIO(data)).info  # noqa: E731
    else:
        try:
            opened = Image.open(io.BytesIO(data))
        except UnidentifiedImageError:
            return None  # the caller opens it again, for an error with the file's name
        info = opened.info.copy
    _DECODING["JPEG"].count()
    source = FileSource(file, file.header.channels, shrinks)
    view = View(CachedSource(source, entries), info)
    view.set_channels(3)
    if current.verifying and shrinks == (1,):
        ours = lazy(view.copy())
        report("JPEG decoding", against(lambda: Image.open(io.BytesIO(data)).convert("RGB"), ours))
    return view


# The segments that Pillow reads without fail if libjpeg does: frames, tables, restarts, comments.
_PLAIN_SEGMENTS = frozenset({0xC0, 0xC1, 0xC2, 0xC4, 0xDB, 0xDD, 0xFE})
# And these, of 16 bytes or more: the marker, and how the segment begins.
_PLAIN_NOTES = frozenset({
    b"\xe0JFIF", b"\xe1http", b"\xe1XMP\0", b"\xe2ICC_", b"\xecDuck", b"\xedPhot", b"\xeeAdob",
})  # fmt: skip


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
        if marker == 0xED and data[at - 6 : at - 2] == b"8BIM":  # a Photoshop note is cut off
            return False
    return data[at] == 0xFF
