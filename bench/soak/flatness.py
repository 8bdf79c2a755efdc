"""Watches descriptors, mappings, threads and memory over a million batches and 200 epochs."""

from __future__ import annotations

import gc
import time
from pathlib import Path
from typing import Any

import shmloader

from .common import MB, Augmented, Reading, read_resources, verdict

PLOT = Path("bench/soak.svg")
TOLERANCE = 0.02


def epoch(loader: Any) -> Reading:
    """Run an epoch, and take a reading in its middle, once the prefetch queue is full."""
    for number, _ in enumerate(loader):
        if number == len(loader) // 2:
            time.sleep(0.1)
            reading = read_resources()
    return reading


def million_batches() -> list[Reading]:
    dataset = Augmented(40_000, 4096)
    with shmloader.DataLoader(dataset, 2, True, num_workers=2, persistent_workers=True) as loader:
        readings = [epoch(loader) for _ in range(50)]
        assert loader.stats()["batches"] == 1_000_000
    return readings


def alternating_epochs(persistent: bool) -> list[Reading]:
    rows = Augmented(2048, 16_384)
    cached = shmloader.cache([rows[index][0] for index in range(len(rows))], num_workers=2)
    options: dict[str, Any] = {"num_workers": 2, "persistent_workers": persistent}
    with (
        shmloader.DataLoader(Augmented(2048, 0, cached), 32, True, **options) as training,
        shmloader.DataLoader(Augmented(512, 0, cached), 64, **options) as validation,
    ):
        readings = []
        for _ in range(200):
            readings.append(epoch(training))
            for _ in validation:
                pass
    return readings


def is_flat(name: str, readings: list[Reading]) -> bool:
    second, later = readings[1], readings[1:]
    drift = max(abs(reading.memory / second.memory - 1) for reading in later)
    ranges = {
        field: (min(values), max(values))
        for field, values in zip(Reading._fields[:3], zip(*later, strict=True), strict=False)
    }
    counts = ", ".join(f"{field} {low}-{high}" for field, (low, high) in ranges.items())
    constant = all(low == high for low, high in ranges.values())
    return verdict(
        constant and drift <= TOLERANCE,
        f"{name}: {counts}; memory within {drift:.2%} of the second epoch's "
        f"{second.memory / MB:.0f} MB",
    )


def plot(runs: dict[str, list[Reading]]) -> None:
    from matplotlib import pyplot  # only now, or it would be part of what is measured

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "soak"}
    figure, axes = pyplot.subplots(1, 4, figsize=(11, 3), layout="constrained")
    titles = ["descriptors", "mappings", "threads", "memory (PSS, MB)"]
    for column, (axis, title) in enumerate(zip(axes, titles, strict=True)):
        for (name, readings), style in zip(runs.items(), ["-", "--", ":"], strict=True):
            values = [reading[column] / (MB if column == 3 else 1) for reading in readings]
            axis.plot(range(1, len(values) + 1), values, style, label=name)
        axis.set(title=title, xlabel="epoch", ylim=(0, axis.get_ylim()[1] * 1.1))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    figure.savefig(PLOT, metadata={"Date": None})


def run() -> bool:
    # A full collection writes to every object, and so copies some 45 MB of torch's that the
    # trainer shared with its forked workers. That would read as growth.
    gc.freeze()
    runs = {
        "a million batches": million_batches(),
        "training and validation, persistent workers": alternating_epochs(persistent=True),
        "training and validation, new workers": alternating_epochs(persistent=False),
    }
    results = [is_flat(name, readings) for name, readings in runs.items()]
    plot(runs)
    return all(results)
