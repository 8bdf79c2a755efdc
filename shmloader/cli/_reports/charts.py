"""The sizes, places and colours of the page's charts, which its template draws."""

from __future__ import annotations

from typing import NamedTuple

from shmloader._diagnostics.explain.text import number, percent
from shmloader.cli._reports import columns
from shmloader.cli._results import STAGES, VARIANTS, Kind, Row, measured, rate

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_LOADER_COLOURS: dict[Kind, str] = {
    "torch": "#e69f00",
    "shmloader": "#0072b2",
    "shmloader.vision": "#009e73",
    "no transport": "#9aa4ae",
    "copy only": "#9aa4ae",
    **dict.fromkeys(VARIANTS, "#56b4e9"),
}
_STAGE_COLOURS = {
    "dataset": "#cc79a7",
    "collation": "#56b4e9",
    "copying": "#d55e00",
    "idle": "#9aa4ae55",
}
_BAR_CHARTS = {
    "samples_per_second": ("Samples a second", "more"),
    "waiting_share": ("Share of time spent waiting for data", "less"),
    "trainer_cpu_seconds_per_batch": ("The trainer's CPU time a batch", "less"),
    "latency_p99_seconds": ("Batch latency, 99th percentile", "less"),
    "first_batch_seconds": ("Time to the first batch", "less"),
    "pss_bytes": ("Memory of all processes (PSS)", "less"),
}


class Bar(NamedTuple):
    """`segments` are shares of the full width, each with its colour."""

    name: str
    segments: list[tuple[float, str]]
    label: str


class BarChart(NamedTuple):
    """`keys` are names, each with its colour."""

    title: str
    note: str
    bars: list[Bar]
    keys: list[tuple[str, str]]


class SweepChart(NamedTuple):
    """Speed against the number of workers, in the coordinates of the template's SVG."""

    speeds: list[tuple[float, str]]
    counts: list[tuple[float, int]]
    lines: list[tuple[str, list[tuple[float, float]]]]
    keys: list[tuple[str, str]]


def bar_charts(rows: list[Row]) -> list[BarChart]:
    by_key = {column.key: column for column in columns.SPEED + columns.COSTS}
    first, *others = (_bar_chart(by_key[key], rows) for key in _BAR_CHARTS)
    return [chart for chart in (first, _worker_time_chart(rows), *others) if chart.bars]


def sweep_chart(rows: list[Row]) -> SweepChart | None:
    """None unless more than one number of workers was tried."""
    rows = measured(rows, "torch", "shmloader", "shmloader.vision")
    counts = sorted({row["workers"] for row in rows})
    if len(counts) < 3:
        return None
    left, right, top, bottom = 70, 460, 10, 160
    fastest = max(map(rate, rows))

    def x(workers: int) -> float:
        return round(left + (right - left) * counts.index(workers) / (len(counts) - 1), 1)

    def y(speed: float) -> float:
        return round(bottom - (bottom - top) * speed / fastest, 1)

    speeds = [(y(speed), number(speed)) for speed in (0, fastest / 2, fastest)]
    chart = SweepChart(speeds, [(x(count), count) for count in counts], [], [])
    for kind, colour in _LOADER_COLOURS.items():
        if points := sorted((x(row["workers"]), y(rate(row))) for row in measured(rows, kind)):
            chart.lines.append((colour, points))
            chart.keys.append((kind, colour))
    return chart


def _bar_chart(column: columns.Column, rows: list[Row]) -> BarChart:
    pairs = zip(rows, columns.values(column, rows), strict=True)
    found = [(row, value) for row, value in pairs if value is not None]
    longest = max((value for _, value in found), default=0) or 1
    bars = [
        Bar(
            columns.row_name(row),
            [(value / longest, _LOADER_COLOURS[row["loader"]])],
            column.show(value),
        )
        for row, value in found
    ]
    title, better = _BAR_CHARTS[column.key]
    return BarChart(title, f"{better} is better", bars, [])


def _worker_time_chart(rows: list[Row]) -> BarChart:
    bars = [
        Bar(
            columns.row_name(row),
            [(shares[stage], _STAGE_COLOURS[stage]) for stage in STAGES],
            f"{percent(1 - shares['idle'])} busy",
        )
        for row in rows
        if (shares := row["figures"].get("worker_time"))
    ]
    return BarChart("Where the workers' time goes", "", bars, list(_STAGE_COLOURS.items()))
