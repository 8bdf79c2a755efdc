"""The forecast beyond the end of the data, and futures that overlap the past."""

import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shmloader import DataWarning
from shmloader.timeseries import Windows
from tests.timeseries.test_loading import assert_equal_to_torch, forecasting
from tests.timeseries.test_times import HOLIDAYS, SAVED, table
from tests.timeseries.test_windows import listed, mapped

pytestmark = pytest.mark.filterwarnings("error::shmloader.DataWarning")


def steps_of(windows):
    return windows.locate(range(len(windows)), every_step=True)["time"].tolist()


def shops(ahead=3):
    """Two shops that end on different days, with `ahead` days of plans and no sales."""
    frames = []
    for shop, days in ("a", 9), ("b", 7):
        step = np.arange(days + ahead)
        columns = {"sales": np.where(step < days, step + 1, np.nan), "price": step + 100}
        frames.append(
            pd.DataFrame({"shop": shop, **columns}, pd.date_range("2024", None, len(step)))
        )
    return pd.concat(frames).rename_axis("day").reset_index()


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(
    lengths=st.lists(st.integers(14, 20), min_size=1, max_size=3),
    context=st.integers(2, 6),
    horizon=st.integers(1, 3),
    overlap=st.integers(0, 2),
    target=st.sampled_from([None, "y", ["y", "x"]]),
    missing=st.sampled_from(["error", "mask", "split"]),
    own_past=st.booleans(),
    pad=st.booleans(),
)
def test_it_is_the_last_window_of_a_longer_table_without_its_future(
    lengths, context, horizon, overlap, target, missing, own_past, pad
):
    rng = np.random.default_rng(lengths)
    hours = pd.date_range("2024-03-30 12:00", periods=20, freq="h", tz="Europe/Paris")
    full = pd.concat(pd.DataFrame({"shop": k, "time": hours[:n]}) for k, n in enumerate(lengths))
    full[["x", "y", "price"]] = rng.normal(size=(len(full), 3))
    full = full.reset_index(drop=True).assign(sky=rng.choice(["rain", "sun"], len(full)))
    known = full.copy()
    known.loc[full.groupby("shop").tail(horizon).index, ["x", "y"]] = np.nan
    options = {"id": "shop", "static": "shop", "covariates": ["price", "sky"], "calendar": "hour"}
    options |= {"target": target, "overlap": overlap, "missing": missing, "pad": pad}
    train, test = Windows(full, context, horizon, **options).split(last=horizon)
    fit = "window" if own_past else train
    expected = test.scaled("mean", fit=fit)
    whole = Windows(known.sample(frac=1, random_state=0), context, horizon, **options)
    for found in (
        whole.scaled("mean", fit=fit).latest(),
        whole.latest().scaled("mean", fit=fit),
        train.scaled("mean", fit=fit).latest(),
    ):
        assert steps_of(found) == steps_of(expected)
        for k, (ours, (past, future, extras)) in enumerate(zip(found, expected, strict=True)):
            np.testing.assert_equal(found.unscale(future, k), expected.unscale(future, k))
            future[overlap:] = 0
            extras.get("future_observed", future)[overlap:] = 0
            np.testing.assert_equal(ours, (past, future, extras))


@pytest.mark.parametrize("saved", ["in memory", "csv"])
@pytest.mark.parametrize(
    ("start", "step", "zone", "options"),
    [
        ("2024-02-28", "30min", None, {}),
        ("2023-10-28 12:00", "h", "Europe/Paris", {}),
        ("2023-01-31", "ME", None, {}),
        ("2001-01-01", "QS", None, {"gaps": "mask"}),
        ("2024-01-01", "B", None, {"freq": "B"}),
        ("2024-01-01", "B", None, {"gaps": "ignore"}),
        ("2024-01-01", "D", None, {"gaps": "split"}),
    ],
)
def test_the_times_and_the_calendar_go_on(start, step, zone, options, saved):
    times = pd.date_range(start, periods=27, freq=step, tz=zone)
    frame = SAVED[saved](table(times[:20]).drop(index=[5] if "gaps" in options else []))
    latest = Windows(frame, 3, 7, calendar=["hour", "day"], **options).latest()
    assert steps_of(latest) == list(times[20:])
    assert latest[0][0].tolist() == [17, 18, 19]
    assert latest[0][2]["future_calendar"].tolist() == [[t.hour, t.day] for t in times[20:]]


def test_the_future_keeps_to_holidays_and_to_the_local_clock():
    trading = pd.offsets.CustomBusinessDay(holidays=HOLIDAYS)
    for times, freq in [
        (pd.date_range("2024-01-04", periods=10, freq=trading), trading),
        (pd.date_range("2024-03-24", periods=10, tz="Europe/Paris"), None),
        (pd.Index(range(0, 50, 5)), None),
    ]:
        windows = Windows(table(times[:6]), 2, 4, time="when", freq=freq)
        assert steps_of(windows.latest()) == list(times[6:])


def test_times_that_cannot_be_known_are_pointed_out():
    uneven = table(pd.Timestamp("2024") + pd.to_timedelta([0, 2, 4, 7, 9], "min"))
    with pytest.warns(DataWarning, match="times of the future are a guess"):
        Windows(uneven, 2, 1, gaps="ignore").latest()
    latest = Windows(uneven, 2, 1, gaps="ignore", freq="5min").latest()
    assert steps_of(latest) == [pd.Timestamp("2024-01-01 00:14")]
    with pytest.raises(ValueError, match="pass freq="):
        Windows(uneven[:1], 1, 1, short="latest").latest()


