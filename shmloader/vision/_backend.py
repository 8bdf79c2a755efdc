"""Which code paths this installation uses."""

from typing import NamedTuple

from shmloader._image import _native


class Backend(NamedTuple):
    vector: str  # "avx512", "avx2", "neon" or "scalar"
    jpeg: str  # "libjpeg-turbo" and its version, or "pillow"


def backend() -> Backend:
    """Name the instruction set that resizes and the library that decodes JPEGs."""
    version = _native.LIBJPEG_TURBO
    return Backend(_native.VECTOR, f"libjpeg-turbo {version}" if version else "pillow")
