"""Times as people save them, the calendar, and the advice in messages about them."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from shmloader import DataWarning
from shmloader.timeseries import Windows
from tests.timeseries.test_frames import futures, timed

pytestmark = pytest.mark.filterwarnings("error::shmloader.DataWarning", "error::FutureWarning")
NAMES = ["minute", "hour", "weekday", "day", "dayofyear", "month", "quarter", "year"]
HOLIDAYS = ["2024-01-15", "2024-02-19"]


def through_csv(frame, **options):
    return pd.read_csv(io.StringIO(frame.to_csv(index=False)), **options)


def table(times):
    return pd.DataFrame({"when": times, "y": range(len(times))})


def times_of(windows):
    return windows.locate(range(len(windows)))["time"].tolist()


def calendar_of(windows):
    return np.array([extras["future_calendar"][0] for *_, extras in windows])


SAVED = {
    "in memory": lambda frame: frame,
    "csv": through_csv,
    "newest first, Arrow text": lambda frame: through_csv(frame[::-1], dtype_backend="pyarrow"),
    "Arrow times": lambda frame: frame.convert_dtypes(dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize(
    ("start", "step", "zone", "freq"),
    [
        ("2023-10-28 12:00", "h", "Europe/Paris", None),
        ("2023-10-28 12:00", "30min", "Asia/Kolkata", "30min"),
        ("2023-10-29", "D", "America/Chicago", None),
        ("2023-10-29", "D", "America/Chicago", "D"),
        ("2023-10-29", "B", "America/Chicago", "B"),
        ("2023-01-02 09:00", "W-MON", "Europe/Paris", None),
        ("2023-01-02", "W-MON", "Europe/Paris", "W"),
        ("2021-01-01", "MS", "Europe/Paris", None),
        ("2021-01-01", "MS", None, "M"),
        ("2021-01-31 18:00", "ME", "Europe/Paris", "MS"),
        ("2001-01-01", "QS", None, "Q"),
        ("2001-12-31", "YE", None, None),
    ],
)
def test_times_and_calendar_are_right_in_masked_gaps_too(start, step, zone, freq, saved):
    times = pd.date_range(start, periods=30, freq=step, tz=zone)
    frame = SAVED[saved](table(times).drop(index=[4, 5, 21]))
    windows = Windows(frame, 1, 1, freq=freq, gaps="mask", calendar=[*NAMES, "week"])
    assert futures(windows) == [0 if y in (4, 5, 21) else y for y in range(1, 30)]
    expected = [*(getattr(times, name) for name in NAMES), times.isocalendar().week]
    assert calendar_of(windows).tolist() == np.array(expected, int).T[1:].tolist()
    assert windows[0][2]["past_calendar"].tolist() == np.array(expected, int).T[:1].tolist()
    # Text names no zone, so it does not tell on which side of a clock change an absent step is.
    unknown = [3, 4, 20] if frame["when"].dtype.kind != "M" and step in ("B", "ME") else []
    assert list(pd.Index(times_of(windows)).delete(unknown)) == list(times[1:].delete(unknown))
    assert futures(windows.split(str(times[9].tz_localize(None)))[1])[0] == 9


def test_rows_that_keep_to_utc_may_be_written_in_local_time():
    for step, freq in ("D", "D"), ("D", None), ("MS", None):
        times = pd.date_range("2023-03-01", periods=40, freq=step, tz="UTC").tz_convert("CET")
        frame = through_csv(table(times).drop(index=3))
        assert times_of(Windows(frame, 1, 1, freq=freq, gaps="mask")) == list(times[1:])


def test_each_series_keeps_its_own_clock():
    zones = {"la": "America/Los_Angeles", "tokyo": "Asia/Tokyo"}
    frames = {
        k: table(pd.date_range("2023-06-01", periods=9, freq="h", tz=z)) for k, z in zones.items()
    }
    windows = Windows(frames, 1, 1, calendar="hour")
    assert calendar_of(windows)[:, 0].tolist() == [*range(1, 9)] * 2
    assert futures(windows.split("2023-06-01 07:00")[1]) == [7, 8, 7, 8]


def test_a_split_in_the_repeated_hour_falls_at_its_first_occurrence():
    frame = table(pd.date_range("2023-10-29", periods=12, freq="30min", tz="Europe/Paris"))
    for saved in frame, through_csv(frame):
        assert futures(Windows(saved, 1, 1).split("2023-10-29 02:30")[0]) == [1, 2, 3, 4]


def test_a_cut_inside_a_masked_gap_falls_at_its_end():
    windows = timed(pd.date_range("2024", periods=9).delete([4, 5]), gaps="mask")
    assert times_of(windows.split("2024-01-05")[1])[0] == pd.Timestamp("2024-01-07")


def test_a_clock_change_inside_a_masked_gap_asks_for_the_zone():
    times = pd.date_range("2023-10-29", periods=12, freq="h", tz="Europe/Paris")
    frame = through_csv(table(times).drop(index=[2, 3, 4]))
    with pytest.warns(DataWarning, match=r"column 'when'.*tz_convert\(zone\)"):
        Windows(frame, 1, 1, gaps="mask", calendar="hour")
    frame["when"] = pd.to_datetime(frame["when"], utc=True).dt.tz_convert("Europe/Paris")
    windows = Windows(frame, 1, 1, gaps="mask", calendar="hour")
    assert calendar_of(windows)[:, 0].tolist() == list(times.hour[1:])


def test_months_as_text_take_a_periods_freq():
    months = pd.period_range("2021-01", periods=30, freq="M").astype(str)
    assert futures(timed(months, freq="M")) == list(range(1, 30))


@pytest.mark.parametrize(
    ("step", "parts"),
    [
        ("YS", {"Year": "%Y"}),
        ("MS", {"Month": "%m", "Year": "%Y"}),
        ("MS", {"year": "%Y", "month": "%b"}),
        ("MS", {"year": "%Y", "month": "%B"}),
        ("W-MON", {"year": "%G", "week": "%V"}),
        ("D", {"year": "%Y", "dayofyear": "%j"}),
        ("7h", {"year": "%Y", "month": "%m", "day": "%d", "hour": "%H"}),
        ("90min", {"date": "%Y-%m-%d", "Hour": "%H", "Minute": "%M"}),
        ("12h", {"Date": "%d/%m/%Y", "Time": "%H:%M:%S"}),
    ],
)
def test_a_time_is_put_together_from_its_parts(step, parts):
    times = pd.date_range("2020-12-21", periods=30, freq=step)
    frame = pd.DataFrame({"y": range(30), **{k: times.strftime(v) for k, v in parts.items()}})
    windows = Windows(through_csv(frame.sample(frac=1, random_state=0)), 1, 1, time=list(parts))
    assert (futures(windows), windows.columns) == (list(range(1, 30)), ["y"])
    assert times_of(windows) == list(times.year[1:] if len(parts) == 1 else times[1:])


def test_quarters_are_parts_too():
    frame = pd.DataFrame({"year": [2021, 2020, 2020], "quarter": [1, 4, 3], "y": [3, 2, 1]})
    windows = Windows(frame, 1, 1, time=["year", "quarter"])
    assert times_of(windows) == [pd.Timestamp("2020-10-01"), pd.Timestamp("2021-01-01")]


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"year": 2021, "month": [2, 13]}, "2021 in column 'year', 13 in column 'month'"),
        ({"year": 2021, "month": ["Jan", "Févr"]}, "Févr in column 'month'"),
        ({"year": 2021, "month": 2, "day": [28, 29]}, "29 in column 'day'"),
        ({"year": 2021, "month": 2, "day": [1, 102]}, "102 in column 'day'"),
        ({"year": 2021, "week": [52, 53]}, "53 in column 'week'"),
        ({"year": 2021, "dayofyear": [365, 366]}, "366 in column 'dayofyear'"),
        ({"year": [2021, 2021.5], "month": 1}, "2021.5 in column 'year'"),
        ({"year": [2021, None], "month": 1}, "without a time in column 'year'"),
        ({"Jahr": 2021, "Monat": [1, 2]}, r"\['Jahr', 'Monat'\].* rename them to year"),
        ({"day": [1, 2], "hour": 3}, "cannot make a time"),
    ],
)
def test_parts_that_make_no_time_are_named(parts, message):
    with pytest.raises(ValueError, match=message):
        Windows(pd.DataFrame({"y": [1, 2], **parts}), 1, 1, time=list(parts))


@pytest.mark.parametrize(
    ("columns", "values", "advice"),
    [
        ({"week": range(24)}, "y", "week"),
        ({"Woche": range(24)}, "y", "Woche"),
        ({"Year": range(2000, 2024)}, None, "Year"),
        ({"Year": [2020] * 12 + [2021] * 12, "Month": [*range(1, 13)] * 2}, "y", ["Year", "Month"]),
    ],
)
def test_a_column_that_could_be_the_time_is_asked_about(columns, values, advice):
    frame = pd.DataFrame({"y": np.arange(24) ** 2, **columns}).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=re.escape(f"pass time={advice!r};")):
        Windows(frame, 1, 1, values=values)
    assert futures(Windows(frame, 1, 1, values=values, time=advice)) == [y**2 for y in range(1, 24)]


def test_columns_that_change_nothing_raise_no_doubt():
    other = np.random.default_rng(0).integers(0, 999, 20)
    frame = pd.DataFrame(
        {"week": range(20), "year": 2020, "note": "ok", "x": other, "y": range(20)}
    )
    assert futures(Windows(frame, 1, 1, values="y")) == list(range(1, 20))
    with pytest.raises(ValueError, match="'week' could be it"):
        Windows(frame.drop(index=7), 1, 1, values="y")


@pytest.mark.parametrize("gaps", ["error", "mask", "split"])
@pytest.mark.parametrize(("step", "form"), [("D", "%Y%m%d"), ("MS", "%Y%m"), ("h", "%Y%m%d%H")])
def test_dates_written_as_numbers_are_not_counted(step, form, gaps):
    numbers = pd.date_range("2020", periods=40, freq=step).strftime(form).astype(int)
    with pytest.raises(ValueError, match="in column 't', which look like dates") as caught:
        timed(numbers, gaps=gaps)
    advice = re.search(r'time_format="(.*)"', str(caught.value))[1]
    assert futures(timed(numbers, gaps=gaps, time_format=advice)) == list(range(1, 40))
    assert futures(timed(numbers, gaps="ignore")) == list(range(1, 40))
    assert futures(timed(numbers[:9].delete(3), gaps="mask")) == [1, 2, 0, 3, 4, 5, 6, 7]


@pytest.mark.parametrize("freq", [None, "B"])
def test_the_advice_at_a_holiday_works(freq):
    trading = pd.offsets.CustomBusinessDay(holidays=HOLIDAYS)
    days = pd.date_range("2024-01-02", periods=60, freq=trading)
    with pytest.raises(ValueError, match=r'gaps="ignore", or freq=.*CustomBusinessDay') as caught:
        timed(days, freq=freq)
    assert '"B"' not in str(caught.value)
    for advice in {"gaps": "ignore", "freq": freq}, {"freq": trading}:
        assert futures(timed(days, **advice)) == list(range(1, 60))


def test_business_days_are_advised_only_where_they_work():
    days = pd.date_range("2024-01-01", periods=20, freq="B")
    with pytest.raises(ValueError, match='freq="B" reads them'):
        timed(days)
    assert len(timed(days, freq="B")) == 19
    with pytest.raises(ValueError, match=r'or "ignore"\.$'):
        timed(pd.date_range("2024-01-01", periods=20).delete(9))


@pytest.mark.parametrize("start", ["2023-10-29", "2023-03-26"])
def test_the_advice_at_a_clock_change_without_a_zone_works(start):
    times = pd.date_range(start, periods=24, freq="15min", tz="Europe/Paris")
    column = pd.Series(times.tz_localize(None).astype(str))
    with pytest.raises(ValueError, match="tz_localize") as caught:
        timed(column)
    advice = re.search(r"pandas\.to_datetime.*\)", str(caught.value))[0]
    zoned = eval(advice, {"pandas": pd, "column": column, "zone": "Europe/Paris"})
    assert futures(timed(zoned)) == list(range(1, 24))


def test_the_advice_for_an_unused_part_of_the_time_works():
    frame = pd.DataFrame({"date": "2024-01-01", "hour": [2, 0, 1], "y": [2, 0, 1]})
    with pytest.raises(ValueError, match=re.escape("pass time=['date', 'hour']")):
        Windows(frame, 1, 1)
    assert futures(Windows(frame, 1, 1, time=["date", "hour"])) == [1, 2]


def test_the_advice_for_a_split_at_a_fraction_works():
    dated, numbered = timed(pd.date_range("2024", periods=10)), timed(range(10))
    for windows in dated, numbered, Windows(range(10), 1, 1):
        with pytest.raises((TypeError, ValueError), match=r"pass last=0\.3\."):
            windows.split(0.7)
        assert futures(windows.split(last=0.3)[1]) == [7, 8, 9]


def test_a_calendar_needs_dates_and_known_names():
    with pytest.raises(ValueError, match="needs a table with dates"):
        timed(range(9), calendar="hour")
    with pytest.raises(ValueError, match=r"must be one of .*'weekday'.* not 'dow'"):
        timed(pd.date_range("2024", periods=9), calendar=["dow"])
