"""The files that only Pillow decodes: they are timed and, if there is a cache, decoded once.

Only the decoder is skipped. Pillow's own code still opens the file and runs before and after the
decoder, so the image's `info`, palette and mode come from where they always do.
"""

from __future__ import annotations

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image

from shmloader._accel.compare import against, is_handed_back
from shmloader._accel.fast_paths import Reason, declined
from shmloader._accel.guards import is_own
from shmloader._accel.hooks import Function
from shmloader._accel.ops import Op
from shmloader._accel.thread import current, stock_libraries
from shmloader._adapters.pillow import unloaded
from shmloader._adapters.pillow.examples import sample_image
from shmloader._adapters.pillow.lazy import copy_info, is_pillows, make_lazy
from shmloader._adapters.pillow.unloaded import READ_AT_OPEN, Remark, Unloaded
from shmloader._image import totals
from shmloader._image.cache.cache import Cache, is_on, key_of
from shmloader._image.cache.source import CachedSource, FileEntries
from shmloader._image.cache.store import Store
from shmloader._image.sources import Pixels
from shmloader._image.view import View
from shmloader._transport.memory.segment import create_growing_segment

NOT_KEPT = Reason("the file is damaged, or of a kind that is not kept")
STEP = "caching Pillow's decoding"

_FORMATS = {
    *("JPEG", "MPO", "PNG", "BMP", "DIB", "GIF", "TIFF", "JPEG2000", "PPM", "TGA", "PCX", "SGI"),
    *("QOI", "DDS", *READ_AT_OPEN),
}
# The modes whose pixels `frombytes` gets back from `tobytes`, with the bytes of each.
_PIXEL_BYTES = {
    **dict.fromkeys(("1", "L", "P"), 1),
    **dict.fromkeys(("LA", "PA", "I;16", "I;16B", "I;16L"), 2),
    **dict.fromkeys(("RGB", "YCbCr", "LAB"), 3),
    **dict.fromkeys(("RGBA", "CMYK", "I", "F"), 4),
}
_LEAST_RESIZED_BYTES = 64 << 10  # with less room, a resized image is not expected to fit either


def is_known(image: Any) -> bool:
    kind: type = type(image)
    return image.format in _FORMATS and is_pillows(kind)


def load(image: Any, stock: Function, cache: Cache | None, data: bytes | None = None) -> Any:
    """`stock(image)`, for an image that `is_known`. `data` is its file, if that has been read."""
    if cache and _can_keep(image) and _op(image.format).usable():
        data = unloaded.contents_to_load(image) if data is None else data
        if data is not None and (access := _load_cached(image, data, cache)) is not None:
            _op(image.format).count()
            return access
    else:
        totals.count(totals.KEPT_BYTES, _size(image))
    return totals.by_library(stock, image) if totals.is_timed() else NotImplemented


def _size(image: Any) -> int:
    return int(image.width * image.height * _PIXEL_BYTES.get(image.mode, 4))


def _can_keep(image: Any) -> bool:
    """A later frame of an animation is drawn on the one before, and a turned TIFF changes size."""
    if image.mode not in _PIXEL_BYTES or vars(image).get("_tile_size", image.size) != image.size:
        return False
    if image.format in (*READ_AT_OPEN, "PNG"):
        return not image.is_animated
    if image.tell() and image.format != "TIFF":
        return False
    for name in {tile[0] for tile in image.tile} & Image.DECODERS.keys():
        if not is_own(Image.DECODERS[name], "PIL"):
            return False
    return not _is_mapped(image)


def _is_mapped(image: Any) -> bool:
    """Pillow then decodes nothing, and the image shows the file itself."""
    name, _, _, arguments = image.tile[0]
    if name != "raw" or len(image.tile) > 1 or not image.filename:
        return False
    layout = arguments if isinstance(arguments, str) else arguments[0]
    return bool(layout == image.mode and layout in Image._MAPMODES)


