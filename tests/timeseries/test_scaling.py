"""Scaling, and the way back to the original units."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shmloader
from shmloader import DataWarning
from shmloader.timeseries import Windows
from tests.timeseries.test_windows import listed, mapped

CENTRED = ["standard", "minmax", "robust"]
METHODS = [*CENTRED, "mean"]
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def by_numpy(values, method):
    """The centre and spread of each channel."""
    values = np.asarray(values, np.float64)
    if method == "standard":
        centre, spread = np.nanmean(values, 0), np.nanstd(values, 0)
    elif method == "mean":
        centre, spread = np.zeros(values.shape[1:]), np.nanmean(np.abs(values), 0)
    elif method == "minmax":
        centre, spread = np.nanmin(values, 0), np.nanmax(values, 0) - np.nanmin(values, 0)
    else:
        low, centre, high = np.nanquantile(values, [0.25, 0.5, 0.75], axis=0)
        spread = high - low
    return np.nan_to_num(centre), np.where(spread > 0, spread, 1)


def everything(windows):
    return next(iter(shmloader.Loader(windows, batch_size=len(windows))))


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::shmloader.DataWarning")
@settings(seeded, max_examples=120)
@given(
    lengths=st.lists(st.integers(50, 90), min_size=1, max_size=3),
    channels=st.sampled_from([1, 2, 3, 7, 8, 17]),
    context=st.integers(1, 30),
    method=st.sampled_from(METHODS),
    dtype=st.sampled_from(["float32", "float64"]),
    target=st.sampled_from([None, -1, [-1, 0]]),
    own_past=st.booleans(),
    masked=st.booleans(),
)
def test_scaled_windows_are_numpys_and_unscale_inverts_them(
    lengths, channels, context, method, dtype, target, own_past, masked
):
    rng = np.random.default_rng([*lengths, context])
    series = [rng.integers(-40, 90, (n, channels)) * (1.0 + np.arange(channels)) for n in lengths]
    for values in series * masked:
        values[rng.random(values.shape) < 0.2] = np.nan
    options = {"missing": "mask", "pad": True} if masked else {}
    whole = Windows(series, context, 5, 3, target=target, dtype=dtype, index=True, **options)
    train, test = whole.split(last=10)
    picked = slice(None) if target is None else target
    for part in train, test:
        scaled = part.scaled(method, fit="window" if own_past else train)
        past, future, extras = everything(scaled)
        for k, (number, origin) in enumerate(scaled.locate(extras["index"]).to_numpy()):
            padded = np.concatenate([np.full((context, channels), np.nan), series[number]])
            window = padded[origin : origin + context + 5]
            centre, spread = by_numpy(
                window[:context] if own_past else series[number][:-10], method
            )
            expected = np.nan_to_num((window - centre) / spread)
            np.testing.assert_allclose(past[k], expected[:context], rtol=1e-4, atol=1e-4)
            np.testing.assert_allclose(future[k], expected[context:, picked], rtol=1e-4, atol=1e-4)
        plain = everything(part)
        for place, side in enumerate(["past", "future"]):
            of = "past" if side == "past" else None
            restored = scaled.unscale((past, future)[place], extras["index"], of=of)
            observed = extras.get(f"{side}_observed", True)
            np.testing.assert_allclose(restored * observed, plain[place], atol=1e-2)


@pytest.mark.filterwarnings("ignore::shmloader.DataWarning")
@seeded
@given(
    seed=st.integers(0, 999),
    cut=st.integers(12, 40),
    sizes=st.tuples(st.integers(1, 6), st.integers(1, 4), st.integers(1, 3)),
    method=st.sampled_from(METHODS),
    flaws=st.sampled_from(["mask", "split"]),
    pad=st.booleans(),
    own_past=st.booleans(),
)
def test_nothing_from_after_a_cut_reaches_training(seed, cut, sizes, method, flaws, pad, own_past):
    rng = np.random.default_rng(seed)
    hours = pd.date_range("2024-03-30 12:00", periods=60, freq="h", tz="Europe/Paris")
    shops = [pd.DataFrame({"shop": s, "time": hours[rng.integers(20) :]}) for s in "abc"]
    frame = pd.concat(shops).sample(frac=0.95, random_state=seed)
    frame[["x", "y", "price"]] = rng.normal(size=(len(frame), 3))
    frame["x"] = frame["x"].mask(rng.random(len(frame)) < 0.05)
    changed = frame.copy()
    changed.loc[(changed["time"] >= hours[cut]).to_numpy(), ["x", "y", "price"]] += 1e6

    def parts(table):
        uses = {"id": "shop", "target": "y", "covariates": "price", "calendar": "hour"}
        whole = Windows(table, *sizes, **uses, missing=flaws, gaps=flaws, pad=pad, short="skip")
        assume(whole.locate(range(len(whole)))["time"].min() <= hours[cut - 6])
        train, test = whole.split(hours[cut])
        assert (test.locate(range(len(test)))["time"] >= hours[cut]).all()
        train = train.scaled(method, fit="window" if own_past else train)
        test = test.scaled(method, fit=train)
        statistics = test.unscale(np.tile([0.0, 1.0], (len(test), 1)), range(len(test)))
        return everything(train), statistics, everything(test)[1]

    first, second = parts(frame), parts(changed)
    np.testing.assert_equal(first[:2], second[:2])
    assert not np.array_equal(first[2], second[2])


@pytest.mark.parametrize("method", CENTRED)
@pytest.mark.parametrize("fit", [None, "window"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_constant_series_is_only_centred(method, fit, dtype):
    series = [np.zeros(9), np.full(9, 0.1), np.full(9, 1e30), [0.3, 0.1 + 0.2] * 4]
    scaled = Windows(series, 3, 2, dtype=dtype).scaled(method, fit=fit)
    assert np.abs(everything(scaled)[1]).max() < 1e-15
    assert scaled.unscale([[1.0]], [5]).item() == pytest.approx(1.1)


def test_a_small_deviation_beside_a_large_mean_is_kept():
    scaled = Windows(1e12 + np.array([-1.0, 1.0] * 5000), 1, 1, dtype="float64").scaled()
    assert listed([scaled[0]]) == [([-1], [1])]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64"])
def test_memory_maps_scale_like_arrays(tmp_path, method, dtype):
    array = (np.random.default_rng(0).normal(size=(40, 6)) * 99).astype(dtype)
    file = mapped(tmp_path / "a.npy", array)
    for view in (lambda a: a, lambda a: a[::-1, 1:4]):
        for fit in None, "window":
            ours, expected = (
                Windows(view(a), 9, 2, target=[2, 0]).scaled(method, fit=fit) for a in (file, array)
            )
            assert listed(ours) == listed(pickle.loads(pickle.dumps(ours))) == listed(expected)


def test_a_missing_value_in_a_scaled_file_is_still_an_error(tmp_path):
    file = mapped(tmp_path / "a.npy", np.where(np.arange(99) == 50, np.nan, 1).astype("f4"))
    with pytest.raises(ValueError, match="missing or infinite value within steps 10 to 89"):
        Windows(file, 80, 1).scaled()[10]


@pytest.mark.parametrize("mostly_zero", [False, True])
def test_quartiles_of_a_long_file_are_exact_in_little_memory(tmp_path, mostly_zero):
    values = np.random.default_rng(0).normal(1000, 1, 2_500_002).astype(np.float32)
    values[: 1_500_000 * mostly_zero] = 0
    values[[7, 9]] = np.nan
    windows = Windows(mapped(tmp_path / "a.npy", values), 2, 1, missing="mask", dtype="float64")
    tracemalloc.start()
    scaled = windows.scaled("robust")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    centre, spread = by_numpy(values, "robust")
    np.testing.assert_allclose(scaled.unscale([0.0, 1.0], 0), [centre, centre + spread], rtol=1e-13)
    assert peak < 9 << 20


def test_large_scaled_batches_with_odd_rows_are_exact():
    series = np.random.default_rng(0).random((3000, 7), np.float32)
    for options in {}, {"pad": True, "missing": "mask"}:
        scaled = Windows(series, 301, 87, target=[6, 1], **options).scaled()
        with shmloader.Loader(scaled, 400, num_workers=1) as loader:
            past, future, *_ = next(iter(loader))
        assert np.array_equal(past, [scaled[index][0] for index in range(400)])
        assert np.array_equal(future, [scaled[index][1] for index in range(400)])
        np.testing.assert_allclose(
            scaled.unscale(past, range(400), of="past")[-1, -1],
            series[399 + (0 if options else 300)],
            atol=1e-6,
        )


def test_unscale_takes_tensors_samples_and_extra_axes():
    series = np.arange(60.0).reshape(20, 3) * [1, 10, 100]
    scaled = Windows([series, series + 5], 4, 2, target=1).scaled("minmax")
    past, future = scaled[-1]
    expected = series[-2:, 1] + 5
    np.testing.assert_allclose(scaled.unscale(future, -1), expected, rtol=1e-6)
    np.testing.assert_allclose(
        scaled.unscale(past[2:], -1, of="past"), series[-4:-2] + 5, rtol=1e-6
    )
    quantiles = torch.tensor(future)[None, :, None].repeat(1, 1, 5).requires_grad_()
    restored = scaled.unscale(quantiles, torch.tensor([len(scaled) - 1]))
    assert (restored.dtype, restored.requires_grad) == (torch.float32, True)
    np.testing.assert_allclose(restored.detach()[0, :, 4], expected, rtol=1e-6)
    assert scaled.unscale(torch.full((1, 2), 999.0).half(), [0]).isfinite().all()
    with pytest.raises(ValueError, match="one index for each row, not 2"):
        scaled.unscale(np.zeros((3, 2)), [0, 1])
    with pytest.raises(IndexError, match="window 30 is out of range"):
        scaled.unscale(np.zeros((1, 2)), [30])
    with pytest.raises(ValueError, match="last axis is not the channels"):
        Windows(series, 4, 2).scaled().unscale(np.zeros((1, 3, 2)), [0])


@pytest.mark.filterwarnings("error::shmloader.DataWarning")
def test_scaling_cannot_leak_in_silence():
    whole = Windows(np.arange(30), 3, 2)
    train, test = whole.split(20)
    with pytest.raises(ValueError, match="split them first"):
        whole.scaled().split(20)
    with pytest.raises(TypeError, match="pass fit=train"):
        test.scaled()
    with pytest.warns(DataWarning, match="from after these windows"):
        train.scaled(fit=whole)
    assert listed(whole.scaled(fit=train).split(20)[1]) == listed(test.scaled(fit=train))
    assert listed(whole.scaled(fit="window").split(20)[1]) == listed(test.scaled(fit="window"))
    assert listed(train.scaled("minmax").scaled("robust")) == listed(train.scaled("robust"))
    assert train[0][0].tolist() == [0, 1, 2]


def test_another_tables_series_are_matched_by_name():
    train = Windows({"a": [0, 5, 10], "b": [0, 50, 100]}, 2, 1)
    with pytest.warns(DataWarning, match="series 'new' has no value .* not scaled") as seen:
        later = Windows({"b": [0, 0, 200], "new": [1, 2, 3]}, 2, 1).scaled("minmax", fit=train)
    assert seen[0].filename == __file__
    assert [future for _, future in listed(later)] == [[2], [3]]
    with pytest.raises(ValueError, match="fit has the channels"):
        Windows(np.zeros((9, 2)), 2, 1).scaled(fit=train)


def test_quantiles_are_not_taken_for_the_channels_of_the_past():
    series = np.arange(60.0).reshape(20, 3) * [1000, 1, 0.1]
    scaled = Windows(series, 4, 2, target=0).scaled()
    quantiles = np.repeat(scaled[0][1][:, None], 3, axis=1)
    for values in quantiles, scaled[0][0]:
        with pytest.raises(ValueError, match=r'of="target".* of="past"'):
            scaled.unscale(values, 0)
    np.testing.assert_allclose(scaled.unscale(quantiles, 0, of="target")[0], 12000, rtol=1e-5)
    reordered = Windows(series, 4, 2, target=[2, 1, 0]).scaled()
    np.testing.assert_allclose(reordered.unscale(reordered[0][1], 0), series[4:6, ::-1], rtol=1e-5)
    with pytest.raises(ValueError, match='of="past"'):
        reordered.unscale(reordered[0][0], 0)
