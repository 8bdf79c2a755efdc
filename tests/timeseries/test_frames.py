"""Windows over pandas frames."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from shmloader.timeseries import Windows
from tests.timeseries.test_windows import listed

SERIES = Path(__file__).parents[3] / "shared/data/series"


def long_frame():
    days = pd.date_range("2024-01-01", periods=6)
    return pd.DataFrame(
        {
            "shop": ["north"] * 6 + ["south"] * 4,
            "day": [*days, *days[2:]],
            "sales": [1, 2, 3, 4, 5, 6, 13, 14, 15, 16],
        }
    )


def futures(windows):
    return [sample[1].item() for sample in windows]


def timed(times, **options):
    return Windows(pd.DataFrame({"t": times, "y": range(len(times))}), 1, 1, time="t", **options)


def test_rows_are_sorted_and_the_frame_is_left_alone():
    frame = long_frame().sample(frac=1, random_state=0)
    before = frame.copy()
    assert futures(Windows(frame, 2, 1, id="shop")) == [3, 4, 5, 6, 15, 16]
    pd.testing.assert_frame_equal(frame, before)


def test_long_wide_indexed_and_separate_frames_agree():
    frame = long_frame()
    expected = listed(Windows(frame, 2, 1, id="shop"))
    wide = frame.pivot(index="day", columns="shop", values="sales")
    apart = {shop: rows.set_index("day")["sales"][::-1] for shop, rows in frame.groupby("shop")}
    assert listed(Windows(wide, 2, 1, per_column=True)) == expected
    assert listed(Windows(frame.set_index(["shop", "day"]), 2, 1, id="shop")) == expected
    assert listed(Windows(frame.assign(chain=1), 2, 1, id=["chain", "shop"])) == expected
    assert listed(Windows(apart, 2, 1)) == expected
    assert listed(Windows(wide.dropna(), 2, 1))[0] == ([[3, 13], [4, 14]], [[5, 15]])


def test_columns_serve_as_covariates_and_static_features():
    frame = long_frame()[::-1].assign(price=lambda f: f.sales * 10, size=lambda f: f.sales // 10)
    for static in ("size", frame.groupby("shop")[["size"]].first()):
        windows = Windows(frame, 2, 1, id="shop", values="sales", covariates="price", static=static)
        for past, future, extras in windows:
            assert np.array_equal(extras["past_covariates"][:, 0], past * 10)
            assert np.array_equal(extras["future_covariates"][:, 0], future * 10)
            assert extras["static"].tolist() == [future[0] // 10]


def test_the_columns_of_a_wide_frame_share_covariates_and_gaps():
    frame = pd.DataFrame(
        {"t": [0, 1, 2, 5, 6], "a": [1, 2, 3, 4, 5], "b": [None, 7, 8, 9, None]}
    ).assign(c=lambda f: f.t + 100)
    options = {"time": "t", "covariates": "c", "per_column": True}
    windows = Windows(frame, 1, 1, gaps="split", **options)
    assert futures(windows) == [2, 3, 5, 8]
    assert [extras["future_covariates"].item() for *_, extras in windows] == [101, 102, 106, 102]
    assert futures(Windows(frame, 1, 1, gaps="mask", **options)) == [2, 3, 0, 0, 4, 5, 8, 0, 0, 9]


def test_gaps_are_masked_split_or_ignored():
    frame = long_frame().drop(index=3)
    masked = Windows(frame, 1, 1, id="shop", gaps="mask")
    assert futures(masked) == [2, 3, 0, 5, 6, 14, 15, 16]
    assert [i for i, sample in enumerate(masked) if not sample[2]["future_observed"]] == [2]
    assert futures(masked.split("2024-01-05")[0]) == [2, 3, 0, 14]
    assert futures(Windows(frame, 1, 1, id="shop", gaps="split")) == [2, 3, 6, 14, 15, 16]
    assert listed(Windows(frame, 1, 1, id="shop", gaps="ignore"))[2] == ([3], [5])


@pytest.mark.parametrize(("keep", "value"), [("first", 4), ("last", 44)])
def test_one_of_two_rows_at_a_time_is_kept(keep, value):
    frame = pd.concat([long_frame(), long_frame().iloc[[3]].assign(sales=44)])
    assert futures(Windows(frame, 2, 1, id="shop", duplicates=keep)) == [3, value, 5, 6, 15, 16]


def test_a_split_cuts_all_series_at_one_time():
    train, test = Windows(long_frame(), 1, 1, id="shop").split("2024-01-05")
    assert (futures(train), futures(test)) == ([2, 3, 4, 14], [5, 6, 15, 16])
    with pytest.raises(TypeError, match="not numbers"):
        train.split(3)
    zoned = timed(pd.date_range("2024-01-01", periods=9, freq="h", tz="Asia/Tokyo"))
    assert futures(zoned.split("2024-01-01 07:00")[1]) == [7, 8]
    assert futures(zoned.split("2023-12-31 22:00Z")[1]) == [7, 8]


@pytest.mark.parametrize(
    ("times", "freq"),
    [
        *((pd.date_range("2023-01-01", periods=9, freq=f), None) for f in ("MS", "ME", "QE", "W")),
        (pd.date_range("2020-01-01", periods=9, freq="YS"), "YS"),
        (pd.date_range("2024-03-28", periods=9, freq="D", tz="Europe/Paris"), None),
        (pd.date_range("2024-03-28", periods=9, freq="D", tz="Europe/Paris"), "D"),
        (pd.date_range("2024-10-27", periods=9, freq="h", tz="Europe/Paris"), None),
        (pd.date_range("2024-10-27", periods=9, freq="h", tz="Europe/Paris").astype(str), "h"),
        (pd.date_range("2024-01-01", periods=9, freq="B"), "B"),
        (pd.date_range("2024-01-01", periods=9, freq="5min").as_unit("s"), "5min"),
        (pd.date_range("2024-01-08", periods=9).strftime("%d.%m.%Y"), None),
        (pd.date_range("2024-01-08", periods=9).strftime("%m/%d/%Y"), None),
        (pd.date_range("2024-01-01", periods=9).strftime("%Y/%m/%d"), None),
        (pd.Index(pd.date_range("2024-01-01", periods=9).date), None),
        (pd.period_range("2024-01", periods=9, freq="M"), None),
        (pd.timedelta_range(0, periods=9, freq="s"), "s"),
        (pd.Index(np.arange(9) * 0.1), None),
        (pd.Index(np.arange(9) * 10), 10),
    ],
)
def test_regular_times_pass_and_a_gap_in_them_is_seen(times, freq):
    assert futures(timed(times, freq=freq)) == list(range(1, 9))
    with pytest.raises(ValueError, match="a gap of 1 step"):
        timed(times.delete(6), freq=freq)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda f: f.drop(index=7), {}, "series 'south' goes from 2024-01-03 .* a gap of 1 step"),
        (lambda f: pd.concat([f, f[8:9]]), {}, "'south' has more than one row at 2024-01-05"),
        (lambda f: f.replace({14: np.nan}), {}, "'south' has a missing .* 'sales' at 2024-01-04"),
        (lambda f: f.replace({14: "1,4"}), {}, "'sales' is not numeric: series 'south' has '1,4'"),
        (lambda f: f.assign(note="ok"), {}, "column 'note' is not numeric"),
        (lambda f: f.assign(day=f.day.mask(f.sales == 14)), {}, "'south' has a row without a time"),
        (lambda f: f.assign(shop=f.shop.mask(f.sales == 14)), {}, "row 7 has no id"),
        (lambda f: f.assign(shop=f.shop.mask(f.sales < 4, "north ")), {}, "only in spaces"),
        (lambda f: f[:8], {}, "series 'south' has 2 steps"),
        (lambda f: f.assign(shipped=f.day), {}, "could be the time"),
        (lambda f: f.assign(p=f.sales), {"static": "p"}, "'p' changes within series 'north'"),
        (lambda f: f.assign(p=np.nan), {"covariates": "p", "missing": "mask"}, "column 'p' at"),
        (lambda f: f, {"values": "sales", "covariates": "sales"}, "leaks the future"),
        (lambda f: f, {"values": "Sales"}, "no column 'Sales'"),
        (lambda f: f, {"freq": "2D"}, "'north' goes from .* not a whole number of steps"),
        (lambda f: f, {"id": None, "values": "sales"}, "different series, pass id="),
        (lambda f: f.drop(columns="day").assign(timestamp=range(10)), {}, "looks like a time"),
        (lambda f: f.drop(columns="day"), {"gaps": "mask"}, "need the times"),
        (lambda f: f[:0], {}, "no rows"),
    ],
)
def test_a_flaw_is_named(change, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Windows(change(long_frame()), 2, 1, **{"id": "shop", **options})


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/02/2024", "01/03/2024", "01/04/2024"], "either the day or the month"),
        (["2024-01-01", "2024-01-02", "Total"], "unreadable time 'Total'"),
        (["2024-01-01 00:00", "2024-01-01 01:00+01:00"], "only one of them has a time zone"),
        (["1970-01-01", *(f"2024-01-01 00:00:0{s}" for s in range(5))], "Check the times"),
    ],
)
def test_doubtful_times_are_refused(times, message):
    with pytest.raises(ValueError, match=message):
        timed(times, gaps="mask")


def test_a_csv_needs_no_preparation():
    text = "when,load,\n2024-01-03,3,\n,,\n2024-01-01,1,\n2024-01-02,2,\n"
    for options in ({}, {"index_col": 0}, {"dtype_backend": "numpy_nullable"}):
        frame = pd.read_csv(io.StringIO(text), **options)
        assert listed(Windows(frame, 2, 1)) == [([1, 2], [3])]
        assert listed(Windows(frame, 2, 1, values="load")) == [([1, 2], [3])]
    numbered = pd.DataFrame({"time": [30, 10, 20], "load": [3, 1, 2]})
    assert listed(Windows(numbered, 2, 1, values="load")) == [([1, 2], [3])]


@pytest.mark.skipif(not SERIES.is_dir(), reason="needs the Numenta series")
def test_real_series():
    frames = {path.stem: pd.read_csv(path) for path in sorted(SERIES.glob("Twitter*.csv"))}
    windows = Windows(frames, 288, 12)
    assert len(windows) == sum(len(frame) - 299 for frame in frames.values())
    assert windows[-1][1].tolist() == frames["Twitter_volume_UPS"]["value"][-12:].tolist()
    with pytest.raises(ValueError, match="series 'taxi' goes from"):
        Windows({**frames, "taxi": pd.read_csv(SERIES / "nyc_taxi.csv")}, 288, 12)
