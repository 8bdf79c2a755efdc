"""Whether shmloader gives the batches that the reference loader gives."""

from __future__ import annotations

import hashlib
import pickle
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from itertools import zip_longest
from numbers import Number
from typing import Any, NamedTuple, TypeVar

import numpy as np
from PIL import Image

from shmloader import _tree
from shmloader.cli._measuring.isolate import MeasurementError, isolated
from shmloader.cli._measuring.machine import has_torch
from shmloader.cli._measuring.workload import Epochs, Repeated, Workload, seed_everything
from shmloader.cli._results import VARIANTS, Check, Kind

T = TypeVar("T")

_BATCHES = 4
_MAX_DEPTH = 16  # objects can refer to themselves


class Leaf(NamedTuple):
    """One part of a batch. Two are equal if the parts have one type and the same bytes."""

    path: str
    form: str  # the type's short name, and dtype and shape where it has them
    type_path: str = ""
    digest: bytes = b""
    nbytes: int = 0


class FirstBatches:
    """Loads a workload's first batches, always of the same indices, each time in a new process."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self._overrides: dict[str, Any] = {}
        if "in_order" in workload.arguments:
            self._overrides["in_order"] = True
        if key := workload.order_argument:
            draws = Repeated(workload.arguments[key], _BATCHES * workload.draws_per_batch)
            self._overrides[key] = isolated(partial(_seeded_list, draws))

    def check(self, workers: int) -> tuple[Check, float]:
        """The verdict, and the batches' mean size in bytes.

        Raises `MeasurementError` if the reference cannot load them even without workers.
        """
        reference = self._workload.reference
        name = "torch" if reference == "torch" else "num_workers=0"
        expected, remark = None, ""
        if reference == "torch":
            try:
                expected = self._leaves(reference, workers)
            except MeasurementError as error:  # as on a small /dev/shm
                name, remark = "torch without workers", f" With workers, torch failed: {error}"
        # With no workers on one side, random draws and the sharding of a stream differ by design.
        same_workers = expected is not None
        expected = expected or self._leaves(reference, 0)
        batch_bytes = sum(leaf.nbytes for leaf in expected) / _BATCHES
        # Under sample seeding they do not, so any difference is a fault.
        exact = same_workers or self._workload.own_arguments.get("seeding") == "sample"
        try:
            actual = self._leaves("shmloader", workers if exact else 1)
            difference = first_difference(expected, actual)
            if difference is None:
                detail = f"The first {_BATCHES} batches are the same as from {name}.{remark}"
                return Check(outcome="same", detail=detail), batch_bytes
            again = self._leaves(reference, workers if same_workers else 0, seed=0 if exact else 1)
        except MeasurementError as error:
            return Check(outcome="different", detail=f"Loading failed: {error}"), batch_bytes
        if first_difference(expected, again):
            why = "differ from run to run under one seed" if exact else "are random"
            detail = f"Not compared: the batches {why}.{remark}"
            return Check(outcome="unchecked", detail=detail), batch_bytes
        detail = f"The batches DIFFER from those of {name}: {difference}."
        return Check(outcome="different", detail=detail), batch_bytes

    def check_auto(self) -> None:
        """Raise `MeasurementError` if "auto" changes more than sample seeding alone does."""
        expected = self._leaves("shmloader", 0, seeding="sample")
        difference = first_difference(expected, self._leaves('"auto"', 1))
        if difference and expected == self._leaves("shmloader", 0, seeding="sample"):
            raise MeasurementError(f"the batches DIFFER from those without workers: {difference}")

    def native_variants(self) -> list[Kind]:
        """The other values of `native` that change which steps are sped up."""
        seen = [self._in_child(_steps_that_ran, "shmloader", 0)]
        variants = []
        for kind, arguments in VARIANTS.items():
            if (
                "native" in arguments
                and (ran := self._in_child(_steps_that_ran, kind, 0)) not in seen
            ):
                seen.append(ran)
                variants.append(kind)
        return variants

    def _leaves(self, kind: Kind, workers: int, seed: int = 0, **more: Any) -> list[Leaf]:
        return self._in_child(_all_leaves, kind, workers, seed, **more)

    def _in_child(
        self, read: Callable[[Epochs], T], kind: Kind, workers: int, seed: int = 0, **more: Any
    ) -> T:
        def load() -> T:
            seed_everything(seed)
            with closing(
                Epochs(self._workload, kind, workers, **self._overrides, **more)
            ) as epochs:
                return read(epochs)

        return isolated(load)


def first_difference(expected: list[Leaf], actual: list[Leaf]) -> str | None:
    for wanted, got in zip_longest(expected, actual, fillvalue=Leaf("nothing", "")):
        if wanted.path != got.path:
            return f"found {got.path} in place of {wanted.path}"
        if wanted.form != got.form:
            return f"{got.path} is {got.form}, not {wanted.form}"
        if wanted.type_path != got.type_path:
            return f"{got.path} is a {got.type_path}, not a {wanted.type_path}"
        if wanted.digest != got.digest:
            return f"{got.path} has other values"
    return None


def leaves(value: Any, path: str, depth: int = 0) -> Iterator[Leaf]:
    """A batch as a flat list that is small, picklable and comparable."""
    form = type(value).__name__
    type_path = f"{type(value).__module__}.{type(value).__qualname__}"
    if (contents := _contents(value)) is not None:
        details, data = contents
        yield Leaf(
            path, f"{form} {details}".strip(), type_path, hashlib.sha256(data).digest(), len(data)
        )
        return
    yield Leaf(path, form, type_path)
    if depth < _MAX_DEPTH:
        for suffix, part in _parts(value):
            yield from leaves(part, path + suffix, depth + 1)


def _seeded_list(draws: Repeated) -> list[Any]:
    seed_everything(0)
    return list(draws)


def _all_leaves(epochs: Epochs) -> list[Leaf]:
    batches = enumerate(epochs.epoch(_BATCHES))
    return [leaf for index, batch in batches for leaf in leaves(batch, f"batches[{index}]")]


def _steps_that_ran(epochs: Epochs) -> dict[str, int]:
    warnings.simplefilter("ignore")  # the check has shown them once
    deque(epochs.epoch(_BATCHES), maxlen=0)
    steps = epochs.loader.stats()["fast_paths"].items()
    return {step: counts["ran"] for step, counts in steps if counts["ran"]}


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
    return iter(()) if callable(value) else _tree.parts(value)
