"""Which code paths this installation uses."""

from typing import NamedTuple

from shmloader._image import _native, _png


class Backend(NamedTuple):
    vector: str  # "avx512", "avx2", "neon" or "scalar"
    jpeg: str  # "libjpeg-turbo" and its version, or "pillow"
    png: str  # "ISA-L" and its version, or "pillow"


def backend() -> Backend:
    """Name the instruction set that resizes and the libraries that decode JPEGs and PNGs."""
    decoders = [("libjpeg-turbo", _native.LIBJPEG_TURBO), ("ISA-L", _png.ISAL)]
    names = [f"{library} {version}" if version else "pillow" for library, version in decoders]
    return Backend(_native.VECTOR, *names)
