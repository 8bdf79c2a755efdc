"""The columns and sentences that the terminal's tables and the HTML report share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from shmloader._analysis.text import duration, number, percent, plural, size, times
from shmloader.cli._results import Results, Row, WorkloadResult, baseline, rate


class Column(NamedTuple):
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
    if row["loader"] == "no transport":
        return f"no transport, {row['workers']} at once"
    return f"{row['loader']}, {plural(row['workers'], 'worker')}"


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
    return [
        "Speed-up: over torch's fastest workers, or failing those, over no workers.",
        f"Short epoch: {batches} batches from a new loader. All other workers are persistent.",
        "No transport: the limit; the same work in as many processes, with nothing sent.",
    ]
