"""examples/forecast_csv.py, from a file to a table of forecasts."""

import pandas as pd

from tests.docs.test_examples import run_example
from tests.timeseries.test_frames import SERIES


def test_the_forecasts_join_back_and_beat_the_seasonal_naive_one(tmp_path):
    files = [path for path in [SERIES / "nyc_taxi.csv"] if path.exists()]
    run_example("forecast_csv.py", *files, "--epochs=5", cwd=tmp_path)
    rows = pd.read_csv(tmp_path / "forecasts.csv", index_col="time")
    errors = rows[["forecast", "seasonal naive"]].sub(rows["actual"], axis=0).abs().mean()
    assert errors["forecast"] < errors["seasonal naive"]
    assert (tmp_path / "forecasts.png").read_bytes().startswith(b"\x89PNG")
    for path in files:
        values = pd.read_csv(path, index_col="timestamp")["value"]
        assert (rows["actual"] - values[rows.index]).abs().max() < 0.1
        assert (rows["seasonal naive"] - values.shift(336)[rows.index]).abs().max() < 0.1
