"""`decode_image`, `decode_jpeg` and `decode_png`, and so `read_image`, which calls the first."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torchvision.io import image as library

from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import ARGUMENTS, Adapter, Examples
from shmloader._adapters.torch_tensors import as_array, interception
from shmloader._image import jpeg, png
from shmloader._image.doors import CONVERSION, OTHER_FORMAT, UNUSUAL, Door, Turn, read_file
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

    def natively(self, image: EncodedImage, request: _Request) -> Any:
        header, channels = image.header, _CHANNELS.get(request.mode)
        dtype, options = torch.uint8, dict[str, Any](whole=True)
        if type(header) is png.Header:
            channels = channels or png.STORED[header.colour_type]
            if not header.gives(channels) or _is_mishandled(header, channels):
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


def _bytes_of(tensor: Any, signature: bytes = b"") -> bytes | Reason:
    if type(tensor) is not torch.Tensor or tensor.dtype is not torch.uint8 or not tensor.is_cpu:
        return ARGUMENTS
    if tensor.layout is not torch.strided or tensor.stride() != (1,) or tensor.is_neg():
        return ARGUMENTS
    data = as_array(tensor).tobytes()
    return data if data.startswith(signature) else OTHER_FORMAT


def _decode(data: bytes | Reason, mode: Any, upright: Any) -> Any:
    if isinstance(data, Reason):
        return data
    if type(mode) is str:
        mode = _Mode.__members__.get(mode.upper())
    if type(mode) is not _Mode or type(upright) is not bool:
        return ARGUMENTS
    result = door.decode(data, _Request(mode, upright))
    if type(result) is not Reason and (warn := getattr(library, "_warn_deprecated", None)):
        warn()
    return result


def _examples(signature: bytes, *settings: Any) -> Examples:
    def arguments() -> Iterator[tuple[Any, ...]]:
        for data in door.examples():
            if data.startswith(signature):
                yield _tensor(data), "RGB", *settings, False

    return arguments


adapter = Adapter(unless=interception)
door = _Torchvision()


@adapter.replaces(f"{_MODULE}:decode_image", "decode_image", _examples(b""))
def decode_image(input: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    if not isinstance(input, str | os.PathLike):
        return _decode(_bytes_of(input), mode, apply_exif_orientation)
    return _decode(read_file(str(input)), mode, apply_exif_orientation)


@adapter.replaces(f"{_MODULE}:decode_png", "decode_png", _examples(png.SIGNATURE))
def decode_png(input: Any, mode: Any, apply_exif_orientation: Any) -> Any:
    return _decode(_bytes_of(input, png.SIGNATURE), mode, apply_exif_orientation)


@adapter.replaces(f"{_MODULE}:decode_jpeg", "decode_jpeg", _examples(jpeg.SIGNATURE, "cpu"))
def decode_jpeg(input: Any, mode: Any, device: Any, apply_exif_orientation: Any) -> Any:
    if type(device) not in (str, torch.device) or str(device) != "cpu":
        return ARGUMENTS
    if type(input) is not list:
        return _decode(_bytes_of(input, jpeg.SIGNATURE), mode, apply_exif_orientation)
    images = []
    for each in input:
        images.append(_decode(_bytes_of(each, jpeg.SIGNATURE), mode, apply_exif_orientation))
        if type(images[-1]) is Reason:
            return images[-1]
    return images or ARGUMENTS
