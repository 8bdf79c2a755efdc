"""`array[key]`, where the key, the array or both differ from sample to sample."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from shmloader._batched.block import MOST_TERMS, Block
from shmloader._batched.column import (
    INT64,
    Column,
    array_of,
    cast,
    checked,
    derived,
    described,
    gathered,
    kind_of,
    source_of,
    use_operation,
    with_fixed_length,
)
from shmloader._batched.program import named, refuse, step
from shmloader._batched.runtime import CLIPPED
from shmloader._batched.values import column_of, constant, value_of, varies

_MOST_ELEMENTS_TO_FOLLOW = 1 << 23


class Part(NamedTuple):
    """What a key says of one axis."""

    example: Any  # for the first sample
    fixed: Any  # what is left to do once the place that varies has been found
    start: str | None = None  # that place, as an array of the plan
    stop: str | None = None
    size: int | None = None  # of a slice

    def place(self, length: str | int) -> str:
        """The name of the places, checked against the length of the axis."""
        if self.size is None:
            return step(f"runtime.within({self.start}, {length})")
        return step(f"runtime.window({self.start}, {self.stop}, {length}, {self.size})")


def integers(held: Any, dimensions: int = 0) -> tuple[Any, str]:
    """The example of an index, and the name of all of them as int64s."""
    column = column_of(held)
    # torch takes bytes for a mask.
    is_mask = column.dtype == np.uint8 and kind_of(column.example).from_array
    if column.dtype.kind not in "iu" or is_mask or len(column.shape) != dimensions:
        refuse("an index is not a plain integer")
    use_operation(column.example, "__index__")
    return column.example, array_of(cast(column, INT64))


def part_of(key: Any) -> Part:
    if not varies(key):
        real = constant(key)
        return Part(real, real)
    if type(key) is not slice:
        example, name = integers(key)
        return Part(example, 0, name)
    stride = constant(key.step)
    if key.stop is None or not (stride is None or operator.index(stride) > 0):
        refuse(CLIPPED)
    (first, start), (last, stop) = (
        integers(0 if key.start is None else key.start),
        integers(key.stop),
    )
    size = operator.index(last) - operator.index(first)
    if size <= 0 or first < 0:
        refuse(CLIPPED)
    return Part(slice(first, last, stride), slice(None, None, stride), start, stop, size)


def parts_of(key: Any) -> tuple[list[Part], Callable[[list[Any]], Any]]:
    """Those of a key, and what makes a key of the same form from a field of each."""
    value = value_of(key)
    if value is not None and value.real_type() is tuple:
        key = tuple(value.items())
    if type(key) is tuple:
        return [part_of(each) for each in key], tuple
    return [part_of(key)], operator.itemgetter(0)


def index(column: Column, key: Any) -> Column:
    use_operation(column.example, "__getitem__")
    column, value = checked(column), value_of(key)
    if value and value.varies and value.real_type() is not tuple and value.column().shape:
        return _by_array(column, key)
    parts, as_key = parts_of(key)
    example = column.example[as_key([part.example for part in parts])]
    axes = axes_of(parts, len(column.shape))
    if sum(part.start is not None for part in parts) + len(column.block.terms) > MOST_TERMS:
        column = gathered(column)
    if not any(axis == 0 and part.start for axis, part in zip(axes, parts, strict=True)):
        column = with_fixed_length(column)
    block = column.block
    shape, terms = list(block.shape), list(block.terms)
    for axis, part in zip(axes, parts, strict=True):
        if part.start:
            if part.size and operator.index(part.example.stop) > shape[axis]:
                refuse(CLIPPED)
            length = column.length.name if column.length and axis == 0 else shape[axis]
            terms.append((part.place(length), block.strides[axis]))
            shape[axis] = part.size or 1
    block = block._replace(shape=tuple(shape), terms=tuple(terms))
    column = column._replace(block=block, length=None, whole=None)
    fixed = [part.fixed for part in parts]
    if all(type(each) in (int, slice, type(None), type(...)) for each in fixed):
        result = column._replace(block=_sliced(block, fixed, axes))
    else:
        result = moved(column, lambda numbers: numbers[as_key(fixed)])
    return derived(result, example, column.example, is_view=True)


def axes_of(parts: list[Part], dimensions: int) -> list[int]:
    """The axis to which each part applies."""
    keys = [part.fixed for part in parts]
    for key in keys:
        is_basic = type(key) in (int, slice, type(None), type(...))
        # A mask takes as many axes as it has, and torch reads some short lists as tuples.
        if not is_basic and (type(key) is bool or np.ndim(key) > 1):
            refuse("an index is not a plain integer")
    spanned = dimensions - sum(key is not None and key is not ... for key in keys)
    axes, axis = [], 0
    for key in keys:
        axes.append(axis)
        axis += spanned if key is ... else key is not None
    return axes


def _sliced(block: Block, keys: list[Any], axes: list[int]) -> Block:
    """Basic indexing. It begins with the last key, so that the axes keep their numbers."""
    kept, offset = list(zip(block.shape, block.strides, strict=True)), block.offset
    for key, axis in reversed(list(zip(keys, axes, strict=True))):
        if key is None:
            kept.insert(axis, (1, 0))
        elif key is not ...:
            size, stride = kept[axis]
            picked = range(size)[key]
            if isinstance(picked, range):
                kept[axis], picked = (len(picked), stride * picked.step), picked.start
            else:
                del kept[axis]
            offset += picked * stride
    shape, strides = tuple(size for size, _ in kept), tuple(stride for _, stride in kept)
    return block._replace(shape=shape, strides=strides, offset=offset)


def _by_array(column: Column, key: Any) -> Column:
    """Several rows for each sample, of an array that all samples share."""
    picks = column_of(key).shape
    first, name = integers(key, len(picks))
    if column.varies or not column.shape or (type(first) is list and len(picks) > 1):
        refuse("it indexes a sample with an array")
    example, block = column.example[first], column.block
    length = column.length.name if column.length else block.shape[0]
    places = step(f"runtime.within({name}.ravel(), {length})")
    terms = ((places, block.strides[0]),)
    block = block._replace(shape=block.shape[1:], strides=block.strides[1:], terms=terms)
    source = source_of(column._replace(block=block, length=None))
    shape = (*picks, *block.shape)
    whole = step(f"runtime.gathered((count, *{shape}), {named(column.dtype)}, {source})")
    rows = column._replace(block=block._replace(shape=shape), length=None, whole=whole)
    return derived(gathered(rows), example, column.example)


def numbered(column: Column, start: int = 0) -> Any:
    """An array like the column's example, whose elements count up."""
    size = math.prod(column.shape)
    if size > _MOST_ELEMENTS_TO_FOLLOW:
        refuse("it rearranges a very large array")
    numbers = np.arange(start, start + size, dtype=np.int64).reshape(column.shape)
    make = kind_of(column.example).from_array
    return make(numbers) if make else numbers[()]


def moved(column: Column, function: Callable[[Any], Any]) -> Column:
    """For a function that only moves elements, whatever they are: where it takes each from."""
    column = with_fixed_length(checked(column))
    return picked(column, described(function(numbered(column))))


def picked(column: Column, order: Any) -> Column:
    """Each sample's elements by their numbers."""
    block = column.block.rearranged(np.asarray(column.block.offsets().ravel()[order]))
    if block is not None:
        return column._replace(block=block, whole=None)
    name = array_of(column)
    whole = step(f"{name}.reshape(len({name}), -1).take({named(order.copy())}, 1)")
    return gathered(column._replace(block=column.block._replace(shape=order.shape), whole=whole))
