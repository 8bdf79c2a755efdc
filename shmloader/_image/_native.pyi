"""The image kernels in csrc/image. They raise ValueError for arguments that do not fit.

Pixels are uint8, height x width or height x width x (1 or 3), with any strides. A `table` holds
3 x 256 output elements, and a `formula` the eight float32 that give the same ones faster.

A step is a tuple. Each takes colour and grey, and gives the bytes of the call beside it:

    ("resize", rows, columns, filter, like_torch, vertical_first)  crop, resize and flip; `rows`
        and `columns` hold the fields of Axis in csrc/image/weights.h
    ("nearest", height, width)                          resize(..., NEAREST)
    ("window", top, left, height, width, mode, rgb)     crop, with np.pad's `mode` outside the image
    ("flip", horizontal)                                transpose
    ("affine", height, width, matrix, resample, rgb)    transform(..., AFFINE, ..., fillcolor)
    ("grey",), ("rgb",)                                 convert
    ("permute", (i, j, k))                              array[..., [i, j, k]]; colour only
    ("brightness" | "contrast" | "saturation" | "sharpness", factor)   ImageEnhance
    ("hue", shift)                                      to HSV, add 0 to 255 to H, and back
    ("table", 256 or 768 bytes)                         point
    ("autocontrast",), ("equalize",)                    ImageOps
    ("blur", x_radius, y_radius)                        ImageFilter.GaussianBlur, up to 1000
    ("gaussian", x_size, y_size, x_sigma, y_sigma)      within one level of torchvision's

These give the bytes of torchvision's v2 on a uint8 tensor, where torch fuses multiply-adds:

    ("torch grey",), ("torch autocontrast",), ("torch hue", turn)
    ("torch saturation" | "torch sharpness", factor), ("torch contrast", factor[, mean])
    ("torch affine", height, width, matrix, fused, bilinear, filled, rgb)   see Sampling in
        csrc/image/kernels.h

Contrast raises ArithmeticError where torch's byte for a level depends on the pixel's position.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

VECTOR: str
LIBJPEG_TURBO: str  # the version that is loaded; empty without one that is new enough
REGION_MARGIN: int

# Layouts. The last is Pillow's memory: four bytes for a colour pixel, one for a grey one.
HWC: int
CHW: int
RGBX: int
# Padding modes.
CONSTANT: int
EDGE: int
REFLECT: int
SYMMETRIC: int
# Filters. They reach 1, 2, 3, 1/2 and 1 pixels to each side, times the reduction.
BILINEAR: int
BICUBIC: int
LANCZOS: int
BOX: int
HAMMING: int
# Rules for the nearest pixel: Pillow's, and torch's "nearest" and "nearest-exact".
PILLOW: int
TORCH: int
TORCH_EXACT: int

_Step: TypeAlias = tuple[Any, ...]

def apply(
    pixels: NDArray[np.uint8],
    steps: Sequence[_Step],
    out: NDArray[Any] | memoryview,
    layout: int,
    table: bytes | None = None,
    formula: bytes | None = None,
    erase: tuple[int, int, int, int, NDArray[Any] | bytes] | None = None,
    /,
) -> None:
    """Write the result of the steps to the C-contiguous `out`.

    `erase` is (top, left, height, width, values), with 1, C or C x height x width output elements.
    """

def histogram(pixels: NDArray[np.uint8], steps: Sequence[_Step], /) -> list[int]:
    """Pillow's histogram of the result of the steps."""

def render_batch(
    images: NDArray[np.uint8],
    indices: NDArray[np.int64],
    windows: NDArray[np.int32] | None,
    mode: int,
    fill: Sequence[int],
    out: NDArray[Any],
    table: bytes | None,
    formula: bytes | None,
    boxes: NDArray[np.int32] | None = None,
    values: NDArray[Any] | bytes | None = None,
    /,
) -> None:
    """Write `images[indices]` to the C-contiguous `out`, of images x channels x height x width.

    A row of `windows` is (top, left, flip horizontally, flip vertically); the window is padded
    where it leaves the image, and flipped afterwards. A row of `boxes` is (top, left, height,
    width), and is overwritten with `values`: one output element, or one for each channel.
    """

def resize_nearest(source: NDArray[Any], out: NDArray[Any], rule: int, /) -> None:
    """Resize a mask. Both have two axes, any strides and items of the same size."""

def normalize(
    source: NDArray[np.float32],
    out: NDArray[np.float32],
    mean: NDArray[np.float32],
    std: NDArray[np.float32],
    layout: int = ...,
    /,
) -> None:
    """(source - mean) / std for each channel. `out` may be `source`.

    Both are C-contiguous: CHW by default, or HWC with three channels.
    """

def inspect(data: bytes, /) -> tuple[int, int, int] | None:
    """The height, width and channels of a JPEG, if Pillow decodes it to L or RGB without error."""

def decode(
    data: bytes,
    region: tuple[int, int, int, int],
    shrink: int,
    out: NDArray[np.uint8],
    channels: int = 3,
    library_only: bool = False,
    /,
) -> int | None:
    """Decode (top, left, height, width) into rows of width + REGION_MARGIN pixels.

    Returns the column where the region starts, or None for a file that Pillow must decode.
    `library_only` leaves the Huffman codes to libjpeg-turbo too, for comparison.
    """

def decode_whole(
    data: bytes | NDArray[np.uint8], shrink: int, out: NDArray[np.uint8], bgr: bool, /
) -> bool:
    """Decode into the C-contiguous `out`, of one or three channels. One gives a colour file's luma.

    False if `out` has another size, or libjpeg warns. What follows the last row's data is not read.
    """

def use_kernels(rank: int, /) -> str | None:
    """For tests: choose an instruction set, 0 the fastest. Its name, or None past the last."""
