"""The table of decoders, and the one way to open an image file."""

from __future__ import annotations

from shmloader._image import _native, _png, jpeg, png
from shmloader._image.encoded import EncodedImage, Format

# Those that this build has.
FORMATS = [
    row
    for row, library in [
        (Format("JPEG", jpeg.SIGNATURE, jpeg.inspect, jpeg.decode), _native.LIBJPEG_TURBO),
        (Format("PNG", png.SIGNATURE, png.inspect, png.decode), _png.ISAL),
    ]
    if library
]


def format_of(data: bytes) -> Format | None:
    for row in FORMATS:
        if data.startswith(row.signature):
            return row
    return None


def open_image(data: bytes) -> EncodedImage | None:
    """None for another format, and for a file that only the library that was called should judge.

    It reads no pixels. A limit on the image's size is the caller's to apply.
    """
    row = format_of(data)
    header = row and row.inspect(data)
    return EncodedImage(data, row, header) if row and header else None
