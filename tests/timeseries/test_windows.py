"""Windows over arrays and memory maps."""

import pickle
import tracemalloc

import numpy as np
import psutil
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import shmloader
from shmloader.timeseries import Windows


def listed(windows):
    return [(sample[0].tolist(), sample[1].tolist()) for sample in windows]


def mapped(path, array):
    np.save(path, array)
    return np.load(path, mmap_mode="r")


def sliced(series, context, horizon, stride, pad, missing):
    """The same windows, the slow and obvious way."""
    for values in series:
        runs = [values]
        if missing == "split":
            parts = np.split(values, np.flatnonzero(np.isnan(values).any(axis=1)))
            runs = [parts[0], *(part[1:] for part in parts[1:])]
        for run in runs:
            padded = np.concatenate([np.full((context, run.shape[1]), np.nan), run])
            for origin in range(1 if pad else context, len(run) - horizon + 1, stride):
                window = padded[origin : origin + context + horizon]
                yield window[:context], window[context:]


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    lengths=st.lists(st.integers(0, 25), min_size=1, max_size=5),
    sizes=st.tuples(st.integers(1, 6), st.integers(1, 4), st.integers(1, 4)),
    channels=st.integers(1, 3),
    pad=st.booleans(),
    missing=st.sampled_from(["error", "mask", "split"]),
)
def test_windows_are_the_slices_of_each_series(lengths, sizes, channels, pad, missing):
    rng = np.random.default_rng(lengths)
    series = [rng.integers(1, 999, (length, channels)).astype(float) for length in lengths]
    if missing != "error":
        for values in series:
            values[rng.random(values.shape) < 0.08] = np.nan
    expected = list(sliced(series, *sizes, pad, missing))
    assume(expected)
    windows = Windows(series, *sizes, pad=pad, missing=missing, short="skip")
    assert len(windows) == len(expected)
    for sample, (past, future) in zip(windows, expected, strict=True):
        assert np.array_equal(sample[0], np.nan_to_num(past))
        assert np.array_equal(sample[1], np.nan_to_num(future))
        if pad or missing == "mask":
            assert np.array_equal(sample[2]["past_observed"], ~np.isnan(past))
            assert np.array_equal(sample[2]["future_observed"], ~np.isnan(future))
        else:
            assert len(sample) == 2


@pytest.mark.parametrize(
    ("series", "count", "shape"),
    [
        (np.zeros(10), 6, (3,)),
        ([0.5] * 10, 6, (3,)),
        (torch.zeros(10, 4), 6, (3, 4)),
        (np.zeros((2, 10, 4)), 12, (3, 4)),
        ({"a": range(10), "b": np.zeros(6, np.int8)}, 8, (3,)),
        ((np.zeros(n) for n in (5, 6)), 3, (3,)),
    ],
)
def test_each_form_of_input_has_its_shape(series, count, shape):
    windows = Windows(series, 3, 2)
    assert (len(windows), windows[0][0].shape, windows[0][0].dtype) == (count, shape, np.float32)


def test_indices_work_as_in_a_list():
    windows = Windows(np.arange(6), 2, 1)
    assert windows[-1][1] == windows[np.int64(3)][1] == [5]
    for index in (4, -5):
        with pytest.raises(IndexError, match="out of range for 4 windows"):
            windows[index]
    with pytest.raises(TypeError):
        windows[1.0]


def test_covariates_and_static_features_follow_their_series():
    series = {"a": np.arange(4), "b": np.arange(10, 15)}
    known = {"b": np.arange(110, 115), "a": np.arange(100, 104)}
    windows = Windows(series, 2, 1, covariates=known, static={"b": [2, 20], "a": [1, 10]})
    for past, future, extras in windows:
        assert np.array_equal(extras["past_covariates"], past + 100)
        assert np.array_equal(extras["future_covariates"], future + 100)
        assert extras["static"].tolist() == ([1, 10] if past[0] < 10 else [2, 20])
        assert extras["static"].dtype == np.int64


def test_a_masked_array_has_missing_values():
    windows = Windows(np.ma.masked_equal([1, -99, 3], -99), 2, 1, missing="mask")
    assert windows[0][0].tolist() == [1, 0]
    assert windows[0][2]["past_observed"].tolist() == [True, False]