def _load_cached(image: Any, data: bytes, cache: Cache) -> Any:
    """What `load` returns, or None, before any effect, if Pillow must load the image itself."""
    file = Unloaded.of(image, data)
    entries = FileEntries(cache, key_of(data, "Pillow", *file.settings()))
    # A lazy image would not notice a `seek` to another frame.
    is_still = type(image).seek is Image.Image.seek or vars(image).get("is_animated") is False
    is_lazy, pixels = is_still and image.mode in ("RGB", "L") and image.format != "GIF", None
    if entries.whole is None and not (is_lazy and entries.is_known):
        may_shrink = is_lazy and not cache.seems_full
        least = min(_size(image), _LEAST_RESIZED_BYTES) if may_shrink else _size(image)
        if not entries.store.has_room(least) or (decoded := _decode(file)) is None:
            entries.count(hit=False)
            return None
        pixels, entries.remark = decoded[0], tuple(decoded[1])
    remark = Remark(*entries.remark)
    image.load_prepare()
    vars(image).update(remark.attributes, tile=[])
    image.info.update(remark.info)
    if is_lazy:
        make_lazy(image, View(CachedSource(_PillowSource(file, image, pixels), entries)))
    else:
        Image.Image.frombytes(image, entries.pixels(lambda: pixels), "raw", remark.mode)
    if remark.position is not None:
        image.fp.seek(remark.position)
    image.load_end()
    closes = image.fp and image._exclusive_fp and image._close_exclusive_fp_after_loading
    if closes:
        image.fp.close()
    if closes or not unloaded.uses_libtiff(image):
        image.fp = None
    return image.load()


def _decode(file: Unloaded) -> tuple[bytes, Remark] | None:
    try:
        decoded = totals.by_library(file.decode)
    except MemoryError:
        raise
    except Exception:  # Pillow meets it again, in the user's own image
        decoded = None
    if decoded is None and not current.checking:
        declined(STEP, NOT_KEPT)
    return decoded


class _PillowSource:
    """A grey or RGB file that Pillow has decoded before. `pixels` is that result, if at hand."""

    borrowed = False
    shrinks: tuple[int, ...] = (1,)

    def __init__(self, file: Unloaded, image: Any, pixels: bytes | None) -> None:
        self._file, self._pixels, self.nbytes = file, pixels, len(pixels or file.data)
        self.height, self.width, self.channels = image.height, image.width, len(image.mode)

    def region(self, rows: slice, columns: slice, shrink: int) -> Pixels:
        if self._pixels is None:
            decoded = totals.by_library(self._file.decode)
            assert decoded is not None
            self._pixels = decoded[0]
        pixels = np.frombuffer(self._pixels, np.uint8)
        return pixels.reshape(self.height, self.width, self.channels)[rows, columns]


def open_file(stock: Function, image: Any) -> Any:
    """The `_open` of a format in READ_AT_OPEN, which only notes the bytes that it reads."""
    if not (is_on() or current.checking) or image.fp.tell():
        return NotImplemented
    file, data = image.fp, unloaded.contents(image.fp)
    image.fp = io.BytesIO(data)
    try:
        with stock_libraries():
            stock(image)
    finally:
        image.fp = file
    unloaded.keep_contents(image, data)
    return None


def compare_loads(stock: Function, fast: Function, image: Any) -> tuple[Any, str | None]:
    """Loading changes the image, so Pillow loads another one from the same bytes."""
    if not is_known(image) or (data := unloaded.contents_to_load(image)) is None:
        return NotImplemented, None
    file, state, info = Unloaded.of(image, data), dict(vars(image)), copy_info(image.info)
    access = fast(image)
    if access is None or is_handed_back(access):
        return NotImplemented, None

    def by_pillow() -> Any:
        other = file.open()
        other.info = info
        vars(other).update({name: state[name] for name in state.keys() - vars(other).keys()})
        stock(other)
        return other

    return access, against(by_pillow, image)


def example(name: str, mode: str = "RGB", **options: Any) -> Any:
    """Opened, and not yet loaded."""
    sample_image().convert(mode).save(file := io.BytesIO(), name, **options)
    image = Image.open(file)
    unloaded.keep_contents(image, file.getvalue())
    return image


@functools.cache
def _op(name: str) -> Op:
    check = functools.partial(_loads_alike, "JPEG" if name == "MPO" else name)
    return Op(STEP, check, made_by=(f"{__name__}:_op", name))


def _loads_alike(name: str) -> bool:
    """Each example twice, for a miss and a hit."""
    cache = Cache(Store.create(create_growing_segment(), 1 << 20, 0))
    examples: list[Callable[[], Any]] = [functools.partial(example, name)]
    if name in ("PNG", "BMP", "TIFF"):
        examples.append(functools.partial(example, name, "P", compression="tiff_lzw"))

    def fast(image: Any) -> Any:
        data = unloaded.contents_to_load(image)
        return data and _load_cached(image, data, cache)

    for make in examples * 2:
        image = make()
        access, detail = compare_loads(type(image).load, fast, image)
        if detail or is_handed_back(access):
            return False
        np.asarray(image)  # a lazy image is stored only now
    return True
