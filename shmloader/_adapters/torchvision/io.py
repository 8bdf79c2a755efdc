"""`decode_image` and its kin for one format, and so `read_image`, which calls the first."""

from __future__ import annotations

import functools
import io
import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision.io import image as library

from shmloader._accel.fast_paths import Reason
from shmloader._accel.guards import find_own
from shmloader._accel.hooks import Function
from shmloader._accel.ops import ARGUMENTS, Adapter, Examples
from shmloader._adapters.torch_tensors import as_array, as_memory, interception
from shmloader._image import jpeg, png
from shmloader._image.cache.store import Entry, Store
from shmloader._image.doors import CONVERSION, OTHER_FORMAT, UNUSUAL, UNWRITTEN, Door, File, Turn
from shmloader._image.encoded import EncodedImage

_MODULE = "torchvision.io.image"
_Mode = library.ImageReadMode
_CHANNELS = {_Mode.GRAY: "L", _Mode.GRAY_ALPHA: "LA", _Mode.RGB: "RGB", _Mode.RGB_ALPHA: "RGBA"}
_GREY_WEIGHTS = 9794, 19234  # 0.2989 and 0.587, as libpng rounds them


class _Request(NamedTuple):
    mode: Any
    upright: bool


class _Torchvision(Door[_Request]):
    name = "torchvision's decoding"
    upright_grey = _Request(_Mode.GRAY, True)

    def by_library(self, data: bytes, request: _Request) -> Any:
        return torch.ops.image.decode_image(_tensor(data), request.mode.value, request.upright)

    def encode_jpeg(self, pixels: NDArray[np.uint8]) -> bytes:
        planes = torch.tensor(pixels).permute(2, 0, 1)
        return as_array(torch.ops.image.encode_jpeg(planes, 95)).tobytes()

    def pack(self, result: Any) -> tuple[Any, Any] | None:
        """Its memory as it lies, since the layout shows in later steps."""
        order = sorted(range(result.dim()), key=lambda axis: -result.stride(axis))
        if not result.numel() or not (dense := result.permute(order)).is_contiguous():
            return None
        note = tuple(result.shape), result.stride(), result.dtype is torch.uint16
        return (note, as_array(dense)) if result.dtype in (torch.uint8, torch.uint16) else None

    def unpack(self, store: Store, entry: Entry) -> Any:
        shape, strides, is_deep = entry.note
        out = torch.empty_strided(shape, strides, dtype=torch.uint16 if is_deep else torch.uint8)
        store.read_into(as_memory(out), entry.offset)
        return out

    def warn(self) -> None:
        if warn := getattr(library, "_warn_deprecated", None):
            warn()

    def natively(self, image: EncodedImage, request: _Request) -> Any:
        header, channels = image.header, _CHANNELS.get(request.mode)
        dtype, options = torch.uint8, dict[str, Any](whole=True)
        if type(header) is png.Header:
            channels = channels or png.STORED[header.colour_type]
            if _is_mishandled(header, channels):
                return UNWRITTEN
            if not header.gives(channels):
                return CONVERSION
            dtype = torch.uint16 if header.depth == 16 else torch.uint8
            options = {"dtype": f"u{dtype.itemsize}", "weights": _GREY_WEIGHTS}
        elif (channels := channels or ("L" if header.channels == 1 else "RGB")).endswith("A"):
            return CONVERSION
        turn = self.turn(image) if request.upright else Turn()
        if turn is None:
            return UNUSUAL
        out = torch.empty((image.height, image.width, len(channels)), dtype=dtype)
        if image.decode(channels, None, 1, lambda *_: as_array(out), **options) is None:
            return UNUSUAL
        return _turned(out.permute(2, 0, 1), turn)


def _is_mishandled(header: png.Header, channels: str) -> bool:
    """Here torchvision leaves part of its result unwritten, or gives an alpha of few bits."""
    if header.colour_type == png.PALETTE and channels.endswith("A"):
        return not header.has_transparency
    return header.depth < 8 and channels[-1] in "AP"


