import collections
import itertools
import os
import pickle

import numpy as np
import pandas as pd
import psutil
import pytest
import torch
from gluonts.dataset.arrow import ArrowWriter, ParquetWriter
from gluonts.dataset.common import FileDataset, ListDataset
from gluonts.dataset.jsonl import JsonLinesWriter
from gluonts.dataset.pandas import PandasDataset
from gluonts.itertools import Cached
from gluonts.model import Predictor
from gluonts.torch import (
    DeepAREstimator,
    PatchTSTEstimator,
    SimpleFeedForwardEstimator,
    TemporalFusionTransformerEstimator,
)
from gluonts.transform import AdhocTransform, NumInstanceSampler
from lightning.pytorch import Callback

from shmloader.timeseries.gluonts import parallelize
from shmloader.timeseries.gluonts._batches import leaves_series_alone

pytestmark = [
    pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning"),
    pytest.mark.filterwarnings("error:Workers . and . of this Stream"),
]

QUIET = {"max_epochs": 2, "enable_progress_bar": False, "logger": False, "accelerator": "cpu"}


@pytest.fixture(autouse=True)
def _seeded_in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)


def dataset(lengths):
    """The whole part of a value is the number of its series."""
    entries = [
        {"start": "2024-01-01", "target": number + np.arange(length) / length}
        for number, length in enumerate(lengths)
    ]
    return ListDataset(entries, freq="h")


def feed_forward(kind=SimpleFeedForwardEstimator, **options):
    usual = {"batch_size": 8, "num_batches_per_epoch": 5, "trainer_kwargs": dict(QUIET)}
    return kind(prediction_length=2, context_length=4, **{**usual, **options})


def loader(estimator, data, kind="training", cache=False):
    transformed = estimator.create_transformation().apply(data)
    create = getattr(estimator, f"create_{kind}_data_loader")
    return create(
        Cached(transformed) if cache else transformed, estimator.create_lightning_module()
    )


def series_in(batches):
    return [int(value) for batch in batches for value in batch["future_target"][:, 0]]


class Counter(Callback):
    def __init__(self):
        self.batches, self.validated = collections.Counter(), collections.Counter()

    def on_train_batch_start(self, trainer, *args):
        self.batches[trainer.current_epoch] += 1

    def on_validation_batch_start(self, trainer, module, batch, *args):
        if not trainer.sanity_checking:
            self.validated.update(series_in([batch]))


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (DeepAREstimator, {"freq": "h", "lags_seq": [1, 2], "hidden_size": 4}),
        (TemporalFusionTransformerEstimator, {"freq": "h", "hidden_dim": 4}),
        (PatchTSTEstimator, {"patch_len": 2, "stride": 2, "d_model": 4, "nhead": 1}),
        (SimpleFeedForwardEstimator, {}),
    ],
)
@pytest.mark.long
def test_real_estimators_train_and_their_predictors_serialise(kind, options, tmp_path):
    data, counter = dataset([60] * 30), Counter()
    stock = feed_forward(kind, trainer_kwargs={**QUIET, "callbacks": [counter]}, **options)
    others = psutil.Process().children()
    output = parallelize(stock, 2).train_model(data, data, shuffle_buffer_length=10)
    assert psutil.Process().children() == others
    assert counter.batches == {0: 5, 1: 5}
    assert counter.validated == dict.fromkeys(range(30), 2)
    assert "callbacks" in stock.trainer_kwargs

    output.predictor.serialize(tmp_path)
    assert not any(b"shmloader" in path.read_bytes() for path in tmp_path.glob("*.*"))
    forecasts = list(Predictor.deserialize(tmp_path).predict(data))
    assert np.isfinite([forecast.quantile(0.5) for forecast in forecasts]).all()
    assert len(forecasts) == 30


def test_the_copy_is_an_ordinary_estimator():
    stock = feed_forward()
    twice = pickle.loads(pickle.dumps(parallelize(parallelize(stock, 1), 2)))
    assert (type(twice), repr(twice)) == (type(stock), repr(stock))
    twice.num_batches_per_epoch = 3
    with loader(twice, dataset([30])) as batches:
        assert len(list(batches)) == 3
    assert len(list(loader(parallelize(twice, 0), dataset([30])))) == 3


@pytest.mark.parametrize("lengths", [[200, 200, 200], [400, 40] * 3, [400, 1, 1, 1]])
def test_each_series_is_drawn_as_often_as_before(lengths):
    def shares(estimator):
        drawn = series_in(loader(estimator, dataset(lengths), cache=True))
        return np.bincount(drawn, minlength=len(lengths)) / len(drawn)

    stock = feed_forward(batch_size=50, num_batches_per_epoch=60)
    assert shares(parallelize(stock, 2)) == pytest.approx(shares(stock), abs=0.04)


def test_epochs_move_on_through_the_series():
    stock = feed_forward(train_sampler=NumInstanceSampler(N=1, min_future=2))
    with loader(parallelize(stock, 2), dataset([20] * 400)) as batches:
        assert sorted(n for _ in range(10) for n in series_in(batches)) == list(range(400))


def test_one_series_gives_reproducible_batches_that_all_differ():
    def run():
        np.random.seed(1)
        with loader(parallelize(feed_forward(), 3), dataset([5000])) as batches:
            return [batch["past_target"].numpy().tobytes() for batch in [*batches, *batches]]

    first = run()
    assert len(set(first)) == 10
    assert run() == first


