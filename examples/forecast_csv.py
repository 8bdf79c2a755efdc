"""Forecasts the last days of a CSV file, and compares with repeating the season before.

    python examples/forecast_csv.py [FILE] [--target value] [--out FOLDER]

FILE has a column of times and columns of numbers, such as nyc_taxi.csv of the Numenta Anomaly
Benchmark. Without it, the series is synthetic. The defaults suit half-hourly data: two weeks
in, one day out. It writes forecasts.csv and forecasts.png.
"""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from matplotlib.dates import ConciseDateFormatter
from matplotlib.figure import Figure

import shmloader
from shmloader.timeseries import Windows

CALENDAR = {"hour": 24, "weekday": 7}  # with the number of values of each
PLOTTED_WINDOWS = 10


def synthetic() -> pd.DataFrame:
    times = pd.date_range("2024", periods=6000, freq="30min")
    daily = np.sin((times.hour + times.minute / 60) * np.pi / 24) ** 2
    rate = 20 + 60 * daily * np.where(times.weekday < 5, 1, 0.5)
    return pd.DataFrame({"timestamp": times, "value": np.random.default_rng(0).poisson(rate)})


class Model(torch.nn.Module):
    """A linear map of the past, plus a level for each hour of the week."""

    def __init__(self, context: int, horizon: int, channels: int) -> None:
        super().__init__()
        self.linear = torch.nn.Linear(context * channels, horizon)
        self.levels = torch.nn.Parameter(torch.zeros(*CALENDAR.values()))

    def forward(self, past: torch.Tensor, extras: dict[str, torch.Tensor]) -> torch.Tensor:
        hour, weekday = extras["future_calendar"].long().unbind(-1)
        return self.linear(past.flatten(1)) + self.levels[hour, weekday]


def fit(model: Model, train: Windows, epochs: int) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    with shmloader.DataLoader(train, batch_size=128, shuffle=True) as loader:
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * len(loader))
        for _ in range(epochs):
            for past, future, extras in loader:
                optimizer.zero_grad()
                (model(past, extras) - future).abs().mean().backward()
                optimizer.step()
                schedule.step()


@torch.no_grad()
def forecast(model: Model, test: Windows, target: str, horizon: int, season: int) -> pd.DataFrame:
    """A row for each step of back-to-back forecasts, in the units of the file."""
    apart = torch.utils.data.Subset(test, range(0, len(test) - horizon + 1, horizon))
    past, future, extras = next(iter(shmloader.DataLoader(apart, batch_size=len(apart))))
    index = extras["index"]
    history = past.reshape(*past.shape[:2], -1)[..., test.columns.index(target)]
    scaled = {
        "actual": future,
        "forecast": model(past, extras),
        "seasonal naive": history[:, -season:][:, torch.arange(horizon) % season],
    }
    # With a stride of 1, the time of a window's step k is where the k-th window after it begins.
    steps = test.locate((index[:, None] + torch.arange(horizon)).flatten())
    made = test.locate(index.repeat_interleave(horizon))["time"]
    values = {name: test.unscale(one, index).flatten().numpy() for name, one in scaled.items()}
    return pd.DataFrame({"from": made, "time": steps["time"], **values})


def plot(rows: pd.DataFrame, title: str, target: str, path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.subplots()
    styles: dict[str, dict[str, Any]] = {
        "actual": {"color": "black", "linewidth": 1.2},
        "seasonal naive": {"color": "tab:orange", "linewidth": 1, "linestyle": "--"},
        "forecast": {"color": "tab:blue", "linewidth": 1.6},
    }
    for name, style in styles.items():
        axes.plot(rows["time"], rows[name], label=name, **style)
    for start in rows["from"].unique():
        axes.axvline(start, color="0.88", linewidth=0.8, zorder=0)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator()))
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_ylabel(target, parse_math=False)
    axes.set_xlabel("a new forecast begins at each grey line")
    axes.margins(x=0)
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--target", default="value", help="the column to forecast")
    parser.add_argument("--context", type=int, default=672)
    parser.add_argument("--horizon", type=int, default=48)
    parser.add_argument("--season", type=int, default=336, help="of the naive forecast, in steps")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path())
    args = parser.parse_args()
    if not 0 < args.season <= args.context:
        parser.error("--season must be from 1 to --context")
    torch.manual_seed(0)

    table = pd.read_csv(args.file) if args.file else synthetic()
    windows = Windows(
        table, args.context, args.horizon, target=args.target, calendar=list(CALENDAR), index=True
    )
    train, test = windows.split(last=0.2)
    train, test = train.scaled("standard"), test.scaled("standard", fit=train)
    if len(test) < args.horizon:
        parser.error("the last fifth of the file is shorter than two horizons: lower --horizon")
    model = Model(args.context, args.horizon, len(windows.columns))
    fit(model, train, args.epochs)
    rows = forecast(model, test, args.target, args.horizon, args.season)

    ours, naive = ((rows[name] - rows["actual"]).abs().mean() for name in rows.columns[-2:])
    verdict = f"mean absolute error {ours:.5g}, seasonal naive {naive:.5g}"
    args.out.mkdir(parents=True, exist_ok=True)
    rows.to_csv(args.out / "forecasts.csv", index=False, float_format="%.6g")
    count = len(rows) // args.horizon
    title = (
        f"{args.file.name if args.file else 'Synthetic series'}: the first "
        f"{min(count, PLOTTED_WINDOWS)} of {count} forecasts\nOver all {count}: {verdict}"
    )
    plot(rows[: PLOTTED_WINDOWS * args.horizon], title, args.target, args.out / "forecasts.png")
    print(rows.head().to_string(index=False))
    print(f"{count} forecasts: {verdict}")


if __name__ == "__main__":
    main()