@pytest.mark.parametrize(
    ("series", "options", "message"),
    [
        ({"a": range(9), "b": range(3)}, {}, "series 'b' has 3 steps, and a window needs 5"),
        ([range(2)], {"short": "skip"}, "1 of 1 series are too short"),
        (np.zeros((2, 99)), {}, "is the array transposed"),
        ([range(9), [1, 2, None, 4, 5]], {}, "series 1 has a missing .* at step 2"),
        ({"x": [1, 2, 3, 1e300, 5]}, {}, "series 'x' has a missing or infinite value at step 3"),
        ({"x": list("12345")}, {}, "real numbers in series 'x'"),
        ([np.zeros((9, 2)), np.zeros((9, 3))], {}, r"series 1 is \(9, 3\)"),
        ([range(9)], {"covariates": [range(8)]}, "series 0 has 9 steps, but its covariates have 8"),
        (range(5), {"covariates": [0, 0, np.nan, 0, 0], "missing": "mask"}, "covariate at step 2"),
        ({"a": range(9)}, {"static": {"b": 1}}, "static has nothing for series 'a'"),
        ([range(9)] * 2, {"static": [1.0, np.nan]}, "static feature of series 1 is missing"),
        (range(9), {"stride": 0}, "stride must be at least 1"),
        (range(9), {"missing": "drop"}, "missing must be one of"),
        (range(9), {"dtype": int}, "dtype must be one of"),
        (range(9), {"gaps": "mask"}, "gaps= is for pandas frames"),
        ("data.csv", {}, "expected arrays or a pandas frame"),
        ({}, {}, "no series"),
        (np.zeros((9, 2)), {"target": 2}, r"target 2 is not among the channels \[0, 1\]"),
        (np.zeros((9, 2)), {"target": "y"}, "for arrays, target must be a whole number"),
        (range(9), {"transform": "log"}, "transform must be a function"),
    ],
)
def test_bad_input_is_named(series, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Windows(series, 3, 2, **options)


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize("cut", [{"at": 15}, {"last": 5}, {"last": 0.25}])
def test_a_split_keeps_the_future_out_of_training(cut, stride):
    train, test = Windows(np.arange(20), 4, 2, stride).split(**cut)
    assert [future[0] for _, future in train] == list(range(4, 14, stride))
    assert [future[0] for _, future in test] == list(range(15, 19, stride))
    assert test[0][0].tolist() == [11, 12, 13, 14]


def test_splits_nest():
    rest, test = Windows([np.arange(20), np.arange(100, 112)], 2, 3).split(last=3)
    train, validation = rest.split(last=3)
    assert [future for _, future in listed(test)] == [[17, 18, 19], [109, 110, 111]]
    assert [future for _, future in listed(validation)] == [[14, 15, 16], [106, 107, 108]]
    assert train[-1][1].tolist() == [103, 104, 105]
    with pytest.raises(ValueError, match="no window fits after the split at 18"):
        rest.split(18)


@pytest.mark.parametrize("dtype", [*"bhilBHILefd?", ">f4"])
@pytest.mark.parametrize("out", ["float32", "float64"])
def test_memory_maps_of_any_type_and_layout_read_like_arrays(tmp_path, dtype, out):
    array = (np.arange(120).reshape(20, 6) - 9).astype(dtype)
    file = mapped(tmp_path / "a.npy", array)
    for view in (lambda a: a, lambda a: a[3:, 2], lambda a: a[::-2, 1:4], lambda a: a.T):
        windows = Windows([view(file), view(array)], 3, 2, dtype=out)
        expected = listed(Windows(view(array), 3, 2, dtype=out)) * 2
        assert listed(windows) == listed(pickle.loads(pickle.dumps(windows))) == expected


def test_a_missing_value_in_a_file_is_found_when_read(tmp_path):
    file = mapped(tmp_path / "a.npy", np.array([1, 2, 3, 4, np.nan, 6, 7, 8]))
    windows = Windows({"load": file}, 2, 1)
    assert listed([windows[1]]) == [([2, 3], [4])]
    with pytest.raises(ValueError, match=r"series 'load' has a missing .* steps 3 to 4"):
        windows[3]
    with pytest.raises(ValueError, match="series 'load' has a missing"):
        list(shmloader.Loader(windows, batch_size=6, num_workers=1))
    assert len(Windows(file, 2, 1, missing="split")) == 3
    assert Windows(file, 2, 1, missing="mask")[3][2]["past_observed"].tolist() == [True, False]


def test_a_replaced_file_is_not_read_in_place_of_the_first(tmp_path):
    windows = Windows(mapped(tmp_path / "a.npy", np.zeros(9)), 2, 1)
    np.save(tmp_path / "b.npy", np.ones(9))
    (tmp_path / "b.npy").replace(tmp_path / "a.npy")
    with pytest.raises(OSError, match="has been replaced"):
        pickle.loads(pickle.dumps(windows))


def test_five_billion_windows_take_no_memory(tmp_path):
    file = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=5 * 10**9)
    file[-3:] = 1, 2, 3
    tracemalloc.start()
    windows = Windows(file, 2, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(windows) == 5 * 10**9 - 2
    assert listed([windows[len(windows) - 1]]) == [([1, 2], [3])]
    assert peak < 2 << 20  # half of this is a write buffer
    assert len(pickle.dumps(windows)) < 10_000


def test_a_balanced_sampler_draws_each_series_equally_often(tmp_path):
    huge = np.memmap(tmp_path / "sparse", np.int8, "w+", shape=5 * 10**9)
    windows = Windows([huge, [1, 1, 1], [2], [3] * 50], 2, 1, short="skip")
    sampler = windows.balanced_sampler(num_samples=300)
    futures = np.concatenate([batch[1] for batch in shmloader.Loader(windows, 64, sampler=sampler)])
    assert np.bincount(futures[:, 0].astype(int)).tolist() == [100, 100, 0, 100]


def rich_windows(kind=Windows):
    rng = np.random.default_rng(0)
    series = [rng.random((length, 3)) for length in (300, 41, 150)]
    series[0][17, 1] = np.nan
    known = [rng.random(len(values)) for values in series]
    return kind(series, 30, 8, 2, covariates=known, static=[4, 5, 6], pad=True, missing="mask")


@pytest.mark.parametrize("num_workers", [0, 2])
def test_batches_equal_torchs_and_never_go_sample_by_sample(num_workers):
    def batches(loader):
        torch.manual_seed(0)
        return list(loader)

    windows = rich_windows()
    expected = batches(torch.utils.data.DataLoader(windows, 64, shuffle=True))
    loader = shmloader.DataLoader(windows, 64, shuffle=True, num_workers=num_workers)
    torch.testing.assert_close(batches(loader), expected, rtol=0, atol=0)
    assert loader.stats()["fast_paths"]["whole batches"] == {"ran": len(loader), "declined": {}}


def test_large_batches_with_odd_rows_are_exact():
    series = np.arange(9000, dtype=np.float32).reshape(-1, 3)
    with shmloader.Loader(Windows(series, 301, 87, pad=True), 700, num_workers=1) as loader:
        past, future, _ = next(iter(loader))
    expected = list(sliced([series], 301, 87, 1, True, "error"))[:700]
    assert np.array_equal(past, np.nan_to_num([window[0] for window in expected]))
    assert np.array_equal(future, [window[1] for window in expected])


def test_a_subclass_that_changes_samples_is_obeyed():
    class Doubled(Windows):
        def __getitem__(self, index):
            return super().__getitem__(index)[0] * 2

    windows = rich_windows(Doubled)
    batch = next(iter(shmloader.Loader(windows, batch_size=4, num_workers=1)))
    assert np.array_equal(batch[3], rich_windows()[3][0] * 2)


def test_spawned_workers_share_the_series():
    def large_files(process):
        return {m.path for m in process.memory_maps() if m.size >= 1 << 27 and m.path[0] == "/"}

    before = large_files(psutil.Process())
    windows = Windows(np.arange(2**25, dtype=np.float32) % 1000, 2, 1)  # 128 MiB
    others = set(psutil.Process().children(recursive=True))
    with shmloader.Loader(
        windows, batch_size=2, num_workers=1, multiprocessing_context="spawn"
    ) as loader:
        batches = iter(loader)
        assert next(batches)[1].tolist() == [[2], [3]]
        started = set(psutil.Process().children(recursive=True)) - others
        theirs = set().union(*map(large_files, started))
        assert theirs & (large_files(psutil.Process()) - before)
