"""Draws the training pipeline's results: python -m bench.images_chart results.json chart.svg"""

import json
import statistics
import sys
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

LABELS = {
    "torch_v1": "torch, usual transforms",
    "torch": "torch, fastest recipe",
    "dali": "DALI on the CPU",
    "turboloader": "TurboLoader",
    "shmloader": "shmloader",
}


def main() -> None:
    results = json.loads(Path(sys.argv[1]).read_text())
    train = results["pipelines"]["train"]
    rates = {name: statistics.median(result["rounds"]) for name, result in train.items()}
    names = sorted(LABELS.keys() & rates.keys(), key=rates.__getitem__)
    # Text stays text, and the same results give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "shmloader"})
    figure = Figure(figsize=(7.5, 2.9), layout="constrained")
    axes = figure.subplots()
    colours = ["#1a6fc4" if name == "shmloader" else "#b4bac2" for name in names]
    bars = axes.barh([LABELS[name] for name in names], [rates[n] for n in names], color=colours)
    axes.bar_label(bars, fmt="{:,.0f}", padding=-38)[names.index("shmloader")].set_color("white")
    axes.axvline(rates["floor"], color="#555555", linestyle=":")
    axes.text(rates["floor"], 0, "JPEG decoding alone  ", ha="right", va="center", color="#555555")
    axes.set_title("Decode, RandomResizedCrop(224), flip, normalise", loc="left")
    axes.set_xlabel(f"images a second on {results['cores']} cores")
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    figure.savefig(sys.argv[2], metadata={"Date": None})


if __name__ == "__main__":
    main()
