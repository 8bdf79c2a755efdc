"""Colour operations on a `View`, with their effect on Pillow's `info`."""

from __future__ import annotations

from shmloader._image.view import View


def enhance(view: View, kind: str, factor: float) -> None:
    """ImageEnhance's "brightness", "contrast", "saturation" or "sharpness"."""
    view.add(kind, factor)
    if kind in ("brightness", "contrast"):
        view.info = dict


def shift_hue(view: View, factor: float) -> None:
    """torchvision's `adjust_hue`, which leaves a grey image alone."""
    if view.channels == 3:
        view.add("hue", int(factor * 255) & 255)
        view.info = dict


def make_grey(view: View, channels: int) -> None:
    """torchvision's `to_grayscale`."""
    view.set_channels(1)
    view.changed = True
    if channels == 3:
        view.set_channels(3)
        view.info = dict
