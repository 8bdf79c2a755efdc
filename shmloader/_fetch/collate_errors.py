"""After default collation has failed, finds the field and the sample that are to blame."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from shmloader import _tree

_MAX_DEPTH = 100


def explain_unlike_samples(
    samples: Any, collate: Callable[[Any], Any], name_sample: Callable[[int], str]
) -> str | None:
    try:
        return _explain(list(samples), "sample", collate, name_sample, 0)
    except Exception:
        return None  # the original error matters more than its explanation


def _explain(
    column: list[Any],
    path: str,
    collate: Callable[[Any], Any],
    name_sample: Callable[[int], str],
    depth: int,
) -> str:
    first = column[0]
    if depth > _MAX_DEPTH:
        return f"In {name_sample(0)}, the sample is cyclic or nested too deeply to collate."
    for step, key in _tree.keys(first):
        try:
            field = [sample[key] for sample in column]
        except Exception:
            break
        if _fails(collate, field):
            return _explain(field, path + step, collate, name_sample, depth + 1)
    if _fails(collate, [first]):
        return f"In {name_sample(0)}, {path} is {_describe(first)}, which cannot be collated."
    position = next(n for n, sample in enumerate(column) if _fails(collate, [first, sample]))
    return (
        f"In {name_sample(position)}, {path} is {_describe(column[position])}; "
        f"in {name_sample(0)} it is {_describe(first)}."
    )


def _fails(collate: Callable[[Any], Any], samples: list[Any]) -> bool:
    try:
        collate(samples)
    except Exception:
        return True
    return False


def _describe(value: Any) -> str:
    kind = type(value).__qualname__
    if value is None:
        return "None"
    if isinstance(value, Mapping):
        return f"a {kind} with keys {list(value)!r:.200}"
    if isinstance(value, list | tuple):
        return f"a {kind} of length {len(value)}"
    if hasattr(value, "dtype") and not getattr(value, "is_nested", False):
        return f"a {value.dtype} {kind} of shape {tuple(value.shape)}"
    return f"the {kind} {value!r:.80}"
