"""examples/forecast_csv.py, from a file to a table of forecasts."""

import runpy
import sys

import pandas as pd
import pytest

from tests.docs.test_examples import run_example
from tests.support import ROOT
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
    future = pd.read_csv(tmp_path / "future.csv", parse_dates=["time"])
    following = pd.date_range(rows.index[-1], periods=49, freq="30min")[1:]
    assert future["time"].tolist() == list(following)


@pytest.fixture
def forecast(tmp_path, monkeypatch):
    def run(frame, *arguments, **how):
        frame.to_csv(tmp_path / "data.csv", index=False, **how)
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", ["forecast_csv.py", "data.csv", "--epochs=1", *arguments])
        runpy.run_path(str(ROOT / "examples/forecast_csv.py"), run_name="__main__")
        return pd.read_csv(tmp_path / "future.csv")

    return run


def test_trading_days_go_on_from_friday_to_monday(forecast):
    days = pd.bdate_range(end="2024-06-28", periods=201).delete(50)
    future = forecast(pd.DataFrame({"Date": days, "Close": 100.0, "Volume": 7}), "--target=Close")
    assert future["time"].tolist() == list(pd.bdate_range("2024-07-01", periods=10).astype(str))
    assert future["forecast"].tolist() == pytest.approx([100] * 10, abs=0.1)


def test_a_table_without_dates_is_read_once_the_advice_is_followed(forecast, capsys):
    frame = pd.DataFrame({"a": 1, "b": [0, 1] * 60})
    with pytest.raises(SystemExit, match="2"):
        forecast(frame, "--target=b", sep=";")
    assert "pass sep=';' to read_csv" in capsys.readouterr().err
    future = forecast(frame, "--target=b", "--set", "sep=;", sep=";")
    assert future["time"].tolist() == list(range(120, 132))


def test_a_series_for_each_column_of_which_one_is_too_short_to_test(forecast):
    frame = pd.DataFrame({"a": [1] * 100, "b": [2] * 30 + ["-"] * 70})
    settings = "--set=per_column=True", "--set=na_values=[-]", "--horizon=10"
    future = forecast(frame, *settings)
    assert future["time"].tolist() == [*range(100, 110), *range(30, 40)]


def test_future_covariates_beside_a_channel_that_goes_on(forecast):
    frame = pd.DataFrame({"value": [1] * 60 + [None] * 3, "price": 2, "other": 3})
    future = forecast(frame, "--set=covariates=price", "--horizon=3")
    assert future["time"].tolist() == [60, 61, 62]
