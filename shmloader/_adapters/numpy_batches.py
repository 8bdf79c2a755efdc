"""What numpy's arrays and functions do in a `__getitem__` that runs once for each batch."""

from __future__ import annotations

from typing import Any

import numpy as np

from shmloader._accel import costs
from shmloader._batched import steps
from shmloader._batched.column import Kind, Rule, use_method
from shmloader._batched.containers import Held
from shmloader._batched.numbers import held_array, register
from shmloader._batched.program import guard, named
from shmloader._batched.values import LIFTERS, define, value_of
from shmloader._transport.deferred import Split
from shmloader._transport.plain import DTYPE_NAMES

_SCALARS = [np.dtype(name).type for name in DTYPE_NAMES]


def _converts(function: Any, arguments: steps.Arguments, options: steps.Options) -> Any:
    value = value_of(arguments[0]) if arguments else None
    if value is not None and hasattr(kind := value.real_type(), "__array__"):
        use_method(kind, "__array__", kind.__module__.partition(".")[0])
    return steps.converts(function, arguments, options)


def _joins_two(function: Any, arguments: steps.Arguments, options: steps.Options) -> Any:
    def join(arrays: Any, *rest: Any, **more: Any) -> Any:
        return function(*arrays, *rest, **more)

    return steps.joins(join, (arguments[:2], *arguments[2:]), options)


def _copies(batch: Any) -> list[Any]:
    return list(map(np.array, batch))


def _split_arrays(example: Any) -> tuple[Split, bool]:
    return _copies, type(example) is np.ndarray and example.flags.owndata and example.flags.carray


def _held_array(name: str, real: Any) -> Any:
    if real.ndim != 1 or real.dtype.kind not in "OU":
        return held_array(name, real)
    guard(f"{name}.ndim == 1 and {name}.dtype == {named(real.dtype)}")
    return Held(name, real)


_METHODS: dict[str, Rule] = {
    **dict.fromkeys(("astype", "copy", "item"), steps.converts),
    **dict.fromkeys(("reshape", "transpose", "swapaxes", "squeeze"), steps.moves),
    **dict.fromkeys(("flatten", "ravel", "repeat"), steps.moves),
    "tolist": steps.lists,
}
_ATTRIBUTES: dict[str, Rule] = {
    **dict.fromkeys(("shape", "ndim", "size", "dtype"), steps.asks),
    "T": steps.moves,
}
_NUMBER = Kind("numpy", costs.ROW_NUMPY, np.asarray, lambda _: (list, True), _METHODS, _ATTRIBUTES)
_ARRAY = _NUMBER._replace(
    split=_split_arrays,
    from_array=np.asarray,
    facts="({0}.dtype, {0}.strides, {0}.shape[1:])",
    length="len({0})",
    address="{0}.ctypes.data",
)

for _type in _SCALARS:
    register(_type, _NUMBER)
register(np.ndarray, _ARRAY)
register(np.memmap, _ARRAY._replace(cost=costs.ROW_TORCH))  # its indexing is written in Python
LIFTERS[np.ndarray] = _held_array
for _names, _rule in {
    "array asarray asanyarray ascontiguousarray copy": _converts,
    " ".join(kind.__name__ for kind in _SCALARS): _converts,
    "reshape transpose swapaxes moveaxis rollaxis expand_dims squeeze ravel": steps.moves,
    "atleast_1d atleast_2d flip fliplr flipud roll repeat tile": steps.moves,
    "stack concatenate hstack vstack dstack column_stack": steps.joins,
    "append": _joins_two,
    "zeros ones full arange eye": steps.creates,
    "zeros_like ones_like full_like": steps.creates_alike,
}.items():
    define("numpy", _names, _rule)