def _turned(pixels: torch.Tensor, turn: Turn) -> torch.Tensor:
    if turn.transposes:
        pixels = pixels.transpose(1, 2)
    axes = [1] * turn.reverses_rows + [2] * turn.reverses_columns
    return pixels.flip(axes) if axes else pixels


def _tensor(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


def _bytes_of(tensor: Any, signature: bytes) -> bytes | Reason:
    """A reader of one format must raise for another, though the door would decode that."""
    if type(tensor) is not torch.Tensor or tensor.dtype is not torch.uint8 or not tensor.is_cpu:
        return ARGUMENTS
    if tensor.layout is not torch.strided or tensor.stride() != (1,) or tensor.is_neg():
        return ARGUMENTS
    data = as_array(tensor).tobytes()
    return data if data.startswith(signature) else OTHER_FORMAT


def _load(step: str, source: Any, mode: Any, upright: Any, *arguments: Any) -> Any:
    """`arguments` are those of the library's function `step`."""
    if isinstance(source, Reason):
        return source
    if type(mode) is str:
        mode = _Mode.__members__.get(mode.upper())
    if type(mode) is not _Mode or type(upright) is not bool:
        return ARGUMENTS
    call = functools.partial(find_own(f"{_MODULE}:{step}"), *arguments)
    return door.load(step, source, _Request(mode, upright), call)


def _examples(signature: bytes, *settings: Any) -> Examples:
    def arguments() -> Iterator[tuple[Any, ...]]:
        for data in door.examples():
            if data.startswith(signature):
                yield _tensor(data), "RGB", *settings, False

    return arguments


def _saved_by_pillow(name: str, *settings: Any) -> Examples:
    def arguments() -> Iterator[tuple[Any, ...]]:
        Image.fromarray(png.noise(5, 7, 3)).save(file := io.BytesIO(), name)
        yield _tensor(file.getvalue()), *settings

    return arguments


def _reader(name: str, examples: Examples) -> Callable[[Function], Function]:
    return adapter.replaces(f"{_MODULE}:{name}", name, examples, counted=False)


adapter = Adapter(unless=interception)
door = _Torchvision()


@_reader("decode_image", _examples(b""))
def decode_image(input: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    source = File(str(input)) if isinstance(input, str | os.PathLike) else _bytes_of(input, b"")
    settings = mode, apply_exif_orientation
    return _load("decode_image", source, *settings, input, *settings)


@_reader("decode_png", _examples(png.SIGNATURE))
def decode_png(input: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    settings = mode, apply_exif_orientation
    return _load("decode_png", _bytes_of(input, png.SIGNATURE), *settings, input, *settings)


@_reader("decode_jpeg", _examples(jpeg.SIGNATURE, "cpu"))
def decode_jpeg(input: Any, mode: Any, device: Any, apply_exif_orientation: Any) -> Any:
    if type(device) not in (str, torch.device) or str(device) != "cpu":
        return ARGUMENTS
    inputs, upright = input if type(input) is list else [input], apply_exif_orientation
    files, images = [_bytes_of(each, jpeg.SIGNATURE) for each in inputs], []
    if refusals := [data for data in files if isinstance(data, Reason)]:
        return refusals[0]
    for each, data in zip(inputs, files, strict=True):
        images.append(_load("decode_jpeg", data, mode, upright, each, mode, device, upright))
        if type(images[-1]) is Reason or type(input) is not list:
            return images[-1]
    return images or ARGUMENTS


@_reader("decode_webp", _saved_by_pillow("WEBP", "RGB"))
def decode_webp(input: Any, mode: Any) -> Any:
    return _load("decode_webp", _bytes_of(input, b"RIFF"), mode, False, input, mode)


@_reader("decode_gif", _saved_by_pillow("GIF"))
def decode_gif(input: Any) -> Any:
    return _load("decode_gif", _bytes_of(input, b"GIF"), _Mode.UNCHANGED, False, input)
