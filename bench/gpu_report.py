"""The results of bench/gpu.py as text. Figures are medians, and ratios are taken within rounds."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import median
from typing import Any

from bench.gpu_common import TORCH
from bench.gpu_loading import BARE_COPY
from bench.gpu_training import NO_LOADING

Rounds = list[dict[str, dict[str, Any]]]


def report(results: dict[str, Any]) -> str:
    lines = [", ".join(f"{key}: {value}" for key, value in results["machine"].items())]
    if results["machine"]["rehearsal"]:
        lines.append("A rehearsal at a tiny scale, without a GPU: its figures mean nothing.")
    for name, result in results.items():
        if name not in ("version", "machine"):
            rounds = result.get("rounds", [])
            lines += "", f"{name} (rounds: {len(rounds)}) {result.get('error', '')}".rstrip()
            if rounds:
                lines += {"transfer": _transfer, "scaling": _scaling}.get(name, _training)(rounds)
    return "\n".join([*lines, ""])


def _median(rounds: Rounds, name: str, figure: str) -> float:
    return median(each[name][figure] for each in rounds)


def _ratio(rounds: Rounds, name: str, base: str) -> float:
    return median(each[name]["images/s"] / each[base]["images/s"] for each in rounds)


def _transfer(rounds: Rounds) -> Iterator[str]:
    yield f"{'':28}{'GB/s':>10}{'of bare':>10}"
    for name in rounds[0]:
        rate, share = _median(rounds, name, "GB/s"), _ratio(rounds, name, BARE_COPY)
        yield f"{name:28}{rate:10.1f}{share:10.0%}"
    yield "Target: with device=, 90% of the bare copy."


def _training(rounds: Rounds) -> Iterator[str]:
    yield f"{'':28}{'images/s':>10}{'x torch':>10}{'GPU idle':>10}{'batches':>10}{'losses':>10}"
    for name in rounds[0]:
        rate, idle = _median(rounds, name, "images/s"), _median(rounds, name, "idle")
        line = f"{name:28}{rate:10.0f}{_ratio(rounds, name, TORCH):10.2f}{idle:10.0%}"
        for part in ("batches", "losses") if name not in (TORCH, NO_LOADING) else ():
            equal = all(each[name][part] == each[TORCH][part] for each in rounds)
            line += f"{'equal' if equal else 'DIFFER':>10}"
        yield line
    if len({each[NO_LOADING]["losses"] for each in rounds}) > 1:
        yield "This device does not repeat its losses even without a loader: judge by the batches."
    yield 'Target: 2x torch where "no loading" allows that, and never under 1x.'


def _scaling(rounds: Rounds) -> Iterator[str]:
    yield f"{'':28}{'workers':>10}{'images/s':>10}{'of linear':>10}"
    for name in sorted(rounds[0], key=lambda name: name.rpartition(", ")[0]):
        workers, rate = _median(rounds, name, "workers"), _median(rounds, name, "images/s")
        linear = _ratio(rounds, name, name.rpartition(", ")[0] + ", 1") / max(1, workers)
        yield f"{name:28}{workers:10.0f}{rate:10.0f}{linear:10.0%}"
    yield "Target: 85% of linear, on physical cores."
