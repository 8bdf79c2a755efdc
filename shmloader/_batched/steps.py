"""The families of operations that are understood. Adapters say which function belongs to which."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from shmloader._batched.column import (
    KINDS,
    Column,
    array_of,
    cast,
    derived,
    described,
    gathered,
    kind_of,
    of_constant,
    with_fixed_length,
)
from shmloader._batched.containers import lists_of
from shmloader._batched.indexing import moved, numbered, picked
from shmloader._batched.numbers import Numbers
from shmloader._batched.objects import Fixed
from shmloader._batched.program import refuse, saves, step
from shmloader._batched.values import CONSTANTS, column_of, constant, value_of

Arguments = tuple[Any, ...]
Options = dict[str, Any]

_CONVERSION_OPTIONS = frozenset({"dtype", "copy", "device", "non_blocking"})


def settings(arguments: Arguments, options: Options) -> tuple[list[Any], Options]:
    return list(map(constant, arguments)), {name: constant(each) for name, each in options.items()}


def converts(function: Any, arguments: Arguments, options: Options) -> Any:
    """It gives the same numbers, in another type or dtype or as a copy."""
    if not _CONVERSION_OPTIONS.issuperset(options) or not arguments:
        refuse(f"it passes {', '.join(options) or 'nothing'} to a conversion")
    rest, options = settings(arguments[1:], options)
    if any(type(each) in KINDS.keys() - CONSTANTS for each in (*rest, *options.values())):
        refuse("it passes a second array to a conversion")
    data, parts, shape = _nested(arguments[0])
    if isinstance(data, np.ndarray) and not data.flags.writeable:
        data = data.copy("K")  # torch warns once in a process, which must be of the user's line
    example = quietly(function, data, *rest, **options)
    result = described(example)
    saves(kind_of(example).cost)
    parts = [cast(part, result.dtype) for part in parts]
    column = parts[0] if shape == parts[0].shape else joined(parts, shape)
    if not kind_of(example).from_array and math.prod(shape) == 1:  # such as `item()`
        column = picked(with_fixed_length(column), np.zeros((), np.int64))
    return Numbers(derived(column, example, data))


def _nested(held: Any) -> tuple[Any, list[Column], tuple[int, ...]]:
    """For what may be lists of arrays or numbers: its example, its leaves and its shape."""
    if type(held) not in (list, tuple):
        column = column_of(held)
        return column.example, [column], column.shape
    examples, leaves, shapes = zip(*map(_nested, held), strict=True) if held else ((), (), ())
    if len(set(shapes)) != 1:
        refuse("it makes an array of unlike parts")
    return type(held)(examples), [leaf for own in leaves for leaf in own], (len(held), *shapes[0])


def joined(parts: list[Column], shape: tuple[int, ...]) -> Column:
    """Their elements end to end. They have one dtype."""
    first = next((part for part in parts if part.varies), parts[0])
    count, arrays = "count" if first.varies else 1, ", ".join(map(array_of, parts))
    whole = step(f"runtime.joined({count}, {arrays}).reshape({count}, *{shape})")
    return gathered(first._replace(block=first.block._replace(shape=shape), whole=whole))


def quietly(function: Any, /, *arguments: Any, **options: Any) -> Any:
    """numpy's warning would be of our line, so the first sample is left to give it."""
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        return function(*arguments, **options)


def _integer_settings(arguments: Arguments, options: Options) -> tuple[list[Any], Options]:
    """Any other could be an array to write to, a dtype, or an order that depends on strides."""

    def check(setting: Any) -> None:
        if isinstance(setting, tuple | list):
            for each in setting:
                check(each)
        elif not (setting is None or type(setting) is int or isinstance(setting, np.integer)):
            refuse(f"it passes an object of type {type(setting).__name__} as a shape or an axis")

    rest, options = settings(arguments, options)
    check([*rest, *options.values()])
    return rest, options


def moves(function: Any, arguments: Arguments, options: Options) -> Any:
    """It only rearranges the elements of its first argument."""
    column, (rest, options) = column_of(arguments[0]), _integer_settings(arguments[1:], options)
    saves(kind_of(column.example).cost)
    example = function(column.example, *rest, **options)
    result = moved(column, lambda numbers: function(numbers, *rest, **options))
    return Numbers(derived(result, example, column.example, is_view=True))


def joins(function: Any, arguments: Arguments, options: Options) -> Any:
    """It arranges the elements of a sequence of arrays into one."""
    rest, options = _integer_settings(arguments[1:], options)
    sequence = arguments[0]
    if (value := value_of(sequence)) is not None:
        sequence = value.structure()
    if type(sequence) not in (list, tuple) or not sequence:
        refuse("it joins something other than a list of arrays")
    examples, parts, probes, size = [], [], [], 0
    for held in sequence:
        example, leaves, shape = _nested(held)
        like = leaves[0]._replace(block=leaves[0].block._replace(shape=shape))
        probes.append(
            numbered(like if type(example) in KINDS else like._replace(example=_ARRAY), size)
        )
        examples.append(example)
        parts += leaves
        size += math.prod(shape)
    example = quietly(function, examples, *rest, **options)
    if any(kind_of(example).package != kind_of(probe).package for probe in probes):
        refuse("it joins the arrays of two libraries")
    saves(kind_of(example).cost * len(examples))
    column = joined([cast(part, described(example).dtype) for part in parts], (size,))
    column = picked(column, described(function(probes, *rest, **options)))
    return Numbers(derived(column, example, None))


_ARRAY = np.zeros(1)


def asks(function: Any, arguments: Arguments, options: Options) -> Any:
    """It tells the shape, the dtype or the device."""
    column = with_fixed_length(column_of(arguments[0]))
    rest, options = _integer_settings(arguments[1:], options)
    answer = function(column.example, *rest, **options)
    return answer if type(answer) in CONSTANTS or isinstance(answer, tuple) else Fixed(answer)


def creates(function: Any, arguments: Arguments, options: Options) -> Any:
    """It makes an array from constants alone, such as `zeros`."""
    if not {"dtype", "device"}.issuperset(options):
        refuse(f"it passes {', '.join(options)} to make an array")
    rest, options = settings(arguments, options)
    example = function(*rest, **options)
    saves(kind_of(example).cost)
    return Numbers(of_constant(example))


def creates_alike(function: Any, arguments: Arguments, options: Options) -> Any:
    """As `creates`, from the shape and dtype of its first argument."""
    like = with_fixed_length(column_of(arguments[0])).example
    kind_of(like)  # the dtype for a list would depend on its numbers
    return creates(lambda *rest, **more: function(like, *rest, **more), arguments[1:], options)


def lists(function: Any, arguments: Arguments, options: Options) -> Any:
    """`tolist()`."""
    column = column_of(*arguments, **options)
    return lists_of(column, function(column.example))
