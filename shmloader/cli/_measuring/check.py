"""Whether shmloader gives the batches that the reference loader gives."""

from __future__ import annotations

import hashlib
import pickle
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from numbers import Number
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from shmloader.cli._measuring.isolate import MeasurementError, isolated
from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.workload import Epochs, Repeated, Workload, seed_everything
from shmloader.cli._results import Check, Kind

_BATCHES = 4
_MAX_DEPTH = 16  # objects can refer to themselves


class Leaf(NamedTuple):
    path: str
    form: str  # type, and dtype and shape where it has them
    digest: bytes = b""
    nbytes: int = 0


def check_batches(workload: Workload, workers: int) -> tuple[Check, float]:
    """The verdict on the first few batches, and their mean size in bytes.

    Raises `MeasurementError` if the reference cannot load them even without workers.
    """
    overrides: dict[str, Any] = {}
    if "in_order" in workload.arguments:
        overrides["in_order"] = True
    if key := workload.order_argument:
        draws = Repeated(workload.arguments[key], _BATCHES * workload.draws_per_batch)
        overrides[key] = isolated(partial(_seeded_list, draws))

    def load(kind: Kind, workers: int, seed: int = 0) -> list[Leaf]:
        return isolated(partial(_first_leaves, workload, kind, workers, seed, overrides))

    reference = workload.reference
    name = "torch" if workload.uses_torch else "num_workers=0"
    expected = None
    if workload.uses_torch:
        with suppress(MeasurementError):  # as on a small /dev/shm; its row will say why
            expected = load(reference, workers)
    # With no workers on one side, random draws and the sharding of a stream differ by design.
    same_workers = expected is not None
    expected = expected or load(reference, 0)
    batch_bytes = sum(leaf.nbytes for leaf in expected) / _BATCHES

    try:
        difference = first_difference(expected, load("shmloader", workers if same_workers else 1))
        if difference is None:
            detail = f"The first {_BATCHES} batches are the same as from {name}."
            return Check(outcome="same", detail=detail), batch_bytes
        again = load(reference, workers) if same_workers else load(reference, 0, seed=1)
    except MeasurementError as error:
        return Check(outcome="different", detail=f"Loading failed: {error}"), batch_bytes
    if first_difference(expected, again):
        why = "differ from run to run under one seed" if same_workers else "are random"
        return Check(outcome="unchecked", detail=f"Not compared: the batches {why}."), batch_bytes
    detail = f"The batches DIFFER from those of {name}: {difference}."
    return Check(outcome="different", detail=detail), batch_bytes


def first_difference(expected: list[Leaf], actual: list[Leaf]) -> str | None:
    for wanted, got in zip_longest(expected, actual, fillvalue=Leaf("nothing", "")):
        if wanted.path != got.path:
            return f"found {got.path} in place of {wanted.path}"
        if wanted.form != got.form:
            return f"{got.path} is {got.form}, not {wanted.form}"
        if wanted.digest != got.digest:
            return f"{got.path} has other values"
    return None


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[Leaf]:
    """A batch as a flat list that is small, picklable and comparable."""
    form = type(value).__name__
    if (contents := _contents(value)) is not None:
        details, data = contents
        yield Leaf(path, f"{form} {details}".strip(), hashlib.sha256(data).digest(), len(data))
        return
    yield Leaf(path, form)
    if depth < _MAX_DEPTH:
        for suffix, part in _parts(value):
            yield from leaves(part, path + suffix, depth + 1)


def _seeded_list(draws: Repeated) -> list[Any]:
    seed_everything(0)
    return list(draws)


def _first_leaves(
    workload: Workload, kind: Kind, workers: int, seed: int, overrides: dict[str, Any]
) -> list[Leaf]:
    seed_everything(seed)
    epochs = Epochs(workload, kind, workers, **overrides)
    batches = enumerate(epochs.epoch(_BATCHES))
    found = [leaf for index, batch in batches for leaf in leaves(batch, f"batches[{index}]")]
    epochs.close()
    return found


def _contents(value: Any) -> tuple[str, Any] | None:
    """The details and the bytes of a value that has no parts."""
    if has_torch():
        from shmloader.torch import _bench as bench

        if contents := bench.tensor_contents(value):
            return contents
    if isinstance(value, Image.Image):
        value = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic) and not value.dtype.hasobject:
        return f"{value.dtype} {value.shape}", value.tobytes()
    if isinstance(value, bytes | bytearray):
        return "", value
    if isinstance(value, str):
        return "", value.encode(errors="backslashreplace")
    if isinstance(value, Number | None):
        return "", repr(value).encode()
    if next(_parts(value), None) is None:
        return "", pickle.dumps(value)
    return None


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, set | frozenset):
        value = sorted(value, key=repr)
    elif isinstance(value, np.ndarray):
        value = list(value.flat)
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", part) for key, part in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{index}]", part) for index, part in enumerate(value))
    elif not callable(value):
        slots = (name for cls in type(value).__mro__ for name in getattr(cls, "__slots__", ()))
        names = [*getattr(value, "__dict__", ()), *(name for name in slots if name[:2] != "__")]
        yield from ((f".{name}", getattr(value, name, None)) for name in names)
