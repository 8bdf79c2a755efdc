"""Files as people save them are read, or the message names a cure that works."""

import io
import re

import numpy as np
import pandas as pd
import pytest

from shmloader import DataWarning
from shmloader.timeseries import Windows
from tests.timeseries.test_frames import futures, timed
from tests.timeseries.test_times import table, through_csv, times_of
from tests.timeseries.test_windows import listed

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::FutureWarning")
DAYS = pd.date_range("2015", periods=40)


def read(text, **options):
    return pd.read_csv(io.StringIO(text), **options)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("step", "form"),
    [
        ("13h", "%m/%d/%Y %I:%M:%S %p"),
        ("13h", "%d/%m/%Y %I:%M %p"),
        ("13h", "%Y/%m/%d %I:%M %p"),
        ("13h", "%d/%m/%Y %H.%M.%S"),
        ("13h", "%H:%M %d.%m.%Y"),
        ("13h", "%H:%M %d.%m.%y"),
        ("13h", "%Y-%m-%d %H-%M-%S"),
        ("13h", "%d/%m/%Y %I:%M%P"),
        ("795min", "%Y-%m-%d %H-%M"),
        ("795min", "%Y-%m-%dT%H-%M"),
        ("795min", "%Y-%m-%d-%H-%M"),
        ("795min", "%Y-%m-%d_%H-%M-%S"),
        ("795min", "%Y-%m-%d-%H.%M.%S"),
        ("795min", "%d.%m.%Y %H.%M"),
        ("795min", "%a %b %d %Y %I.%M %p"),
        ("790min", "%d %b %Y %H.%M.%S"),
        ("D", "%a,%d/%m/%Y"),
        ("D", "%m/%d/%y"),
        ("D", "%d.%m.%y"),
        ("D", "%d-%b-%y"),
        ("5D", "%d %B %Y"),
        ("5D", "%b %d, %Y"),
        ("MS", "%b %Y"),
        ("MS", "%m/%Y"),
        ("QS", "%YQ%q"),
    ],
)
def test_ordinary_dates_are_found_read_and_sorted(step, form, order):
    times = pd.date_range("2015", periods=40, freq=step)
    texts = (times.to_period() if "%q" in form else times).strftime(form)
    windows = Windows(table(texts)[::order], 1, 1)
    assert (futures(windows), times_of(windows)) == (list(range(1, 40)), list(times[1:]))


@pytest.mark.parametrize(
    ("times", "form", "message"),
    [
        (DAYS[:9], "%d/%m/%Y", "either the day or the month"),
        (DAYS, "%y/%m/%d", "two-digit year may be misread"),
        (pd.date_range("2015", periods=9, freq="MS"), "%b-%y", "unreadable time"),
        (pd.date_range("2010", periods=9, freq="MS"), "%Y%m", "unreadable time"),
        (pd.date_range("1900", periods=9, freq="h"), "%H:%M", "unreadable time"),
    ],
)
def test_a_format_settles_what_is_ambiguous_or_unreadable(times, form, message):
    with pytest.raises(ValueError, match=f"{message}.* column 't'.* time_format="):
        timed(times.strftime(form), gaps="ignore")
    assert times_of(timed(times.strftime(form), time_format=form)) == list(times[1:])


@pytest.mark.parametrize("form", ["%b %Y", "%d %b %Y", "%B %d, %Y"])
def test_a_table_may_begin_in_may(form):
    times = pd.date_range("2015-05", periods=9, freq="MS")
    assert times_of(Windows(table(times.strftime(form)), 1, 1)) == list(times[1:])


@pytest.mark.parametrize("time_format", [None, "%d.%m.%y"])
def test_two_digit_years_stay_in_order_where_pandas_changes_the_century(time_format):
    times = pd.date_range("1949", periods=75, freq="YE")
    windows = timed(times.strftime("%d.%m.%y"), time_format=time_format, gaps="ignore")
    assert times_of(windows) == list(times[1:])


@pytest.mark.parametrize("by", ["shop", "y"])
def test_series_with_two_digit_years_may_start_on_different_dates(by):
    def shops(form):
        rows = table(DAYS.strftime(form))
        frame = pd.concat([rows[20:].assign(shop="a"), rows.assign(shop="b")])
        return Windows(frame.sort_values(by, kind="stable"), 1, 1, id="shop")

    assert times_of(shops("%d.%m.%y")) == [*DAYS[21:], *DAYS[1:]]
    with pytest.raises(ValueError, match=r"series 'a'.*two-digit year may be misread"):
        shops("%y-%m-%d")