def test_rows_without_a_target_give_covariates_and_no_windows():
    options = {"id": "shop", "covariates": "price"}
    windows = Windows(shops(), 2, 3, **options)
    assert listed(windows) == listed(Windows(shops(0), 2, 3, **options))
    assert listed(windows.latest()) == [([8, 9], [0, 0, 0]), ([6, 7], [0, 0, 0])]
    assert windows.latest()[1][2]["future_covariates"][:, 0].tolist() == [107, 108, 109]
    wide = shops().pivot(index="day", columns="shop", values="sales").assign(price=range(100, 112))
    by_column = Windows(wide, 2, 3, per_column=True, covariates="price")
    np.testing.assert_equal(list(by_column.latest()), list(windows.latest()))
    arrays = Windows([1, 2, 3, np.nan], 2, 1, covariates=[5, 6, 7, 8])
    assert (len(arrays), arrays.latest()[0][2]["future_covariates"].tolist()) == (1, [8])


@pytest.mark.parametrize(
    ("frame", "options", "count"),
    [
        (shops(0), {}, 0),
        (shops(2), {}, 2),
        (shops(4).drop(index=10), {"gaps": "mask"}, 2),
        (shops(4).drop(index=10), {"gaps": "split"}, 1),
        (shops().replace({110: np.nan}), {"missing": "split"}, 2),
    ],
)
def test_covariates_of_the_future_are_never_made_up(frame, options, count):
    windows = Windows(frame, 2, 3, id="shop", covariates="price", **options)
    with pytest.raises(ValueError, match=f"series 'a' has them for {count}. Add a row"):
        windows.latest()


def test_a_series_with_too_little_past_is_named_skipped_or_padded():
    series = {"long": range(9), "broken": [*range(6), np.nan, 7]}
    with pytest.raises(ValueError, match="'broken' ends in 1 unbroken steps"):
        Windows(series, 3, 1, missing="split").latest()
    skipped = Windows(series, 3, 1, missing="split", short="skip").latest()
    assert skipped.locate(range(len(skipped))).to_numpy().tolist() == [["long", 9]]
    assert Windows(series, 3, 1, missing="split", pad=True).latest()[1][0].tolist() == [0, 0, 7]
    assert Windows([1, 2, 3, *[np.nan] * 40], 2, 1, missing="mask").latest()[0][0].tolist() == [
        2,
        3,
    ]


def test_a_table_of_just_the_context_can_be_served():
    with pytest.raises(ValueError, match='pass short="latest"'):
        Windows([1, 2, 3], 3, 2)
    assert listed(Windows([1, 2, 3], 3, 2, short="latest").latest()) == [([1, 2, 3], [0, 0])]
    train = Windows({"a": range(9)}, 3, 2)
    served = Windows({"a": [1, 2, 3], "new": [1, 2, 3]}, 3, 2, short="latest").scaled(fit=train)
    with pytest.warns(DataWarning, match="series 'new' has no value"):
        served.latest()


def test_memory_maps_are_read_at_their_ends(tmp_path):
    sound = mapped(tmp_path / "a.npy", np.arange(9, dtype=np.int16))
    latest = Windows([sound, range(5), sound[::-1]], 2, 1).latest()
    assert [past for past, _ in listed(pickle.loads(pickle.dumps(latest)))] == [
        [7, 8],
        [3, 4],
        [1, 0],
    ]
    with pytest.raises(ValueError, match="missing or infinite value at step 2"):
        Windows(mapped(tmp_path / "b.npy", np.array([1, 2, np.nan, 4])), 2, 1).latest()


def test_it_is_not_split_or_fitted_on():
    latest = Windows(range(9), 2, 1).latest()
    assert listed(latest.latest()) == listed(latest)
    with pytest.raises(ValueError, match="nothing to split"):
        latest.split(last=1)
    with pytest.raises(ValueError, match="scale the windows before"):
        latest.scaled()


def test_an_overlap_repeats_the_end_of_the_past():
    plain, overlapping = forecasting(pad=True), forecasting(pad=True, overlap=5)
    assert steps_of(overlapping) == steps_of(plain)
    for (past, future, extras), ours in zip(plain, overlapping, strict=True):
        assert ours[1].tolist() == [*past[-5:, 1], *future]
        for name in "calendar", "covariates":
            joined = np.concatenate([extras[f"past_{name}"][-5:], extras[f"future_{name}"]])
            assert np.array_equal(ours[2][f"future_{name}"], joined)
    with pytest.raises(ValueError, match="overlap must be at most the context of 2"):
        Windows(range(9), 2, 1, overlap=3)


def test_these_windows_are_gathered_whole():
    series = np.random.default_rng(0).random((70, 9, 2))
    windows = Windows(series, 4, 2, target=1, overlap=2).scaled("mean")
    for dataset in windows, windows.latest():
        counts = assert_equal_to_torch(dataset, 1)
        assert counts["ran"] and not counts["declined"]


@pytest.mark.parametrize("missing", ["error", "split"])
def test_rows_of_future_covariates_are_not_the_last_steps_of_a_split(missing):
    windows = Windows(shops(), 2, 3, id="shop", covariates="price", missing=missing)
    assert [future.tolist() for _, future, _ in windows.split(last=3)[1]] == [[7, 8, 9], [5, 6, 7]]


def test_padding_is_not_advised_where_there_is_no_past_at_all():
    values = np.ones((9, 2))
    values[-1, 1] = np.nan
    with pytest.raises(ValueError, match=r'missing="mask" a missing value is no break\.$'):
        Windows(values, 2, 1, target=0, missing="split").latest()
    assert steps_of(Windows(values, 2, 1, target=0, missing="mask").latest()) == [9]
