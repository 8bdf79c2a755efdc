"""A number or an array for each sample, as a trace knows it.

The real library makes each `example`, from the first sample. So types, dtypes, shapes and the
errors that follow from them are the installed version's own, and only the values are ours.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._accel import costs
from shmloader._accel.guards import is_own
from shmloader._batched.block import CONVERSIONS, NARROWING, Block, contiguous_strides
from shmloader._batched.program import (
    can_be_patched,
    guard,
    named,
    refuse,
    require,
    saves,
    step,
    tracing,
)
from shmloader._batched.runtime import DOES_NOT_FIT, UNLIKE
from shmloader._fetch.readers import UNUSUAL_ARRAY
from shmloader._transport.deferred import Split
from shmloader._transport.plain import ARRAYS

# (the library's function, the arguments as the dataset's code holds them, the keywords)
Rule = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]
INT64 = np.dtype(np.int64)


class Kind(NamedTuple):
    """What an adapter says of one type of array or number."""

    package: str
    cost: float  # of one operation, in microseconds
    as_array: Callable[[Any], NDArray[Any]]  # a view of an example's memory; it may refuse
    # For an example: what makes such samples from a batch, and whether they are then just like it.
    split: Callable[[Any], tuple[Split, bool]]
    methods: Mapping[str, Rule] = {}
    attributes: Mapping[str, Rule] = {}
    # The rest is for arrays, and not for single numbers. The strings are formatted with its name.
    from_array: Callable[[NDArray[Any]], Any] | None = None
    facts: str = ""  # all about its elements and layout, except the length of its first axis
    length: str = ""
    address: str = ""
    prepare: Callable[[], object] | None = None  # guards whatever intercepts all its operations
    divides_by_reciprocal: bool = False  # in `number / array`


KINDS: dict[type, Kind] = {}


class Length(NamedTuple):
    """The length of the first axis, which is read for each batch unless something fixes it."""

    name: str
    per_sample: bool


class Column(NamedTuple):
    example: Any
    block: Block
    dtype: np.dtype[Any]  # if not the block's, the elements are converted as they are gathered
    length: Length | None = None
    whole: str | None = None  # the plan's array, with the samples first, that is just this column
    # Stands for the memory that a sample has to itself. None where that is the dataset's.
    memory: object = None
    is_view: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self.block.shape

    @property
    def varies(self) -> bool:
        return bool(self.block.terms)


def kind_of(example: Any) -> Kind:
    kind = KINDS.get(type(example)) or refuse(f"it makes a {type(example).__name__}")
    if kind.prepare:
        kind.prepare()
    return kind


def described(example: Any) -> NDArray[Any]:
    array = kind_of(example).as_array(example)
    if array.dtype not in ARRAYS.codes or array.dtype.metadata or not array.size:
        refuse(UNUSUAL_ARRAY)
    return array


def use_method(owner: type, name: str, package: str) -> None:
    """Before an example's method is called: it must be the library's own, now and later."""
    if not can_be_patched(owner):
        return
    found = tracing.program.class_attribute(owner, name)
    getter = found.fget if type(found) is property else found
    # Libraries give one function to several operators.
    if callable(getter) and not is_own(getter, package, None if name[0] == "_" else name):
        refuse(f"{owner.__name__}.{name} has been replaced")


def use_operation(example: Any, name: str) -> None:
    kind = kind_of(example)
    use_method(type(example), name, kind.package)
    saves(kind.cost)


def of_array(name: str, example: Any, *, varies: bool) -> Column:
    """For a C-contiguous array of the plan, with a row for each sample or one for all."""
    first = described(example)
    tracing.program.has_booleans |= type(example) is bool
    saves(-costs.ROW_BYTE * first.nbytes * varies)
    terms = (("runtime.counting(count)", first.nbytes),) if varies else ()
    strides = contiguous_strides(first.shape, first.itemsize)
    block = Block(name, "None", first.dtype, first.shape, strides, 0, terms)
    return Column(example, block, first.dtype, whole=name, memory=object())


def of_constant(example: Any) -> Column:
    """For a number or an array that the dataset's code makes anew for each sample."""
    array = np.array(described(example)[None], order="C")
    return of_array(named(array), example, varies=False)


