"""The options that shmloader's loaders add to torch's. This is the one place that declares them."""

from __future__ import annotations

import dataclasses
import inspect
import numbers
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

from shmloader._accel.fast_paths import Native, resolve_native
from shmloader._transport.memory.limits import parse_size

CACHE_VARIABLE = "SHMLOADER_RUN_CACHE"  # set by `shmloader run --cache`, for loaders that name none
_Init = TypeVar("_Init", bound=Callable[..., None])

UNRECORDED = sys.maxsize  # the `snapshot_every` of a loader that is never resumed or restarted


@dataclasses.dataclass(frozen=True)
class Options:
    """Checked as it is made. A loader also holds each option as an attribute of that name.

    Args:
        max_restarts: how many dead workers are replaced in one epoch.
        on_error: "skip" drops a sample that raises, warns, and lists it in `stats()`.
        memory_limit: a cap on shared memory, in bytes or as text such as "2GiB".
        native: speeds up the dataset's own work: True exactly, "close" within one level a step,
            False not at all. SHMLOADER_NATIVE=0 in the environment overrides it with False.
        seeding: "sample" gives each sample random streams of its own, whichever worker loads it.
            `num_workers="auto"` and an async `__getitem__` imply it.
        max_workers: the most workers that `num_workers="auto"` starts.
        concurrency: how many reads of an async `__getitem__` each worker keeps in flight.
        snapshot_every: after how many batches an iterable dataset's state is taken. By default, as
            often as costs next to no time.
        profile: samples the stacks of the dataset's code, for `explain()`.
        cache: keeps decoded images in up to that much shared memory: bytes, text such as "8GiB",
            or "auto" for half of what is free.
    """

    max_restarts: int = 3
    on_error: Literal["raise", "skip"] = "raise"
    memory_limit: int | str | None = None
    native: Native = True
    seeding: Literal["worker", "sample"] = "worker"
    max_workers: int | None = None
    concurrency: int | None = None
    snapshot_every: int | None = None
    profile: bool = False
    cache: int | str | None = None

    def __post_init__(self) -> None:
        self._require("max_restarts", is_count(self.max_restarts, 0), "a non-negative integer")
        for name in "max_workers", "concurrency", "snapshot_every":
            value = getattr(self, name)
            self._require(name, value is None or is_count(value, 1), "a positive integer or None")
        self._require("on_error", self.on_error in ("raise", "skip"), '"raise" or "skip"')
        self._require("seeding", self.seeding in ("worker", "sample"), '"worker" or "sample"')
        self._require("profile", isinstance(self.profile, bool), "True or False")
        resolve_native(self.native)
        self.memory_bytes()
        self.cache_size()

    @classmethod
    def of(cls, loader: Any) -> Options:
        """From a loader's attributes, which trainers change between epochs."""
        return cls(*[getattr(loader, name) for name in DEFAULTS])

    def memory_bytes(self) -> int | None:
        return None if self.memory_limit is None else parse_size(self.memory_limit, "memory_limit")

    def cache_size(self) -> int | Literal["auto"] | None:
        cache = os.environ.get(CACHE_VARIABLE) if self.cache is None else self.cache
        if cache is None:
            return None
        if isinstance(cache, str) and cache == "auto":
            return "auto"
        try:
            return parse_size(cache, "cache")
        except (TypeError, ValueError):
            raise ValueError(
                'cache must be None, "auto", a positive number of bytes or text such as "8GiB", '
                f"not {cache!r}"
            ) from None

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise ValueError(f"{name} must be {wanted}, not {getattr(self, name)!r}")


DEFAULTS: Mapping[str, Any] = {field.name: field.default for field in dataclasses.fields(Options)}


def is_count(value: object, least: int) -> bool:
    return (
        isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) >= least
    )


def store_options(loader: Any, options: Mapping[str, Any]) -> None:
    """Check them, and store each under its own name, from which Lightning rebuilds loaders."""
    for name in options.keys() - DEFAULTS.keys():
        raise TypeError(
            f"{type(loader).__name__}.__init__() got an unexpected keyword argument {name!r}"
        )
    for name, value in vars(Options(**options)).items():
        setattr(loader, name, value)


def list_options(init: _Init, defaults: Mapping[str, Any] = DEFAULTS) -> _Init:
    """Show the options in place of `**options` in a signature, which trainers and `help` read."""
    signature = inspect.signature(init)
    own = [
        parameter.replace(default=defaults.get(name, parameter.default))
        for name, parameter in signature.parameters.items()
        if name not in DEFAULTS and parameter.kind is not parameter.VAR_KEYWORD
    ]
    listed = [
        inspect.Parameter(
            field.name,
            inspect.Parameter.KEYWORD_ONLY,
            default=defaults[field.name],
            annotation=field.type,
        )
        for field in dataclasses.fields(Options)
    ]
    vars(init)["__signature__"] = signature.replace(parameters=own + listed)
    return init
