"""Guesses, at an image's first use, whether each epoch will resize it in the same way.

A wrong guess costs memory or time, and never changes a pixel.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

_IMAGES_AFTER_A_RANDOM_ONE = 32  # so many are then expected to be treated at random too
_REMEMBERED_SIZES = 4096
_MOST_GROWTH = 3  # an image that is enlarged more than this is cheaper to keep as it is


class Resizing(NamedTuple):
    """The first steps of a lazy image, which end in a resize."""

    steps: Hashable  # all that decides the result, given the source
    upright_size: tuple[int, int]  # of the source
    treatment: Hashable  # the steps, without what varies with a photograph's orientation
    is_central: bool  # it takes the whole source, or its middle
    shape: tuple[int, int, int]  # of the result


class Repeats:
    """Fixed steps treat all images of one size alike, and seldom crop them off centre."""

    def __init__(self) -> None:
        self._treatments: dict[tuple[int, int], Hashable] = {}
        self._expected_random = 0

    def passes_over(self) -> bool:
        """Whether to take an image for a random one unseen, because a recent one was."""
        is_recent = self._expected_random > _IMAGES_AFTER_A_RANDOM_ONE // 2
        self._expected_random -= is_recent
        return is_recent

    def expects(self, resizing: Resizing) -> bool:
        size, treatment = resizing.upright_size, resizing.treatment
        if len(self._treatments) >= _REMEMBERED_SIZES:
            self._treatments.clear()
        if resizing.is_central and self._treatments.setdefault(size, treatment) == treatment:
            self._expected_random = max(self._expected_random - 1, 0)
        else:
            self._expected_random = _IMAGES_AFTER_A_RANDOM_ONE
            self._treatments.pop(size, None)
        return not self._expected_random


def is_worth_keeping(resizing: Resizing) -> bool:
    (height, width), shape = resizing.upright_size, resizing.shape
    return shape[0] * shape[1] <= _MOST_GROWTH * height * width
