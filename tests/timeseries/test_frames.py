"""Windows over pandas frames."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from shmloader import DataWarning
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
        (lambda f: f, {"target": "Sales"}, r"'Sales' is not among the channels \['sales'\]"),
        (lambda f: f.assign(p=f.shop.mask(f.sales == 14)), {"static": "p"}, "column 'p' at"),
        (lambda f: f.assign(p=["a"] * 6 + ["a "] * 4), {"static": "p"}, "'p' differ only in"),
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


@pytest.mark.parametrize(
    ("text", "advice", "followed"),
    [
        ("when;load\n2024-01-01;1\n2024-01-02;2000\n", "sep=';'", {"sep": ";"}),
        ("when\tload\n2024-01-01\t1\n2024-01-02\t2000\n", r"sep='\\t'", {"sep": "\t"}),
        ("Report,\nwhen,load\n2024-01-01,1\n2024-01-02,2000\n", "header=1", {"header": 1}),
        ('when,load\n2024-01-01,1\n2024-01-02,"2,000"\n', "thousands=", {"thousands": ","}),
    ],
)
@pytest.mark.parametrize("values", [None, "load"])
def test_the_advice_for_a_misread_file_works(text, advice, followed, values):
    with pytest.raises((TypeError, ValueError), match=advice):
        Windows(pd.read_csv(io.StringIO(text)), 1, 1, values=values)
    assert futures(Windows(pd.read_csv(io.StringIO(text), **followed), 1, 1)) == [2000]


def test_ids_that_differ_in_an_inner_space_are_pointed_out():
    frame = long_frame().replace({"north": "New York", "south": "New\xa0York"})
    with pytest.warns(DataWarning, match="in column 'shop' differ only in the spaces inside"):
        Windows(frame, 2, 1, id="shop")


@pytest.mark.skipif(not SERIES.is_dir(), reason="needs the Numenta series")
def test_real_series():
    frames = {path.stem: pd.read_csv(path) for path in sorted(SERIES.glob("Twitter*.csv"))}
    windows = Windows(frames, 288, 12)
    assert len(windows) == sum(len(frame) - 299 for frame in frames.values())
    assert windows[-1][1].tolist() == frames["Twitter_volume_UPS"]["value"][-12:].tolist()
    with pytest.raises(ValueError, match="series 'taxi' goes from"):
        Windows({**frames, "taxi": pd.read_csv(SERIES / "nyc_taxi.csv")}, 288, 12)


def test_the_future_holds_the_target_alone():
    frame = long_frame().assign(visits=lambda f: f.sales * 10, rain=0.5)
    frame.loc[2, "visits"] = np.nan
    for target, future, observed in [
        ("sales", [3], [True]),
        (["sales"], [[3]], [[True]]),
        (["visits", "sales"], [[0, 3]], [[False, True]]),
    ]:
        windows = Windows(frame, 2, 1, id="shop", target=target, missing="mask")
        assert windows.columns == ["sales", "visits", "rain"]
        assert listed(windows)[0] == ([[1, 10, 0.5], [2, 20, 0.5]], future)
        assert windows[0][2]["future_observed"].tolist() == observed


def test_windows_are_located_in_their_series():
    frame = long_frame().assign(chain=7)
    wide = frame.pivot(index="day", columns="shop", values="sales")
    for windows in (
        Windows(frame, 2, 1, id="shop", values="sales"),
        Windows(wide, 2, 1, per_column=True),
    ):
        test = windows.split("2024-01-05")[1]
        found = test.locate([3, 0, -2])
        joined = found.merge(frame, left_on=["series", "time"], right_on=["shop", "day"])
        assert joined["sales"].tolist() == [futures(test)[k] for k in (3, 0, -2)] == [16, 5, 15]
    assert Windows(frame, 2, 1, id=["chain", "shop"]).locate(0)["series"].tolist() == [(7, "north")]


def test_text_and_categories_become_codes():
    frame = long_frame()
    kind = pd.Categorical(np.where(frame.sales < 10, "small", "large"), ["small", "mid", "large"])
    frame = frame.assign(kind=kind, floors=2)
    by_shop = frame.groupby("shop", as_index=False)[["kind", "floors"]].first()
    for static in ["shop", "kind", "floors"], by_shop.set_index("shop", drop=False):
        windows = Windows(frame, 2, 1, id="shop", values="sales", static=static)
        assert windows.vocabulary == {"shop": ["north", "south"], "kind": ["small", "mid", "large"]}
        assert [windows[k][2]["static"].tolist() for k in (0, -1)] == [[0, 0, 2], [1, 2, 2]]
        assert windows[0][2]["static"].dtype == np.int64
    with pytest.warns(DataWarning, match="'size' holds numbers, but also '1,5'"):
        Windows(long_frame().assign(size=["2"] * 6 + ["1,5"] * 4), 2, 1, id="shop", static="size")


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_polars_and_arrow_tables_read_like_pandas(zone):
    frame = long_frame()[::-1].assign(day=lambda f: f.day.dt.tz_localize(zone))
    options = {"id": "shop", "static": "shop", "calendar": "day"}
    expected = Windows(frame, 2, 1, **options)
    arrow, polars = pa.Table.from_pandas(frame, preserve_index=False), pl.from_pandas(frame)
    coded = polars.with_columns(pl.col("shop").cast(pl.Categorical), pl.col("day").dt.date())
    for other in arrow, polars, polars.lazy(), coded, coded.to_arrow():
        windows = Windows(other, 2, 1, **options)
        np.testing.assert_equal(list(windows), list(expected))
        assert windows.vocabulary == expected.vocabulary
    assert Windows(polars, 2, 1, **options).locate([0, 5]).equals(expected.locate([0, 5]))
    apart = [rows.drop("shop") for rows in polars.partition_by("shop")[::-1]]
    assert listed(Windows(apart, 2, 1)) == listed(expected)
    floors = pl.DataFrame({"shop": ["south", "north"], "floors": [3, 1]})
    assert Windows(polars, 2, 1, id="shop", static=floors)[0][2]["static"].tolist() == [1]
