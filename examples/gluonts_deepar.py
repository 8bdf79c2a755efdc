"""Trains DeepAR with GluonTS's own loader and with `parallelize`, and compares the forecasts.

    python examples/gluonts_deepar.py [FOLDER] [--seeds 5]

FOLDER holds CSV files with the columns timestamp and value, such as those of the Numenta Anomaly
Benchmark. Without it, the series are synthetic.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import logging
import statistics
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gluonts.dataset.pandas import PandasDataset
from gluonts.dataset.split import split
from gluonts.ev.metrics import MASE
from gluonts.model import evaluate_model
from gluonts.torch import DeepAREstimator
from lightning.pytorch import seed_everything

from shmloader.timeseries.gluonts import parallelize

HORIZON, TEST_DAYS = 24, 7


def hourly_series(folder: Path | None) -> dict[str, pd.Series]:
    if folder is None:
        hours = pd.date_range("2024", periods=1300, freq="h")
        rate = 20 + 15 * np.sin(np.arange(len(hours)) * 2 * np.pi / 24)
        rng = np.random.default_rng(0)
        return {str(n): pd.Series(rng.poisson(n * rate), hours, "float32") for n in range(1, 9)}
    series = {}
    for path in sorted(folder.glob("*.csv")):
        values = pd.read_csv(path, index_col="timestamp", parse_dates=True)["value"]
        # The first and last hours are incomplete.
        series[path.stem] = values.resample("h").sum(min_count=1)[1:-1].astype("float32")
    if not series:
        raise SystemExit(f"{folder} holds no CSV file")
    return series


def forecast_error(data: Any, seed: int, epochs: int, num_workers: int) -> float:
    seed_everything(seed, verbose=False)
    training, template = split(data, offset=-HORIZON * TEST_DAYS)
    with tempfile.TemporaryDirectory() as scratch:
        quiet = {"enable_progress_bar": False, "enable_model_summary": False, "logger": False}
        estimator = DeepAREstimator(
            freq="h",
            prediction_length=HORIZON,
            trainer_kwargs={"max_epochs": epochs, "default_root_dir": scratch, **quiet},
        )
        if num_workers:
            estimator = parallelize(estimator, num_workers)
        predictor = estimator.train(training, cache_data=True)
    test = template.generate_instances(HORIZON, windows=TEST_DAYS)
    with contextlib.redirect_stderr(io.StringIO()):  # a progress bar
        return float(evaluate_model(predictor, test_data=test, metrics=[MASE()]).iloc[0, 0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args()
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")

    data = PandasDataset(hourly_series(args.folder), freq="h")
    errors = {}
    for name, workers in ("stock", 0), ("parallelize", args.workers):
        started = time.perf_counter()
        errors[name] = [forecast_error(data, s, args.epochs, workers) for s in range(args.seeds)]
        seconds = (time.perf_counter() - started) / args.seeds
        by_seed = " ".join(f"{error:.3f}" for error in errors[name])
        print(f"{name:12} MASE by seed: {by_seed}   ({seconds:.0f} s each)", flush=True)
    median = statistics.median(errors["parallelize"])
    low, high = min(errors["stock"]), max(errors["stock"])
    verdict = "within" if low <= median <= high else "outside"
    print(f"The median with parallelize, {median:.3f}, is {verdict} {low:.3f} to {high:.3f}.")


if __name__ == "__main__":
    main()