@pytest.mark.parametrize("values", [None, "y"])
@pytest.mark.parametrize(
    "column",
    [
        np.round(2020 + np.arange(40) / 12, 2),
        44_000 + np.random.default_rng(0).integers(1, 5, 40).cumsum(),
        DAYS.strftime("%d%m%Y").astype(int),
        [f"KW {week}" for week in range(1, 41)],
    ],
)
def test_uneven_or_unreadable_times_that_run_newest_first_are_named(column, values):
    frame = pd.DataFrame({"y": np.arange(40) % 7, "Zeit": column})[::-1]
    with pytest.raises((TypeError, ValueError), match=r"'Zeit'.*time="):
        Windows(frame, 1, 1, values=values)


def test_labels_that_read_as_dates_are_not_taken_for_the_time():
    frame = table(DAYS.astype(str)).assign(period=DAYS.strftime("%b %Y"), firmware="1.2.3")
    assert times_of(Windows(frame[::-1], 1, 1, values="y")) == list(DAYS[1:])
    assert futures(Windows(frame[["firmware", "y"]], 1, 1, values="y")) == list(range(1, 40))
    with pytest.raises(ValueError, match=r"any of \['when', 'sent'\]"):
        Windows(frame.assign(sent=frame["when"]), 1, 1, values="y")


def test_a_format_reads_numbers_too():
    assert times_of(timed(DAYS.strftime("%d%m%Y").astype(int), time_format="%d%m%Y")) == list(
        DAYS[1:]
    )
    milliseconds = DAYS.as_unit("ms").asi8
    assert times_of(timed(milliseconds, time_format="ms")) == list(DAYS[1:].tz_localize("UTC"))
    with pytest.raises(ValueError, match="no count of 's'"):
        timed(milliseconds * 1000, time_format="s")
    with pytest.raises(ValueError, match="name it with time="):
        Windows(table(milliseconds), 1, 1, time_format="ms")


def test_rows_that_disagree_on_the_order_of_day_and_month_are_refused():
    with pytest.raises(ValueError, match="'01/15/15' beside '13/01/15'"):
        timed(["13/01/15", "14/01/15", "01/15/15"])


def test_rows_may_differ_in_precision():
    times = pd.date_range("2024", periods=4, freq="500ms")
    assert times_of(timed([time.isoformat() for time in times])) == list(times[1:])


def test_an_offset_after_utc_keeps_its_sign():
    windows = timed([f"2024-01-01 0{hour}:00 UTC+01:00" for hour in (1, 2)])
    assert times_of(windows) == [pd.Timestamp("2024-01-01 01:00Z")]


@pytest.mark.parametrize("values", [None, "y"])
@pytest.mark.parametrize(
    ("heading", "times"),
    [
        ("open_time", DAYS.as_unit("ms").asi8),
        ("Zeit", 1.7e9 + np.arange(40) ** 2),
        ("Tag", DAYS.strftime("%Y%m%d").astype(int)),
        ("Jahr", range(1980, 2020)),
        ("Monat", [f"Mär {year}" for year in range(10, 50)]),
    ],
)
def test_rows_never_run_backwards_in_silence(heading, times, values):
    frame = pd.DataFrame({heading: times, "y": np.arange(40) ** 2})[::-1]
    with pytest.raises((ValueError, TypeError), match=f"{heading!r}.* time="):
        Windows(frame, 1, 1, values=values)
    assert futures(Windows(frame, 1, 1, values="y", time=False))[0] == 38**2


def test_an_unnamed_index_of_timestamps_sorts_the_rows():
    series = pd.Series(range(40), DAYS.as_unit("ms").asi8)[::-1]
    assert futures(Windows(series, 1, 1)) == list(range(1, 40))


def test_values_that_fall_are_not_taken_for_times():
    noise = np.random.default_rng(0).random(20)
    frame = pd.DataFrame({"life": range(20, 0, -1), "response_time": noise})
    assert len(Windows(frame, 1, 1, values=["life", "response_time"])) == 19
    assert len(Windows(frame[["life"]], 1, 1)) == 19


@pytest.mark.parametrize(
    "text",
    [
        "0.5,0.5\n0.7,0.4\n0.6,0.6\n",
        "12\n15\n11\n",
        "0\n3\n0\n",
        "0,1\n1,4\n2,0\n",
        "2024-01-01,5\n2024-01-02,7\n2024-01-03,4\n",
    ],
)
def test_a_file_without_headings_loses_no_row(text):
    with pytest.raises(ValueError, match="header=None"):
        Windows(read(text), 1, 1)
    with pytest.raises(ValueError, match=r"no column 'y'.* header=None"):
        Windows(read(text), 1, 1, values="y")
    assert len(Windows(read(text, header=None), 1, 1)) == 2


