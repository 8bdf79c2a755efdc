"""Run once for each KERAS_BACKEND."""

import keras
import numpy as np
import pytest

import shmloader
from shmloader.integrations.keras import as_dataset
from shmloader.timeseries import Windows
from tests.docs.manual import run_block
from tests.frameworks.common import WIDTH, loader, shard_of_batches, stream

SERVER = {"multiprocessing_context": "forkserver"}


class LabelSum(keras.metrics.Sum):
    def update_state(self, labels, predictions, sample_weight=None):
        super().update_state(labels)


def first_column_model():
    model = keras.Sequential([keras.Input((WIDTH,)), keras.layers.Dense(1)])
    model.set_weights([np.eye(WIDTH, 1), np.zeros(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse", metrics=[LabelSum(name="labels")])
    return model


@pytest.mark.parametrize("source", [loader, stream])
def test_every_epoch_sees_every_sample_once(source):
    with source(**SERVER) as training, source(**SERVER) as validation:
        history = first_column_model().fit(
            as_dataset(training), validation_data=as_dataset(validation), epochs=3, verbose=0
        )
    assert history.history["labels"] == history.history["val_labels"] == [sum(range(96))] * 3


@pytest.mark.parametrize("source", [loader, stream])
def test_predictions_come_in_order(source):
    with source(**SERVER) as batches:
        model, dataset = first_column_model(), as_dataset(batches)
        for _ in range(2):
            assert model.predict(dataset, verbose=0).ravel().tolist() == list(range(96))


def test_short_epochs_go_on_through_the_loader():
    with loader(**SERVER) as batches:
        history = first_column_model().fit(
            as_dataset(batches), epochs=3, steps_per_epoch=4, shuffle=False, verbose=0
        )
    assert history.history["labels"] == [sum(range(n, n + 32)) for n in (0, 32, 64)]


def test_the_adapter_hands_on_the_shared_memory():
    with loader(**SERVER) as batches:
        rows = as_dataset(batches)[0][0]
    assert isinstance(rows.base, shmloader._core.Lease)


def test_a_forecaster_learns_from_windows():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((24,)), keras.layers.Dense(4)])
    model.compile(keras.optimizers.Adam(0.02), "mse")
    windows = Windows(np.sin(np.arange(2000) / 4), 24, 4)
    with shmloader.Loader(windows, 32, shuffle=True, num_workers=2, seed=0, **SERVER) as batches:
        losses = model.fit(as_dataset(batches), epochs=3, verbose=0).history["loss"]
    assert losses[-1] < 0.01 < losses[0]


def test_a_stream_needs_a_length():
    with pytest.raises(TypeError, match="batches_per_epoch"):
        as_dataset(shmloader.Stream(shard_of_batches, num_workers=1))


def test_the_manuals_code():
    model = first_column_model()
    with loader(**SERVER) as training, loader(**SERVER) as validation:
        run_block(
            "getting-started.md", "as_dataset", model=model, loader=training, validation=validation
        )
    assert model.history.history["val_labels"] == [sum(range(96))] * 10
