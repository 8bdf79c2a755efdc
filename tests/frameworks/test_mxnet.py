import ctypes
import os
import subprocess
import sys
import weakref
from pathlib import Path

import mxnet as mx
import numpy as np
import pytest
from gluonts.dataset.common import ListDataset
from gluonts.model import Predictor
from gluonts.mx import DeepAREstimator, GPVAREstimator, Trainer

import shmloader
from shmloader.integrations.mxnet import to_mxnet
from shmloader.timeseries import Windows
from shmloader.timeseries.gluonts import parallelize
from tests.docs.manual import run_block
from tests.frameworks.common import check_shared_and_kept, loader, stream

ROOT = Path(__file__).parents[2]


def address(array):
    pointer = ctypes.c_void_p()
    mx.base.check_call(mx.base._LIB.MXNDArrayGetData(array.handle, ctypes.byref(pointer)))
    return pointer.value


def python(*args):
    command = [sys.executable, *args]
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=90)


@pytest.mark.parametrize("source", [loader, stream])
def test_batches_are_not_copied(source):
    check_shared_and_kept(source(), to_mxnet, address, mx.nd.NDArray.asnumpy)


@pytest.mark.parametrize("dtype", "?bhilBHILefd")
def test_any_numbers_convert_and_the_structure_stays(dtype):
    array = np.arange(6).reshape(2, 3).astype(dtype)
    batch = to_mxnet({"pair": (array, array.T), "names": ["a", "b"]})
    assert [x.asnumpy().tolist() for x in batch["pair"]] == [array.tolist(), array.T.tolist()]
    assert batch["names"] == ["a", "b"]
    assert array.flags.writeable


def test_an_array_is_let_go_after_mxnets_last_view_of_it():
    array = np.ones((4, 4), np.float32)
    alive, view = weakref.ref(array), to_mxnet(array).reshape(-1)
    del array
    to_mxnet(())
    assert alive() is not None
    del view
    mx.nd.waitall()
    to_mxnet(())
    assert alive() is None


def test_gluon_learns_from_windows():
    mx.random.seed(0)
    network = mx.gluon.nn.Dense(4)
    network.initialize()
    trainer = mx.gluon.Trainer(network.collect_params(), "adam", {"learning_rate": 0.02})
    windows = Windows(np.sin(np.arange(9000) / 4), 48, 4)
    batches = shmloader.Loader(windows, 128, shuffle=True, num_workers=2, seed=0)
    for _ in range(3):
        for past, future in map(to_mxnet, batches):
            with mx.autograd.record():
                loss = mx.nd.square(network(past) - future).mean()
            loss.backward()
            trainer.step(1)
    assert loss.asscalar() < 0.01


def test_forking_and_exiting_while_the_engine_holds_batches():
    script = """
import mxnet as mx
from shmloader.integrations.mxnet import to_mxnet
from tests.frameworks.common import WIDTH, loader
weights = mx.nd.ones((WIDTH, WIDTH))
for _ in range(3):
    results = [mx.nd.dot(to_mxnet(rows), weights) for rows, _ in loader()]
"""
    run = python("-c", script)
    assert run.returncode == 0, run.stderr


def test_a_gluonts_estimator_trains(tmp_path):
    data = ListDataset([{"start": "2024", "target": np.arange(99) % 7}] * 5, freq="D")
    trainer = Trainer(epochs=2, num_batches_per_epoch=4, hybridize=False)
    estimator = DeepAREstimator(freq="D", prediction_length=3, trainer=trainer)
    parallelize(estimator, 2).train(data, data).serialize(tmp_path)
    forecasts = list(Predictor.deserialize(tmp_path).predict(data))
    assert np.isfinite([forecast.mean for forecast in forecasts]).sum() == 15


def test_an_estimator_may_write_to_its_series():
    entries = [{"start": "2024", "target": np.arange(600.0).reshape(3, 200)}]
    estimator = parallelize(GPVAREstimator(freq="D", prediction_length=4, target_dim=3), 1)
    data = estimator.create_transformation().apply(ListDataset(entries, "D", one_dim_target=False))
    with estimator.create_training_data_loader(data) as batches:
        assert next(iter(batches))["future_target_cdf"].shape == (32, 4, 3)


def test_the_open_files_example():
    output = python("examples/mxnet_open_files.py").stdout.splitlines()
    assert output[1].startswith("multiprocessing: FAILED")
    assert "shm_open failed" in output[1]
    assert output[2].startswith("shmloader: finished 60 steps")


def test_the_manuals_code():
    last = run_block("getting-started.md", "to_mxnet", loader=loader())["future"]
    assert last.asnumpy().tolist() == list(range(88, 96))
