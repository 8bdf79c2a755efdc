"""Operators on numbers and arrays. Each element is computed by one exactly rounded operation."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._batched.column import (
    INT64,
    Column,
    array_of,
    cast,
    described,
    gathered,
    kind_of,
    number_as,
    of_array,
    use_method,
    use_operation,
    with_fixed_length,
)
from shmloader._batched.program import named, refuse, require, step
from shmloader._batched.values import ARITHMETIC, COMPARISONS, NUMBERS, column_of

# Before it, a single number's value could decide the dtype of a result.
_DTYPES_IGNORE_VALUES = np.lib.NumpyVersion(np.__version__) >= "2.0.0"
_ELEMENTWISE_COST = 3 * costs.PLAN_STEP


def operate(sign: str, left: Any, right: Any) -> Column:
    operands = [each if type(each) in NUMBERS else _fixed(each) for each in (left, right)]
    examples = [each.example if isinstance(each, Column) else each for each in operands]
    name = ARITHMETIC.get(sign) or COMPARISONS.get(sign) or refuse(f"it computes with `{sign}`")
    _check_types(operands, examples, name)
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        example = getattr(operator, name)(*examples)
    result = described(example)
    columns = [each for each in operands if isinstance(each, Column)]
    varies = any(column.varies for column in columns)
    if sign in COMPARISONS:
        return of_array(_compared(sign, operands, result.ndim), example, varies=varies)
    dtype, kind = result.dtype, kind_of(example)
    if dtype.kind in "iu" and not result.ndim:
        # Single integers raise or warn where they overflow, and arrays wrap around.
        for operand in operands if dtype != INT64 else ():
            _as(operand, dtype, 0)  # which checks that it fits
        first, second = (_as(operand, INT64, 0) for operand in operands)
        exact = step(f"runtime.calculate({sign[0]!r}, {first}, {second})")
        column = cast(of_array(exact, 0, varies=varies), dtype)
        return gathered(column)._replace(example=example)
    if sign in ("//", "%") or (dtype.kind not in "iu" and dtype not in (np.float32, np.float64)):
        refuse(f"it computes with `{sign}` on {dtype}")
    first, second = (_as(operand, dtype, result.ndim) for operand in operands)
    if sign == "/" and type(example) is float:
        require(f"{second}.all()", "it divides by zero")
    if sign == "/" and kind.divides_by_reciprocal and type(examples[0]) in NUMBERS:
        use_operation(example, "reciprocal")
        one = number_as(1, dtype)
        sign, second = "*", step(f"runtime.elementwise('/', {one}, {second})", _ELEMENTWISE_COST)
    name = step(f"runtime.elementwise({sign!r}, {first}, {second})", _ELEMENTWISE_COST)
    return of_array(name, example, varies=varies)


def negative(held: Any) -> Column:
    column = _fixed(held)
    use_operation(column.example, "__neg__")
    if column.dtype.kind != "f":
        if column.dtype.kind != "i" or not (_DTYPES_IGNORE_VALUES or column.dtype == INT64):
            refuse(f"it negates {column.dtype}")
        return operate("-", 0, held)
    return of_array(step(f"-{array_of(column)}"), -column.example, varies=column.varies)


def _fixed(held: Any) -> Column:
    column = with_fixed_length(column_of(held))
    if type(column.example) in (list, tuple):
        refuse("it computes with a list")
    return column


def _check_types(operands: list[Any], examples: list[Any], name: str) -> None:
    for example, method in zip(examples, (f"__{name}__", f"__r{name}__"), strict=True):
        use_operation(example, method)
        for mirrored in COMPARISONS.values() if name in COMPARISONS.values() else ():
            use_method(type(example), f"__{mirrored}__", kind_of(example).package)
    left, right = map(kind_of, examples)
    packages = {left.package, right.package} - {"builtins"}
    if len(packages) > 1 and (right.from_array or not left.from_array):
        refuse("it computes with the arrays of two libraries")
    shapes = [each.shape for each in operands if isinstance(each, Column)]
    by_value = not _DTYPES_IGNORE_VALUES and packages == {"numpy"}
    if by_value and len(shapes) == 2 and () in shapes and any(shapes):
        refuse("before numpy 2, the dtype of this result depends on a sample")


def _as(operand: Any, dtype: np.dtype[Any], dimensions: int, *, exactly: bool = False) -> str:
    """Its array, with axes such that numpy broadcasts it as it would each sample."""
    if not isinstance(operand, Column):
        return number_as(operand, dtype, exactly=exactly)
    name, added = array_of(cast(operand, dtype)), dimensions - len(operand.shape)
    return f"{name}[:{', None' * added}]" if added else name


def _compared(sign: str, operands: list[Any], dimensions: int) -> str:
    """Only where no library would round or wrap an operand first."""
    dtypes = {each.dtype for each in operands if isinstance(each, Column)}
    are_single = not dimensions and not any(
        kind_of(each.example).from_array for each in operands if isinstance(each, Column)
    )
    if are_single and all(dtype.kind == "i" for dtype in dtypes):
        dtypes = {INT64}
    if len(dtypes) > 1 or (dtype := dtypes.pop()).kind == "c":
        refuse("it compares numbers of unlike types")
    first, second = (_as(operand, dtype, dimensions, exactly=True) for operand in operands)
    return step(f"{named(np.ascontiguousarray)}({first} {sign} {second})")
