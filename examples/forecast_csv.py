"""Forecasts a CSV file beyond its end, after testing the model on the file's last fifth.

    python examples/forecast_csv.py [FILE] [--target COLUMN] [--set NAME=VALUE]... [--out FOLDER]

FILE has columns of numbers, with or without a column of times, such as nyc_taxi.csv of the
Numenta Anomaly Benchmark. Without it, the series is synthetic. Each row counts as one step, which
suits trading days; --set gaps=error checks for absent rows. It writes future.csv, the tested
forecasts as forecasts.csv, and a plot of both as forecasts.png.
"""

from __future__ import annotations

import argparse
import ast
import inspect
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
PLOTTED_WINDOWS = 8
DAY = pd.Timedelta(days=1)


def synthetic() -> pd.DataFrame:
    times = pd.date_range("2024", periods=6000, freq="30min")
    daily = np.sin((times.hour + times.minute / 60) * np.pi / 24) ** 2
    rate = 20 + 60 * daily * np.where(times.weekday < 5, 1, 0.5)
    return pd.DataFrame({"timestamp": times, "value": np.random.default_rng(0).poisson(rate)})


def season_and_horizon(times: pd.Series) -> tuple[int, int]:
    """In steps, to suit the distance between rows."""
    if times.dtype.kind != "M":
        return 1, 12
    step = times.diff().median()
    if step < DAY:
        day = round(DAY / step)
        return (7 * day, day) if day <= 48 else (day, 48)
    if step == DAY:
        week = times.dt.weekday.nunique()
        return week, 2 * week
    year = max(1, round(365 * DAY / step))
    return year, min(max(year, 4), 12)


class Model(torch.nn.Module):
    """The season before, plus a linear map of the past and a level for each hour of the week."""

    def __init__(self, windows: Windows, args: argparse.Namespace) -> None:
        super().__init__()
        self.channel = windows.columns.index(args.target)
        self.season_before = torch.arange(args.horizon) % args.season - args.season
        self.linear = torch.nn.Linear(args.context * len(windows.columns), args.horizon, bias=False)
        torch.nn.init.zeros_(self.linear.weight)
        self.levels = torch.nn.Parameter(torch.zeros(*CALENDAR.values()))

    def naive(self, past: torch.Tensor) -> torch.Tensor:
        return torch.atleast_3d(past)[:, self.season_before, self.channel]

    def forward(self, past: torch.Tensor, extras: dict[str, torch.Tensor]) -> torch.Tensor:
        calendar = extras.get("future_calendar", torch.zeros(len(CALENDAR)))
        hour, weekday = calendar.long().unbind(-1)
        centred = (past - past.mean(1, keepdim=True)).flatten(1)
        return self.naive(past) + self.linear(centred) + self.levels[hour, weekday]


def fit(model: Model, train: Windows, epochs: int) -> None:
    optimizer = torch.optim.Adam(model.parameters())
    with shmloader.DataLoader(train, batch_size=128, shuffle=True) as loader:
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 2e-3, epochs * len(loader))
        for _ in range(epochs):
            for past, future, extras in loader:
                optimizer.zero_grad()
                errors = (model(past, extras) - future).abs() * extras.get("future_observed", 1)
                errors.mean().backward()
                optimizer.step()
                schedule.step()


@torch.no_grad()
def forecast(model: Model, windows: Windows, which: range) -> pd.DataFrame:
    """A row for each step of each of these windows, in the units of the file."""
    loader = shmloader.DataLoader(torch.utils.data.Subset(windows, which), batch_size=len(which))
    past, future, extras = next(iter(loader))
    if "future_observed" in extras:
        future = future.where(extras["future_observed"], torch.nan)
    scaled = {
        "actual": future,
        "forecast": model(past, extras),
        "seasonal naive": model.naive(past),
    }
    rows = windows.locate(extras["index"], every_step=True)
    rows.insert(1, "from", rows["time"].array[:: future.shape[1]].repeat(future.shape[1]))
    for name, values in scaled.items():
        rows[name] = windows.unscale(values, extras["index"]).flatten().numpy()
    return rows


def plot(tested: pd.DataFrame, ahead: pd.DataFrame, title: str, target: str, path: Path) -> None:
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes = figure.subplots()
    styles: dict[str, dict[str, Any]] = {
        "actual": {"color": "black", "linewidth": 1.2},
        "seasonal naive": {"color": "tab:orange", "linewidth": 1, "linestyle": "--"},
        "forecast": {"color": "tab:blue", "linewidth": 1.6},
    }
    for name, style in styles.items():
        axes.plot(tested["time"], tested[name], label=name, **style)
    for start in tested["from"].unique():
        axes.axvline(start, color="0.88", linewidth=0.8, zorder=0)
    axes.axvspan(tested["time"].iloc[-1], ahead["time"].iloc[-1], color="0.94", zorder=0)
    axes.plot(ahead["time"], ahead["forecast"], ".-", color="tab:red", label="beyond the file")
    dated = ahead["time"].dtype.kind == "M"
    if dated:
        zone = ahead["time"].dt.tz
        axes.xaxis.set_major_formatter(ConciseDateFormatter(axes.xaxis.get_major_locator(), zone))
    axes.set_title(title, loc="left", parse_math=False)
    axes.set_ylabel(target, parse_math=False)
    axes.set_xlabel(f"{'' if dated else 'step; '}a new forecast begins at each grey line")
    axes.margins(x=0)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)


