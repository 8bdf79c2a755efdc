"""The columns and sentences that the terminal's tables and the HTML report share."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from typing import Any, NamedTuple

from shmloader._diagnostics.explain.text import duration, number, percent, plural, size, times
from shmloader.cli._results import (
    LIMITS,
    VARIANTS,
    Results,
    Row,
    WorkloadResult,
    baseline,
    measured,
    rate,
)


class Column(NamedTuple):
    """`key` names a figure, and `show` turns it into text."""

    title: str
    key: str
    show: Callable[[Any], str]


SPEED = (
    Column("samples\na second", "samples_per_second", number),
    Column("bytes\na second", "bytes_per_second", size),
    Column("speed-\nup", "speed_up", times),
    Column("trainer\nCPU/batch", "trainer_cpu_seconds_per_batch", duration),
    Column("first\nbatch", "first_batch_seconds", duration),
    Column("short\nepoch", "short_epoch_seconds", duration),
)
COSTS = (
    Column("median\nlatency", "latency_median_seconds", duration),
    Column("99%\nlatency", "latency_p99_seconds", duration),
    Column("time\nwaiting", "waiting_share", percent),
    Column("memory\n(PSS)", "pss_bytes", size),
    Column("shared\nmemory", "shared_bytes", size),
    Column("open\nfiles", "descriptors", str),
)


def values(column: Column, rows: list[Row]) -> list[Any]:
    """The column's value in each row, or None."""
    if column.key != "speed_up":
        return [row["figures"].get(column.key) for row in rows]
    base = baseline(rows)
    return [rate(row) / rate(base) if base and rate(row) else None for row in rows]


def table(
    columns: tuple[Column, ...], rows: list[Row]
) -> tuple[list[str], list[tuple[Row, list[str]]]]:
    """Titles, and each row with its cells. Empty columns and rows are left out."""
    filled = {column: values(column, rows) for column in columns}
    filled = {c: found for c, found in filled.items() if any(v is not None for v in found)}
    body = []
    for index, row in enumerate(rows):
        cells = [
            "" if found[index] is None else c.show(found[index]) for c, found in filled.items()
        ]
        if any(cells):
            body.append((row, cells))
    return [column.title for column in filled], body


def row_name(row: Row) -> str:
    if row["loader"] in LIMITS:
        return f"{row['loader']}, {row['workers']} at once"
    return f"{row['loader']}, {plural(row['workers'], 'worker')}"


def comparisons(rows: list[Row]) -> list[str]:
    """shmloader's fastest workers against no workers and the limits, round by round."""
    ours = max(
        (row for row in measured(rows, "shmloader") if row["workers"]), key=rate, default=None
    )
    if ours is None:
        return []
    alone = [row for row in measured(rows, "torch", "shmloader") if not row["workers"]]
    ratios = [f"{times(_ratio(ours, row))} {row['loader']} without workers" for row in alone[:1]]
    ratios += [
        f'{percent(_ratio(ours, row))} of the "{row["loader"]}" limit'
        for row in measured(rows, *LIMITS)
    ]
    cpu = duration(ours["figures"]["trainer_cpu_seconds_per_batch"])
    ratios.append(f"{cpu} of the trainer's CPU time a batch")
    return [f"{row_name(ours)}: {'; '.join(ratios)}."]


def _ratio(row: Row, other: Row) -> float:
    rounds = row["samples_per_second_by_round"], other["samples_per_second_by_round"]
    return median(one / two for one, two in zip(*rounds, strict=True))


def is_recommended(row: Row, workload: WorkloadResult) -> bool:
    return workload["recommendation"] == {"loader": row["loader"], "num_workers": row["workers"]}


def setting_line(results: Results) -> str:
    machine, settings = results["machine"], results["settings"]
    torch = f"torch {machine['torch']}" if machine["torch"] else "no torch"
    step = f", with a step of {settings['step_ms']:g} ms" if settings["step_ms"] else ""
    return (
        f"shmloader {machine['shmloader']}, {torch}, Python {machine['python']}, "
        f"{plural(machine['cores'], 'core')} of {machine['processor']}. "
        f"Medians of {plural(settings['rounds'], 'round')}{step}."
    )


def legend(results: Results) -> list[str]:
    batches = results["settings"]["short_epoch_batches"]
    kinds = {row["loader"] for workload in results["workloads"] for row in workload["rows"]}
    lines = [
        "Speed-up: over torch's fastest workers, or failing those, over no workers.",
        f"Short epoch: {batches} batches from a new loader. All other workers are persistent.",
        "No transport: the limit; the same work in as many processes, with nothing sent.",
    ]
    if "copy only" in kinds:
        lines.append("Copy only: as many threads that do nothing but copy the same bytes.")
    if variants := [kind for kind in VARIANTS if kind in kinds]:
        lines.append(f"{', '.join(variants)}: shmloader with that value for native or num_workers.")
    return lines