@pytest.mark.parametrize("headings", ["0,1", "1,2", "773869,767541", "400.5,401.0"])
def test_numbers_may_be_headings(headings):
    assert len(Windows(read(f"{headings}\n0.5,1.5\n0.1,0.9\n0.7,1.1\n"), 1, 1)) == 2


@pytest.mark.parametrize("values", [[0.0, 3.0, 0.0], [[0, 1, 2, 3]] * 3, [900, 905, 903]])
def test_the_headings_that_pandas_numbers_are_no_row(values):
    assert len(Windows(read(pd.DataFrame(values).to_csv(index=False)), 1, 1)) == 2


def test_several_rows_of_headings_are_named():
    text = "Price,Close,Volume\nTicker,XYZ,XYZ\nDate,,\n2024-01-02,2.5,7\n2024-01-01,1.5,8\n"
    for options in {}, {"values": "Close"}, {"time": "Price"}:
        with pytest.raises(ValueError, match=re.escape("skiprows=[1, 2]")):
            Windows(read(text), 1, 1, **options)
    assert futures(Windows(read(text, skiprows=[1, 2]), 1, 1, values="Close")) == [2.5]
    one = read(text, header=[0, 1], index_col=0)
    two = one.join(one.rename(columns={"XYZ": "ABC"}))
    for frame, options in (one, {}), (two, {"id": "Ticker"}):
        with pytest.raises(ValueError, match="several levels") as caught:
            Windows(frame, 1, 1)
        cured = eval(re.search(r"frame\..*\)", str(caught.value))[0], {"frame": frame})
        assert set(futures(Windows(cured, 1, 1, values="Close", **options))) == {2.5}


@pytest.mark.parametrize("ids", [None, "V1"])
@pytest.mark.parametrize("steps", ["V2,V3,V4", "2024-01-01,2024-01-02,2024-01-03"])
def test_the_advice_for_a_row_for_each_series_works(steps, ids):
    frame = read(f"V1,{steps}\nH1,1,2,3\nH2,4,5,\n")
    with pytest.raises((TypeError, ValueError), match="If each row is a series") as caught:
        Windows(frame, 1, 1, id=ids)
    turned, options = re.search(r"pass (frame.*) with (.*)\.", str(caught.value)).groups()
    windows = eval(f"Windows({turned}, 1, 1, {options})", {"Windows": Windows, "frame": frame})
    assert listed(windows) == [([1], [2]), ([2], [3]), ([4], [5])]


@pytest.mark.parametrize("use", [{}, {"values": "y", "covariates": "x"}])
@pytest.mark.parametrize("damaged", ["#REF!", "1,2,3", "-"])
@pytest.mark.parametrize("sound", ["1.5", "1,5", "1.234,5", "1,234.5"])
@pytest.mark.parametrize("row", [0, 2])
def test_a_damaged_cell_is_the_one_named(row, sound, damaged, use):
    frame = table(DAYS[:4]).assign(x=sound)
    frame.loc[row, "x"] = damaged
    with pytest.raises(TypeError, match=re.escape(f"has {damaged!r} in row {row}. Correct")):
        Windows(through_csv(frame), 1, 1, **use)


@pytest.mark.parametrize("twin", ["Sun", "sun.", "\uff53un"])
def test_two_spellings_of_a_category_are_pointed_out(twin):
    with pytest.warns(DataWarning, match="in column 'sky' differ only"):
        Windows(table(DAYS[:3]).assign(sky=["sun", twin, "rain"]), 1, 1, covariates="sky")


@pytest.mark.parametrize("heading", ["Y", " y"])
def test_a_heading_that_differs_in_case_or_spaces_is_offered(heading):
    with pytest.raises(ValueError, match=f"Write it as {heading!r}"):
        Windows(read(f"x,{heading}\n1,2\n"), 1, 1, values="y")


def test_text_and_categorical_covariates_become_codes():
    size = pd.Categorical([30, 10, 30], [30, 20, 10])
    frame = table(DAYS[:3]).assign(sky=["sun", "rain", "sun"], size=size, price=0.5)
    windows = Windows(frame[::-1], 2, 1, covariates=["sky", "price", "size"])
    assert windows.vocabulary == {"sky": ["rain", "sun"], "size": [30, 20, 10]}
    assert windows[0][2]["past_covariates"].tolist() == [[1, 0.5, 0], [0, 0.5, 2]]
    with pytest.raises(ValueError, match="missing or infinite value in column 'sky'"):
        Windows(frame.assign(sky=["sun", None, "sun"]), 2, 1, values="y", covariates="sky")