def with_fixed_length(column: Column) -> Column:
    if column.length is not None:
        name, size = column.length.name, column.shape[0]
        if column.length.per_sample:
            require(f"({name} == {size}).all()", UNLIKE)
        else:
            guard(f"{name} == {size}")
    return column._replace(length=None)


def source_of(column: Column) -> str:
    """The first arguments of `runtime.fill`."""
    block = with_fixed_length(column).block
    tracing.program.pending.pop(id(column.block), None)
    indices = "".join(f"{name}, " for name, _ in block.terms)
    return f"{block.owner}, {block.address}, {block.layout(column.dtype)!r}, ({indices})"


def array_of(column: Column) -> str:
    """The name of a C-contiguous array with a row for each sample, or one for all."""
    if column.whole:
        return column.whole
    saves(-costs.ROW_BYTE * math.prod(column.shape) * column.dtype.itemsize * column.varies)
    shape = f"({'count' if column.varies else 1}, *{column.shape})"
    return step(f"runtime.gathered({shape}, {named(column.dtype)}, {source_of(column)})")


def gathered(column: Column) -> Column:
    """The same, from an array of the plan."""
    name = array_of(column)
    strides = contiguous_strides(column.shape, column.dtype.itemsize)
    size = column.dtype.itemsize * math.prod(column.shape)
    terms = (("runtime.counting(count)", size),) if column.varies else ()
    block = Block(name, "None", column.dtype, column.shape, strides, 0, terms)
    return column._replace(block=block, whole=name, length=None)


def checked(column: Column) -> Column:
    """Before some elements are picked: converting any of the others could have failed."""
    return gathered(column) if (column.block.dtype, column.dtype) == NARROWING else column


def cast(column: Column, dtype: np.dtype[Any]) -> Column:
    """The values as `dtype`. The caller gives it its example."""
    source = column.dtype
    if source == dtype:
        return column
    # Libraries differ in whether they round to float32 on the way to float16.
    rounds_twice = dtype == np.float16 and not np.can_cast(source, np.float32)
    if rounds_twice or "c" in (source.kind, dtype.kind):
        refuse(f"it converts {source} to {dtype}")
    if column.block.dtype != source:
        column = gathered(column)
    if (source, dtype) not in CONVERSIONS:
        name = step(f"runtime.converted({array_of(column)}, {named(dtype)})", 4 * costs.PLAN_STEP)
        return gathered(column._replace(dtype=dtype, whole=name, length=None))
    result = column._replace(block=Block(*column.block), dtype=dtype, whole=None)
    if (source, dtype) == NARROWING:
        tracing.program.pending[id(result.block)] = lambda: array_of(result)
    return result


def number_as(number: Any, dtype: np.dtype[Any], *, exactly: bool = False) -> str:
    """The name of an array of one row, for a Python number in the dataset's code."""
    if dtype.kind == "f":
        limit = float(np.finfo(dtype).max) if type(number) is float else 1 << 53
        fits = abs(number) <= limit and dtype != np.float16
    else:
        limits = np.iinfo(dtype if dtype.kind in "iu" else np.uint8)
        fits = type(number) is not float and limits.min <= number <= limits.max
    if not fits or (exactly and dtype.type(number).item() != number):
        refuse(DOES_NOT_FIT)
    return named(np.array([number], dtype))


def derived(column: Column, example: Any, source: Any, *, is_view: bool = False) -> Column:
    """`column`, whose first sample the library made as `example` from `source`."""
    array = described(example)
    if (array.shape, array.dtype) != (column.shape, column.dtype):
        refuse("the library gives another shape or dtype than was foreseen")
    tracing.program.has_booleans |= type(example) is bool
    if hasattr(source, "__array__"):  # a table has it too
        kind = KINDS.get(type(source))
        if np.may_share_memory(array, kind.as_array(source) if kind else source):
            return column._replace(example=example, is_view=column.is_view or is_view)
    return column._replace(example=example, memory=object(), is_view=False)
