"""The report's charts, in plain HTML and SVG."""

from __future__ import annotations

import html

from shmloader._analysis.text import number, percent, printable
from shmloader.cli._reports import columns
from shmloader.cli._results import STAGES, Kind, Row, measured, rate

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
_LOADER_COLOURS: dict[Kind, str] = {
    "torch": "#e69f00",
    "shmloader": "#0072b2",
    "shmloader.vision": "#009e73",
    "no transport": "#9aa4ae",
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


def text(content: str) -> str:
    return html.escape(printable(content))


def all_charts(rows: list[Row]) -> str:
    by_key = {column.key: column for column in columns.SPEED + columns.COSTS}
    first, *others = (_bar_chart(by_key[key], rows) for key in _BAR_CHARTS)
    return "\n".join([first, _sweep_chart(rows), _worker_time_chart(rows), *others])


def _figure(title: str, note: str, body: str) -> str:
    caption = f'{text(title)} <span class="soft">{note}</span>'
    return f"<figure><figcaption>{caption}</figcaption>{body}</figure>"


def _bar(row: Row, segments: list[tuple[float, str]], label: str) -> str:
    track = "".join(f'<i style="width:{s:.2%};background:{colour}"></i>' for s, colour in segments)
    name = text(columns.row_name(row))
    return f'<span>{name}</span><span class="track">{track}</span><span>{label}</span>'


def _key(name: str, colour: str) -> str:
    return f'<span class="key"><i style="background:{colour}"></i>{name}</span>'


def _bar_chart(column: columns.Column, rows: list[Row]) -> str:
    pairs = zip(rows, columns.values(column, rows), strict=True)
    found = [(row, value) for row, value in pairs if value is not None]
    if not found:
        return ""
    longest = max(value for _, value in found) or 1
    bars = "".join(
        _bar(row, [(value / longest, _LOADER_COLOURS[row["loader"]])], column.show(value))
        for row, value in found
    )
    title, better = _BAR_CHARTS[column.key]
    return _figure(title, f"{better} is better", f'<div class="bars">{bars}</div>')


def _worker_time_chart(rows: list[Row]) -> str:
    bars = "".join(
        _bar(
            row,
            [(shares[stage], _STAGE_COLOURS[stage]) for stage in STAGES],
            f"{percent(1 - shares['idle'])} busy",
        )
        for row in rows
        if (shares := row["figures"].get("worker_time"))
    )
    if not bars:
        return ""
    keys = "".join(_key(stage, colour) for stage, colour in _STAGE_COLOURS.items())
    return _figure("Where the workers' time goes", "", f'<div class="bars">{bars}</div>{keys}')


def _sweep_chart(rows: list[Row]) -> str:
    """Speed against the number of workers, where more than one number was tried."""
    rows = measured(rows, "torch", "shmloader", "shmloader.vision")
    counts = sorted({row["workers"] for row in rows})
    if len(counts) < 3:
        return ""
    left, right, top, bottom = 70, 460, 10, 160
    fastest = max(map(rate, rows))

    def x(workers: int) -> float:
        return round(left + (right - left) * counts.index(workers) / (len(counts) - 1), 1)

    def y(speed: float) -> float:
        return round(bottom - (bottom - top) * speed / fastest, 1)

    shapes = [
        f'<line x1="{left}" x2="{right}" y1="{y(speed)}" y2="{y(speed)}"/>'
        f'<text x="{left - 8}" y="{y(speed) + 4}" text-anchor="end">{number(speed)}</text>'
        for speed in (0, fastest / 2, fastest)
    ]
    shapes += [
        f'<text x="{x(n)}" y="{bottom + 18}" text-anchor="middle">{n}</text>' for n in counts
    ]
    keys = ""
    for kind, colour in _LOADER_COLOURS.items():
        if points := [(x(row["workers"]), y(rate(row))) for row in measured(rows, kind)]:
            path = " ".join(f"{across},{down}" for across, down in points)
            shapes.append(
                f'<polyline points="{path}" fill="none" stroke="{colour}" stroke-width="2"/>'
            )
            shapes += [f'<circle cx="{a}" cy="{d}" r="4" fill="{colour}"/>' for a, d in points]
            keys += _key(kind, colour)
    title = "Samples a second by number of workers"
    svg = f'<svg viewBox="0 0 480 185" role="img" aria-label="{title}">{"".join(shapes)}</svg>'
    return _figure(title, "", svg + keys)
