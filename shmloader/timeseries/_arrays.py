"""Reads series and static features that are given as arrays or memory maps."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._blocks import Blocks, is_mapped
from shmloader.timeseries._series import Ints, Series, Table, is_missing


def is_pandas(given: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(given, pandas.DataFrame | pandas.Series)


def is_table(given: Any) -> bool:
    """Whether it is a pandas object, or a table of another library such as polars or Arrow."""
    return is_pandas(given) or hasattr(type(given), "columns")


def named(series: Any) -> tuple[Sequence[Any], Sequence[Any]]:
    """The names and the members of a collection of series. A lone series is number 0."""
    if isinstance(series, Mapping):
        return list(series), list(series.values())
    if is_table(series):
        return range(1), [series]
    if isinstance(series, str | bytes) or not hasattr(series, "__iter__"):
        raise TypeError(
            f"expected arrays or a pandas frame, polars frame or Arrow table, not {series!r:.80}"
        )
    if hasattr(series, "ndim"):
        members = series if series.ndim == 3 else [series]
    else:
        members = list(series)
        if members and not hasattr(members[0], "__len__") and not is_table(members[0]):
            members = [members]
    return range(len(members)), members


def read_arrays(
    names: Sequence[Any], members: Sequence[Any], covariates: Any, dtype: np.dtype[Any]
) -> Series:
    values, lengths = _table(names, members, dtype, "series")
    series = Series(names, lengths, values, lengths)
    if covariates is not None:
        matched = _one_each(covariates, names, "covariates")
        series.covariates, steps = _table(names, matched, dtype, "the covariates of series")
        for number in np.flatnonzero(steps != lengths)[:1]:
            raise ValueError(
                f"series {names[number]!r} has {lengths[number]} steps, "
                f"but its covariates have {steps[number]}. For steps of the future, which have "
                "only covariates, end the series with NaN."
            )
    return series


def read_static(static: Any, names: Sequence[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """One row for each series. Whole numbers stay whole, so that they can index an embedding."""
    if is_pandas(static):
        if not static.index.is_unique:
            twice = static.index[static.index.duplicated()][0]
            raise ValueError(f"static has more than one row for series {twice!r}")
        static = dict(zip(static.index, static.to_numpy(), strict=True))
    if isinstance(static, Mapping):
        static = _one_each(static, names, "static")
    if len(static) != len(names):
        raise ValueError(f"static has {len(static)} rows for {len(names)} series")
    rows = [
        _numbers(row, f"the static features of series {name!r}")
        for name, row in zip(names, static, strict=True)
    ]
    for name, row in zip(names, rows, strict=True):
        if row.shape != rows[0].shape:
            raise ValueError(
                f"the static features of series {name!r} have shape {row.shape}, "
                f"but those of series {names[0]!r} have {rows[0].shape}"
            )
    table = np.array(rows)
    if table.dtype.kind != "f":
        return table.astype(np.int64)
    for number in np.nonzero(is_missing(table, dtype))[0][:1]:
        raise ValueError(f"a static feature of series {names[number]!r} is missing")
    return table.astype(dtype)


def _one_each(given: Any, names: Sequence[Any], option: str) -> Sequence[Any]:
    if isinstance(given, Mapping):
        for name in names:
            if name not in given:
                raise ValueError(f"{option} has nothing for series {name!r}")
        return [given[name] for name in names]
    members = named(given)[1]
    if len(members) != len(names):
        raise ValueError(f"{option} are given for {len(members)} series, not for {len(names)}")
    return members


def _numbers(given: Any, what: str) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asanyarray(given)
    except ValueError as error:
        raise ValueError(f"cannot read {what}: {error}") from None
    if array.dtype == object and all(x is None or isinstance(x, Real) for x in array.flat):
        array = array.astype(np.float64)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"expected real numbers in {what}, not {given!r:.80}")
    if isinstance(array, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(array), np.nan, array.data)
    return array


def _table(
    names: Sequence[Any], members: Sequence[Any], dtype: np.dtype[Any], what: str
) -> tuple[Table, Ints]:
    """Leave memory maps where they are, and pack all other series into block 0."""
    arrays = [_numbers(one, f"{what} {name!r}") for name, one in zip(names, members, strict=True)]
    step_shape = arrays[0].shape[1:]
    for name, array in zip(names, arrays, strict=True):
        if array.ndim not in (1, 2) or 0 in array.shape[1:]:
            raise ValueError(
                f"the shape of {what} {name!r} is {array.shape}, not (time,) or (time, channels)"
            )
        if array.shape[1:] != step_shape:
            raise ValueError(
                f"the shape of {what} {name!r} is {array.shape}, but that of {what} {names[0]!r} "
                f"is {arrays[0].shape}: time comes first, and the channels must agree"
            )
    channels = math.prod(step_shape)
    lengths = np.array([len(array) for array in arrays], np.int64)
    mapped = np.array([is_mapped(array) for array in arrays])
    packed_lengths = np.where(mapped, 0, lengths)
    offset = np.where(mapped, 0, np.cumsum(packed_lengths) - packed_lengths)
    in_memory = [arrays[number] for number in np.flatnonzero(~mapped)]
    with np.errstate(over="ignore"):  # what overflows is reported as missing
        packed = np.concatenate([np.empty((0, *step_shape)), *in_memory], dtype=dtype)
    files = [arrays[number].reshape(-1, channels) for number in np.flatnonzero(mapped)]
    blocks = Blocks([packed.reshape(-1, channels), *files])
    return Table(blocks, np.cumsum(mapped) * mapped, offset, step_shape), lengths
