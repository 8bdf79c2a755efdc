"""The order of a tensor's axes in memory, apart from its sizes.

torch chooses a result's strides from its input's, by rules that differ between functions and
versions. So they are not imitated: the function is run once on a small tensor of the same layout.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from shmloader._accel.guards import find
from shmloader._accel.thread import stock_libraries

# The path of a function, and hashable arguments for an image of _SMALL pixels.
Probe = tuple[str, tuple[object, ...]]

_SMALL = 11, 13
_MANY_CHANNELS = 5  # torch treats up to four as special cases
_BEYOND = -1


class Layout(NamedTuple):
    axes: tuple[int, ...]  # those of several elements, the innermost first
    gaps: tuple[bool, ...]  # for each, whether its stride exceeds what the inner ones span
    # An axis of one element may have any stride, yet torch looks at it. For each such axis: its
    # position among the others' strides and spans, or _BEYOND.
    singles: tuple[tuple[int, int], ...]

    def strides(self, shape: Sequence[int]) -> list[int]:
        strides, marks, span = [0] * len(shape), list[int](), 1
        for axis, gap in zip(self.axes, self.gaps, strict=True):
            strides[axis] = span + gap
            span = strides[axis] * shape[axis]
            marks += strides[axis], span
        marks.append(span + 1)
        for axis, position in self.singles:
            strides[axis] = marks[position]
        return strides


@functools.lru_cache(maxsize=1024)
def layout_of(shape: tuple[int, ...], strides: tuple[int, ...]) -> Layout | None:
    """None if elements overlap, as after `expand`."""
    axes = sorted((axis for axis, size in enumerate(shape) if size > 1), key=strides.__getitem__)
    gaps, marks, span = [], list[int](), 1
    for axis in axes:
        if strides[axis] < span:
            return None
        gaps.append(strides[axis] > span)
        span = strides[axis] * shape[axis]
        marks += strides[axis], span
    singles = [(axis, strides[axis]) for axis, size in enumerate(shape) if size == 1]
    if any(stride < span and stride not in marks for _, stride in singles):
        return None
    places = [(axis, marks.index(at) if at <= span else _BEYOND) for axis, at in singles]
    return Layout(tuple(axes), tuple(gaps), tuple(places))


def result_layout(image: torch.Tensor, probe: Probe) -> Layout | None:
    """That of the function's result, if it holds whole images in planes or with channels last.

    `image` is [count x] channels x height x width, and has sides of at least two.
    """
    layout = layout_of(image.shape, image.stride())
    if layout is None:
        return None
    channels = min(image.shape[-3], _MANY_CHANNELS)
    return _learn(layout, image.ndim, channels, image.dtype, probe)


@functools.lru_cache(maxsize=1024)
def _learn(
    layout: Layout, ndim: int, channels: int, dtype: torch.dtype, probe: Probe
) -> Layout | None:
    shape = (2 if 0 in layout.axes else 1, channels, *_SMALL)[-ndim:]
    example = torch.empty_strided(shape, layout.strides(shape), dtype=dtype).zero_()
    path, arguments = probe
    with stock_libraries():
        result = find(path)(example, *arguments)
    found = layout_of(result.shape, result.stride())
    # A stride beyond all others was copied from the input, and cannot be told from the sizes.
    if found is None or any(found.gaps) or any(at == _BEYOND for _, at in found.singles):
        return None
    orders = (-1, -2, -3, -4), (-3, -1, -2, -4)
    usable = [tuple(axis + ndim for axis in order if axis + ndim in found.axes) for order in orders]
    return found if found.axes in usable else None
