"""Draws the results of bench.images: python -m bench.images.chart results.json chart.svg"""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from bench.images.report import OURS, STOCK, Result, fastest_other, median

BLUE, GREY, TEXT = "#1a6fc4", "#b4bac2", "#555555"
BAR = 0.4  # of a recipe's row


def draw(axes: Any, results: list[Result]) -> None:
    for row, result in enumerate(results):
        rival = None if fastest_other(result) == STOCK else fastest_other(result)
        ours = median(result, OURS) / median(result, STOCK)
        bars = axes.barh(row - BAR / 2 if rival else row, ours, BAR, color=BLUE)
        axes.bar_label(bars, [f"{ours:.1f}x"], padding=3, fontweight="bold", fontsize=9)
        if rival:
            theirs = median(result, rival) / median(result, STOCK)
            bars = axes.barh(row + BAR / 2, theirs, BAR, color=GREY)
            axes.bar_label(bars, [f"{theirs:.1f}x, {rival}"], padding=3, color=TEXT, fontsize=8)
    axes.set_yticks(range(len(results)), [result["title"] for result in results])
    axes.set_ylim(len(results) - 0.5, -0.5)
    axes.margins(x=0.15)
    axes.spines[["top", "right"]].set_visible(False)
    axes.tick_params(left=False)


def main() -> None:
    saved = json.loads(Path(sys.argv[1]).read_text())
    results = list(saved["recipes"].values())
    # Data in memory gains ten times as much, so it has a scale of its own.
    groups = [[each for each in results if each["in_memory"] is kind] for kind in (False, True)]
    groups = [group for group in groups if group]
    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shmloader"})
    figure = Figure(figsize=(7.5, 1.5 + 0.34 * len(results)), layout="constrained")
    panels = figure.subplots(len(groups), height_ratios=list(map(len, groups)), squeeze=False)[:, 0]
    for axes, group in zip(panels, groups, strict=True):
        draw(axes, group)
    panels[0].set_title("shmloader (blue); the fastest other (grey)", loc="left")
    panels[-1].set_xlabel(f"times as fast as torch's loader, on {saved['cores']} cores")
    figure.savefig(sys.argv[2], metadata={"Date": None})


if __name__ == "__main__":
    main()
