"""Measures every loader on one workload, in interleaved rounds, and takes the medians."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any, cast

from shmloader._diagnostics.explain.text import plural
from shmloader.cli._measuring.check import FirstBatches
from shmloader.cli._measuring.copy_limit import measure_copy_limit
from shmloader.cli._measuring.isolate import MeasurementError, isolated
from shmloader.cli._measuring.limit import measure_limit
from shmloader.cli._measuring.measure import explain_row, measure, measure_short_epoch
from shmloader.cli._measuring.recommend import recommend
from shmloader.cli._measuring.turns import turns
from shmloader.cli._measuring.workload import Workload
from shmloader.cli._results import Figures, Kind, Row, Settings, WorkloadResult, measured, rate

# Told what is about to run, and the share of this workload that is done.
OnProgress = Callable[[str, float], None]


def run_workload(
    workload: Workload, counts: list[int], settings: Settings, on_progress: OnProgress
) -> WorkloadResult:
    on_progress("comparing batches", 0)
    first_batches = FirstBatches(workload)
    check, bytes_per_batch = first_batches.check(min(2, max(counts)))
    bytes_per_sample = bytes_per_batch / workload.samples_per_batch
    variants = first_batches.native_variants() if check["outcome"] != "different" else []
    contenders = _contenders(workload, counts, variants)
    rounds: dict[tuple[Kind, int], list[Figures]] = {contender: [] for contender in contenders}
    errors = {}
    order = list(turns(contenders, settings["rounds"]))
    for turn, (index, (kind, workers)) in enumerate(order, start=1):
        if (kind, workers) in errors:
            continue
        on_progress(f"{kind}, {plural(workers, 'worker')}", turn / (len(order) + 1))
        try:
            if kind == '"auto"' and index == 0:
                first_batches.check_auto()
            figures = _run_once(workload, kind, workers, settings, index == 0, bytes_per_sample)
            rounds[kind, workers].append(figures)
        except MeasurementError as error:
            errors[kind, workers] = str(error)
            rounds[kind, workers].clear()

    rows = [
        _row(kind, workers, figures, errors.get((kind, workers)), bytes_per_sample)
        for (kind, workers), figures in rounds.items()
    ]
    recommendation, advice = recommend(
        rows, workload.current_workers, workload.reference == "torch"
    )
    if check["outcome"] == "different":
        recommendation, advice = None, ["No advice, since the batches are not the same."]
    on_progress("profiling", 1)
    return WorkloadResult(
        name=workload.name,
        description=workload.description,
        samples_per_batch=workload.samples_per_batch,
        bytes_per_batch=bytes_per_batch,
        current_workers=workload.current_workers,
        check=check,
        rows=rows,
        recommendation=recommendation,
        advice=advice,
        explanation=_explanation(workload, rows, settings),
    )


def _explanation(workload: Workload, rows: list[Row], settings: Settings) -> list[str]:
    row = max(measured(rows, "shmloader"), key=rate, default=None)
    if row is None:
        return []
    heading = f"A profile of shmloader with {plural(row['workers'], 'worker')}"
    try:
        return [f"{heading}:", *isolated(partial(explain_row, workload, row, settings))]
    except MeasurementError as error:
        return [f"{heading} failed: {error}"]


def _contenders(
    workload: Workload, counts: list[int], variants: list[Kind]
) -> list[tuple[Kind, int]]:
    kinds: list[Kind] = ["torch", "shmloader"] if workload.torch_can_load else ["shmloader"]
    contenders = [(kind, count) for kind in kinds for count in (0, *counts)]
    contenders += [(kind, max(counts)) for kind in variants]
    if workload.order_argument:  # for an iterable dataset, "auto" is just a fixed count
        contenders.append(('"auto"', max(counts)))
    if workload.native_dataset is not None:
        contenders += [("shmloader.vision", count) for count in counts]
    contenders.append(("no transport", max(counts)))
    if workload.only_copies:
        contenders.append(("copy only", max(counts)))
    return contenders


def _run_once(
    workload: Workload,
    kind: Kind,
    workers: int,
    settings: Settings,
    first_round: bool,
    bytes_per_sample: float,
) -> Figures:
    if kind == "copy only":
        sizes = round(bytes_per_sample), round(workload.samples_per_batch)
        return isolated(partial(measure_copy_limit, *sizes, workers, settings["seconds"] / 2))
    if kind == "no transport":
        return measure_limit(workload, workers, settings["seconds"])
    figures = isolated(partial(measure, workload, kind, workers, settings, first_round))
    if workers:
        figures.update(isolated(partial(measure_short_epoch, workload, kind, workers)))
    return figures


def _row(
    kind: Kind, workers: int, rounds: list[Figures], error: str | None, bytes_per_sample: float
) -> Row:
    figures = median_figures(rounds)
    if rounds:
        figures["bytes_per_second"] = figures["samples_per_second"] * bytes_per_sample
    return Row(
        loader=kind,
        workers=round(figures.pop("workers", workers)),
        error=error,
        figures=figures,
        samples_per_second_by_round=[each["samples_per_second"] for each in rounds],
    )


def median_figures(rounds: list[Figures]) -> Figures:
    """Each number's median. What is not a number comes whole from the round of median speed."""
    by_speed = cast(list[dict[str, Any]], sorted(rounds, key=lambda f: f["samples_per_second"]))
    merged = {}
    for key in rounds[0] if rounds else ():
        values = [figures[key] for figures in by_speed if key in figures]
        is_number = isinstance(values[0], int | float)
        merged[key] = median(values) if is_number else values[len(values) // 2]
    return cast(Figures, merged)
