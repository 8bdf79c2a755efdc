"""The PNG decoder in csrc/png. It takes sound files that are neither interlaced nor animated."""

from typing import Any

from numpy.typing import NDArray

ISAL: str  # the version of the inflate library; empty when built without it

def inspect(
    data: bytes | NDArray[Any], /
) -> tuple[int, int, int, int, bool, bool, bool, bool, int] | None:
    """The fields of `png.Header`, if every chunk has its place and its checksum."""

def decode(
    data: bytes | NDArray[Any],
    region: tuple[int, int, int, int],
    channels: str,
    out: NDArray[Any],
    weights: tuple[int, int] = ...,
    /,
) -> bool:
    """Decode (top, left, height, width) of a file that passed `inspect`. False if it is damaged.

    `out` is C-contiguous and of just that size. As uint8 it gets the high byte of 16 bits.
    `channels` has a letter for each of up to four channels:

        R, G, B  a colour, from the palette if there is one; or the grey, scaled to 8 bits
        L        the grey; from 8-bit colour, by the `weights` of red and green in 32768ths
        A        the alpha channel or the palette's; opaque without; not for a transparent colour
        X        opaque
        P        the palette index, or the grey of up to 8 bits as it is stored

    A file is read to its end until that has once succeeded, and then only as far as the region.
    """