def setting(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    try:
        return name, ast.literal_eval(value)
    except (ValueError, SyntaxError):  # text that lost its quotes to the shell
        if value.startswith("[") and value.endswith("]"):
            return name, [item.strip() for item in value[1:-1].split(",")]
        return name, value


def read(args: argparse.Namespace) -> tuple[Windows, Windows, Windows]:
    """The scaled windows to train on, to test on and to forecast from. Completes `args`."""
    settings = {"gaps": "ignore", **dict(args.set)}
    ours = inspect.signature(Windows).parameters.keys() - {"dtype"}  # the model is float32
    options = {name: value for name, value in settings.items() if name in ours}
    for_csv = {name: value for name, value in settings.items() if name not in options}
    table = pd.read_csv(args.file, **for_csv) if args.file else synthetic()
    # Which blanks are flaws depends on the target, which is not known yet.
    steps = Windows(table, 1, 1, **{"missing": "mask", **options})
    columns = {str(heading): heading for heading in steps.columns}
    wanted = args.target or (next(iter(columns)) if len(columns) == 1 else "value")
    if wanted not in columns:
        raise ValueError(f"choose the column to forecast with --target: one of {list(columns)}")
    args.target = columns[wanted]

    found = steps.locate(range(len(steps)))
    rows = found["series"].value_counts().min() + 1
    season, horizon = season_and_horizon(found["time"])
    args.horizon = args.horizon or max(1, min(horizon, rows // 10))
    args.context = args.context or min(max(2 * (args.season or season), 4 * horizon), rows // 2)
    args.season = args.season or min(season, args.context)
    if not 0 < args.season <= args.context:
        raise ValueError("--season must be from 1 to --context")
    if found["time"].dtype.kind == "M":
        options["calendar"] = list(CALENDAR)
    options["target"] = None if options.get("per_column") else args.target
    windows = Windows(table, args.context, args.horizon, index=True, **options)
    train, test = windows.split(last=0.2)
    test = test.scaled("standard", fit=train)
    return train.scaled("standard"), test, test.latest()


def main() -> None:
    formatter = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=formatter)
    parser.add_argument("file", nargs="?", type=Path)
    parser.add_argument("--target", help="the column to forecast; by default the only one")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        type=setting,
        metavar="NAME=VALUE",
        help="an argument of Windows or of pandas.read_csv, such as time=Date, freq=B or 'sep=;'",
    )
    for name in "context", "horizon", "season":
        parser.add_argument(f"--{name}", type=int, help="in steps; by default to suit the times")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--out", type=Path, default=Path())
    args = parser.parse_args()
    try:
        train, test, latest = read(args)
    except (OSError, TypeError, ValueError) as error:
        parser.exit(2, f"{error}\nPass any argument of Windows or read_csv as --set NAME=VALUE.\n")

    torch.manual_seed(0)
    model = Model(train, args)
    fit(model, train, args.epochs)
    # Back to back, and ending where the file does.
    tested = forecast(model, test, range(len(test))[:: -args.horizon][::-1])
    ahead = forecast(model, latest, range(len(latest)))[["series", "time", "forecast"]]

    ours, naive = ((tested[name] - tested["actual"]).abs().mean() for name in tested.columns[-2:])
    count = len(tested) // args.horizon
    verdict = (
        f"{count} tested forecasts: mean absolute error {ours:.5g}, seasonal naive {naive:.5g}"
    )
    last = tested["series"].iloc[-1]
    title = args.file.name if args.file else "Synthetic series"
    title += f", series {last}" if len(latest) > 1 else ""
    args.out.mkdir(parents=True, exist_ok=True)
    plot(
        tested[tested["series"] == last].tail(PLOTTED_WINDOWS * args.horizon),
        ahead[ahead["series"] == last],
        f"{title}: the last tested forecasts, and the next {args.horizon} steps\n{verdict}",
        str(args.target),
        args.out / "forecasts.png",
    )
    if len(latest) == 1:
        tested, ahead = tested.drop(columns="series"), ahead.drop(columns="series")
    for name, rows in ("forecasts.csv", tested), ("future.csv", ahead):
        rows.to_csv(args.out / name, index=False, float_format="%.7g")
    print(f"{verdict}\nBeyond the end of the file:\n{ahead.to_string(index=False, max_rows=14)}")


if __name__ == "__main__":
    main()