class Endless:
    """A million series that exist only when read."""

    def __len__(self):
        return 10**6

    def __iter__(self):
        start, target = pd.Period("2024", "h"), np.zeros(9, np.float32)
        return ({"start": start, "target": target + n} for n in range(len(self)))


def test_a_million_series_are_not_prepared_in_advance():
    with loader(parallelize(feed_forward(), 2), Endless()) as batches:
        assert {n // 1000 for n in series_in(batches)} == {0, 500}


def forms(data, folder):
    frames = {
        f"{n:02}": pd.DataFrame(
            {"target": entry["target"]}, pd.period_range("2024", periods=30, freq="h")
        )
        for n, entry in enumerate(data)
    }
    yield PandasDataset(frames)
    long = pd.concat(frames, names=["item", "time"]).reset_index("item")
    yield PandasDataset.from_long_dataframe(long, item_id="item")
    for writer in JsonLinesWriter(), ArrowWriter(), ParquetWriter():
        (path := folder / type(writer).__name__).mkdir()
        writer.write_to_folder(data[:9], path, name="a")
        writer.write_to_folder(data[9:], path, name="b")
        yield FileDataset(path, freq="h", cache=isinstance(writer, ArrowWriter))


def test_each_kind_of_dataset_gives_the_stock_validation_batches_and_all_series(tmp_path):
    data, stock = dataset([30] * 21), feed_forward(num_batches_per_epoch=40)
    for form in [data, *forms(data, tmp_path)]:
        with loader(parallelize(stock, 2), form, "validation") as batches:
            next(iter(batches))
            found = list(batches)
        torch.testing.assert_close(found, list(loader(stock, form, "validation")), rtol=0, atol=0)
        with loader(parallelize(stock, 2), form) as batches:
            assert set(series_in(batches)) == set(range(21))


@pytest.mark.long
def test_spawned_workers_train(tmp_path):
    counter = Counter()
    counter.unpicklable = lambda: None
    stock = feed_forward(trainer_kwargs={**QUIET, "callbacks": [counter]})
    data = next(forms(dataset([30] * 3), tmp_path))
    parallelize(stock, 1, multiprocessing_context="spawn").train(data)
    assert counter.batches == {0: 5, 1: 5}


def with_steps(*functions, **options):
    class Custom(SimpleFeedForwardEstimator):
        def create_transformation(self):
            return sum(map(AdhocTransform, functions), super().create_transformation())

    return feed_forward(Custom, **options)


def note_call(entry):
    with open("calls", "a") as file:
        print(os.getpid(), int(entry["target"][0]), file=file)
    return entry


def calls_in_workers():
    with open("calls") as file:
        rows = [tuple(map(int, line.split())) for line in file]
    return collections.Counter(number for pid, number in rows if pid != os.getpid())


def test_the_fixed_part_is_computed_once_and_a_random_part_every_time():
    def jitter(entry):
        entry["target"] += np.random.random() / 2
        return entry

    estimator = with_steps(note_call, jitter, num_batches_per_epoch=50)
    data = ListDataset([{"start": "2024", "target": [n] * 30} for n in range(6)], freq="h")
    with loader(parallelize(estimator, 3), data) as batches:
        values = torch.cat([batch["future_target"][:, 0] for batch in batches])
    assert calls_in_workers() == dict.fromkeys(range(6), 1)
    assert len(values.unique()) > 100
    assert (values % 1 <= 0.5).all()


def test_series_beyond_the_cache_limit_are_computed_again():
    estimator = parallelize(with_steps(note_call, num_batches_per_epoch=30), 2, cache_limit=30_000)
    with loader(estimator, dataset([1000] * 10)) as batches:
        assert set(series_in(batches)) == set(range(10))
        counts = batches.stats()["fast_paths"]["caching series"]
    assert (counts["ran"], list(counts["declined"])) == (3, ["cache_limit is reached"])
    # A series and its mask take 8,000 bytes.
    assert list(calls_in_workers().values()).count(1) == 3


def test_a_result_that_cannot_be_cached_is_logged(caplog):
    estimator = with_steps(lambda entry: {**entry, "callback": lambda: None})
    with loader(parallelize(estimator, 1), dataset([30])) as batches:
        assert len(list(batches)) == 5
    assert "does not pickle" in caplog.text
    assert "lambda" in caplog.text


def test_only_gluonts_own_estimators_are_trusted_not_to_write():
    impostor = type("Custom", (SimpleFeedForwardEstimator,), {"__module__": "gluonts.torch.mine"})
    assert leaves_series_alone(feed_forward())
    assert not leaves_series_alone(feed_forward(impostor))


def test_an_error_that_train_swallows_is_logged(caplog):
    def fail_late(entry):
        if entry["target"][0] == 70:
            raise ValueError("bad series")
        return entry

    estimator = with_steps(fail_late, train_sampler=NumInstanceSampler(N=1, min_future=2))
    parallelize(estimator, 1).train(dataset([20] * 100))
    [record] = [record for record in caplog.records if record.name == "shmloader"]
    assert "bad series" in str(record.exc_info[1])
    assert "series number 70" in caplog.text


def test_series_that_are_all_too_short_are_an_error():
    with pytest.raises(Exception, match="idle transformation"):
        list(itertools.islice(loader(parallelize(feed_forward(), 2), dataset([1, 1])), 1))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="expected a GluonTS estimator"):
        parallelize(DeepAREstimator, 2)
    with pytest.raises(ValueError, match="num_workers must be at least 0"):
        parallelize(feed_forward(), -1)