@pytest.mark.parametrize(
    ("start", "step"), [("2024-03-31 01:55", "min"), ("2024-03-31 09:00", "h")]
)
def test_an_ordinary_gap_is_not_blamed_on_the_clocks(start, step):
    with pytest.raises(ValueError, match=r'or "ignore"\.$'):
        timed(pd.date_range(start, periods=12, freq=step).delete(5))


@pytest.mark.parametrize("form", ["%H:%M %d-%m-%Y", "%H:%M %Y-%m-%d", "%I:%M %p %d-%b-%Y"])
def test_the_end_of_a_date_is_no_offset_from_utc(form):
    times = pd.date_range("2015", periods=60, freq="13h")
    for time_format in None, form:
        assert times_of(timed(times.strftime(form), time_format=time_format)) == list(times[1:])


def test_an_offset_may_stand_before_the_year():
    times = pd.date_range("2024-03-31", periods=6, freq="h", tz="Europe/Berlin")
    assert times_of(timed(times.strftime("%a %b %d %H:%M:%S %z %Y"))) == list(times[1:])


@pytest.mark.parametrize("form", ["Q%q %Y", "Q%q/%Y", "%Y Q%q"])
def test_quarters_for_which_there_is_no_format(form):
    quarters = pd.period_range("2000", periods=9, freq="Q")
    assert times_of(timed(quarters.strftime(form))) == list(quarters.to_timestamp()[1:])


@pytest.mark.parametrize("first", [0, 1_700_000_000])
def test_a_damaged_cell_among_numbered_times_is_the_one_named(first):
    with pytest.raises(ValueError, match=r"time '\?' among numbers"):
        timed([str(first), str(first + 1), "?", str(first + 3)])


@pytest.mark.parametrize(
    ("step", "form", "how"),
    [
        ("D", "%d.%m.%Y", {"thousands": "."}),
        ("D", "%d.%m.%y", {"thousands": "."}),
        ("MS", "%m.%Y", {}),
    ],
)
def test_dates_that_became_numbers_are_not_sorted_by_their_day(step, form, how):
    times = pd.date_range("2019-12", periods=40, freq=step)
    frame = through_csv(table(times.strftime(form))[::-1], **how)
    with pytest.raises(ValueError, match="pass time='when'"):
        Windows(frame, 1, 1, values="y")
    with pytest.raises(ValueError, match="would be sorted as numbers") as caught:
        Windows(frame, 1, 1, time="when", gaps="ignore")
    advised = re.search('time_format="(.*?)"', str(caught.value))[1]
    assert times_of(Windows(frame, 1, 1, time="when", time_format=advised)) == list(times[1:])


def test_the_future_of_dates_written_as_numbers_is_not_counted_on():
    days = pd.bdate_range("2024-01-01", "2024-05-31").strftime("%Y%m%d").astype(int)
    with pytest.raises(ValueError, match='time_format="%Y%m%d"'):
        timed(days, gaps="ignore").latest()
    latest = timed(days, gaps="ignore", time_format="%Y%m%d").latest()
    assert times_of(latest) == [pd.Timestamp("2024-06-03")]


@pytest.mark.parametrize("first", ["?", "2015年02月08日"])
def test_one_flawed_cell_does_not_hide_a_column_of_dates(first):
    frame = table([first, *DAYS.strftime("%Y年%m月%d日")[-2::-1]])
    with pytest.raises(ValueError, match="pass time='when'"):
        Windows(frame, 1, 1, values="y")


def test_a_row_for_each_series_with_its_name_in_the_index():
    frame = read("V1,V2,V3,V4\nH1,1,2,3\nH2,4,5,\n", index_col=0)
    with pytest.raises(ValueError, match="If each row is a series") as caught:
        Windows(frame, 1, 1)
    cure, options = re.search(r"pass (frame\S*) with (.*)\.$", str(caught.value)).groups()
    assert futures(eval(f"Windows({cure}, 1, 1, {options})")) == [2, 3, 5]


def test_two_heading_rows_need_the_times_in_the_index():
    text = "Price,Close\nTicker,X\nDate,\n2024-01-01,1\n2024-01-02,2\n"
    with pytest.raises(ValueError, match="pass index_col=0 to read_csv"):
        Windows(read(text, header=[0, 1]), 1, 1)
    assert futures(Windows(read(text, header=[0, 1], index_col=0).droplevel(1, axis=1), 1, 1)) == [
        2
    ]


def test_semicolons_are_named_beside_decimal_commas():
    text = "time;y\n2024-01-13 09:00;1,5\n2024-01-13 10:00;2,5\n"
    with pytest.raises(ValueError, match="pass sep=';'"):
        Windows(read(text), 1, 1)
    assert futures(Windows(read(text, sep=";", decimal=","), 1, 1)) == [2.5]
