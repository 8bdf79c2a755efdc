"""The forecasting benchmark's windows, and the same with options that the revision may lack."""

import importlib
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from bench import timeseries
from bench.against_release.revision import CHECKOUT, import_from
from bench.slices import extra_time, in_slices
from bench.timeseries import BATCH, CALENDAR, HORIZON, epochs, hourly, windows_of

BATCHES = 2000


def plain() -> Any:
    return windows_of(hourly()).scaled("standard")


def with_text() -> Any:
    frame = hourly()
    frame["x"] = np.where(frame[0] < 0.5, "rain", "sun")
    return windows_of(frame, calendar=CALENDAR[:1], covariates="x").scaled()


# The batches of all have the same number of bytes.
WINDOWS: dict[str, Callable[[], Any]] = {
    "the same windows": plain,
    'scaled("mean")': lambda: windows_of(hourly()).scaled("mean"),
    "a saved scaling": lambda: windows_of(hourly()).scaled(fit=plain().saved_scaling()),
    "overlap=48": lambda: windows_of(hourly(), HORIZON - 48, overlap=48).scaled(),
    "a covariate of text": with_text,
}


def contender(root: Path, make: Callable[[], Any]) -> Callable[[], Any]:
    package = import_from(root)
    vars(timeseries)["Windows"] = importlib.import_module("shmloader.timeseries").Windows
    stream = epochs(package.DataLoader(make(), BATCH, shuffle=True))
    next(stream)
    return lambda: sum(1 for _ in islice(stream, BATCHES))


def compare(other: Path, rounds: int) -> None:
    print("Forecasting windows without workers: the checkout's extra time against the revision's")
    sides = {name: partial(contender, CHECKOUT, make) for name, make in WINDOWS.items()}
    seconds = in_slices({"": partial(contender, other, plain), **sides}, rounds)
    for name in WINDOWS:
        print(f"  {name:24}{extra_time(seconds[name], seconds[''])}")
