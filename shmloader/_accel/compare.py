"""Compares a fast path's result with the library's, for self-checks and for native="verify"."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from shmloader._accel import libraries
from shmloader._accel.fast_paths import Reason
from shmloader._accel.thread import current, stock_libraries

# (stock, fast, *arguments, **options) -> (what `fast` returned, how it differs or None)
Comparison = Callable[..., tuple[Any, str | None]]
# It does no harm that ours can grow in place where the library's cannot.
GROWS = "ability to grow"


@functools.singledispatch
def properties(value: Any) -> dict[str, Any] | None:
    """All that a user could tell about an object, beside its type. Adapters register their types.

    It must not change the object. The elements go under "values", as a numpy array.
    """
    return None


@properties.register
def _(array: np.ndarray) -> dict[str, Any]:
    return {
        "dtype": array.dtype,
        "shape": array.shape,
        "values": array,
        "strides": strides_that_matter(array.shape, array.strides),
        "writability": array.flags.writeable,
        GROWS: array.flags.owndata,
    }


def strides_that_matter(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """That of an axis of one element is arbitrary."""
    return tuple(
        stride if size > 1 and all(shape) else 0
        for size, stride in zip(shape, strides, strict=True)
    )


def difference(
    theirs: Any, ours: Any, *, tolerance: int = 0, ignore: Collection[str] = ()
) -> str | None:
    """The first way in which `ours` differs, in words. `ignore` holds names of `properties`."""
    if type(theirs) is not type(ours):
        return _differs("type", type(theirs).__qualname__, type(ours).__qualname__)
    libraries.load_for_type(type(theirs))
    if (expected := properties(theirs)) is not None:
        found = properties(ours) or {}
        for name in [name for name in expected if name not in ignore]:
            if name == "values":
                if detail := _values_differ(expected[name], found[name], tolerance):
                    return detail
            elif expected[name] != found[name] and (name != GROWS or expected[name]):
                return _differs(name, expected[name], found[name])
        return None
    if isinstance(theirs, Mapping | tuple | list):
        keys = [
            list(each if isinstance(each, Mapping) else range(len(each))) for each in (theirs, ours)
        ]
        if keys[0] != keys[1]:
            return _differs("keys", *keys)
        for key in keys[0]:
            if detail := difference(theirs[key], ours[key], tolerance=tolerance, ignore=ignore):
                return f"at [{key!r}], {detail}"
        return None
    if isinstance(theirs, float | complex | np.generic):  # NaN is like itself, and -0.0 unlike 0.0
        same = np.asarray(theirs).tobytes() == np.asarray(ours).tobytes()
    else:
        same = theirs is ours or theirs == ours
    return None if same else _differs("value", theirs, ours)


def _differs(name: str, theirs: Any, ours: Any) -> str:
    return f"{name} {reprlib.repr(ours)} in place of {reprlib.repr(theirs)}"


def _values_differ(theirs: Any, ours: Any, tolerance: int) -> str | None:
    if theirs.shape != ours.shape:
        return _differs("shape", theirs.shape, ours.shape)
    if theirs.dtype.hasobject:
        return difference(theirs.ravel().tolist(), ours.ravel().tolist())
    if theirs.tobytes() == ours.tobytes():
        return None
    if tolerance and np.abs(theirs.astype(np.float64) - ours).max() <= tolerance:
        return None
    rows = [
        np.frombuffer(each.tobytes(), np.uint8).reshape(each.size, -1) for each in (theirs, ours)
    ]
    wrong = np.flatnonzero((rows[0] != rows[1]).any(axis=1))
    first = tuple(map(int, np.unravel_index(wrong[0], theirs.shape)))
    example = f"{ours[first]} in place of {theirs[first]} at {first}"
    return f"{len(wrong)} of {theirs.size} values differ, such as {example}"


def is_handed_back(result: Any) -> bool:
    return result is NotImplemented or type(result) is Reason


def by_result(tolerance: int = 0) -> Comparison:
    """For a function that has no effect: call both on the same arguments, and compare results."""

    def compare(stock: Any, fast: Any, /, *arguments: Any, **options: Any) -> tuple[Any, Any]:
        ours = fast(*arguments, **options)
        if is_handed_back(ours):
            return ours, None
        return ours, against(lambda: stock(*arguments, **options), ours, arguments, tolerance)

    return compare


def against(
    library: Callable[[], Any], ours: Any, inputs: Collection[Any] = (), tolerance: int = 0
) -> str | None:
    """How `ours` differs from what `library()` gives, which may be one of `inputs` itself."""
    with stock_libraries():
        try:
            theirs = library()
        except MemoryError:
            raise
        except Exception as error:
            return f"the library raises {error!r}"
        if any((theirs is each) != (ours is each) and properties(each) for each in inputs):
            return "only one of the two is a copy of its input"
        return difference(theirs, ours, tolerance=tolerance)


def mismatch(step: str, sample: str, detail: str) -> RuntimeError:
    return RuntimeError(
        f'native="verify": {step} differs from the library\'s own code for {sample}: {detail}. '
        "This is a fault in shmloader. native=False avoids it."
    )


def report(step: str, detail: str | None) -> None:
    """Given a difference, make the running fetch raise when it ends.

    To raise at once would let the dataset's own `except`, or on_error="skip", hide it.
    """
    if detail is None:
        return
    fetch = current.fetch
    if fetch is None:
        raise mismatch(step, "this call", detail)
    if fetch.mismatch is None:
        sample = fetch.name_sample() if fetch.name_sample else "this call"
        fetch.mismatch = mismatch(step, sample, detail)
