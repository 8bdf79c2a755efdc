"""The checks of one library. Libraries patch Pillow and torch, so each runs in its own process."""

import dataclasses
import importlib
import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

import shmloader
from bench.libraries import forecasting, graphs, vision
from bench.libraries.catalogue import LIBRARIES
from bench.libraries.workload import Setting, stats_of, stay_offline
from tests.integrations.common import assert_carried
from tests.support import SHARED, assert_same, seed_everything
from tests.vision.pictures import make_folder


def prepare(scale=1 / 3):
    """The setting for a process whose working directory is a scratch folder."""
    scratch, photographs = Path.cwd(), SHARED / "data" / "flowers"
    stay_offline(scratch)
    if not photographs.exists():
        make_folder(photographs := scratch / "photographs")
    return Setting(photographs, scratch, workers=2, scale=scale)


def with_and_without(run):
    """`run()` on torch and then on shmloader, where none of shmloader's warnings may appear."""
    results = []
    for ours in (False, True):
        if ours:
            shmloader.enable()
        strictly()
        seed_everything(1)
        results.append(run())
    shmloader.disable()
    return results


def strictly():
    """Call it after the imports, since libraries change the filters."""
    warnings.simplefilter("error", shmloader.DataWarning)
    warnings.filterwarnings("error", "shmloader")


def contents(value):
    """Containers that have no equality of their own, opened; every type is kept."""
    if hasattr(value, "to_dict") and hasattr(value, "edge_index"):
        return [type(value), contents(value.to_dict())]
    if isinstance(value, torch.Tensor):
        # MONAI's tensors note the transforms that made them, with those objects' addresses.
        noted = [
            [step["class"] for step in steps] for steps in getattr(value, "applied_operations", ())
        ]
        return [type(value), noted, value.as_subclass(torch.Tensor).clone()]
    if dataclasses.is_dataclass(value):
        return [type(value), [contents(getattr(value, f.name)) for f in dataclasses.fields(value)]]
    if isinstance(value, Mapping):
        return [type(value), {key: contents(item) for key, item in value.items()}]
    if isinstance(value, list | tuple):
        return [type(value), [contents(item) for item in value]]
    if hasattr(value, "to_numpy"):
        return [type(value), np.asarray(value)]
    if isinstance(value, str):
        return Path(value).name  # each run has a folder of its own
    return value


def same_batches(name, setting):
    def two_epochs():
        workload = LIBRARIES[name].build(setting)
        return workload, [contents(batch) for _ in range(2) for batch in workload.batches]

    (_, expected), (workload, got) = with_and_without(two_epochs)
    assert len(expected) >= 4
    assert_same(got, expected)
    assert_carried(stats_of(workload.loader), len(got))


def same_weights(name, setting):
    (expected, _), (got, loader) = with_and_without(lambda: TRAINING[name](setting))
    assert_same(dict(got.state_dict()), dict(expected.state_dict()))
    assert_carried(stats_of(loader), 2)


def train_pytorch_forecasting(setting):
    import lightning
    from pytorch_forecasting import NBeats

    loader = forecasting.pytorch_forecasting(setting).loader
    model = NBeats.from_dataset(loader.dataset, widths=[8, 8])
    lightning.Trainer(max_epochs=2, limit_train_batches=3, **forecasting.QUIET).fit(model, loader)
    return model, loader


def train_fastai(setting):
    from fastai.vision.all import Learner

    loaders = vision.fastai_loaders(setting, 16)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 16 * 16, loaders.c))
    learner = Learner(loaders, model)
    with learner.no_bar(), learner.no_logging():
        learner.fit(2)
    return model, loaders.train.fake_l


def train_ultralytics(setting):
    """The second epoch has no mosaics, for which the trainer resets its loader."""
    from ultralytics import YOLO
    from ultralytics.utils import SETTINGS, USER_CONFIG_DIR

    SETTINGS.update(sync=False, raytune=False)
    (USER_CONFIG_DIR / "Arial.ttf").touch()  # or it would be downloaded
    images = vision.detection_folder(setting, 16)
    described = images.with_name("data.yaml")
    described.write_text(f"train: {images}\nval: {images}\nnames: [one, other]\n")
    model = YOLO("yolo11n.yaml")
    # Without a GPU the trainer would use no workers.
    model.add_callback("on_pretrain_routine_start", lambda t: setattr(t.args, "workers", 2))
    brief = {"epochs": 2, "close_mosaic": 1, "batch": 4, "nbs": 4, "imgsz": 64, "device": "cpu"}
    model.train(data=str(described), amp=False, plots=False, project=str(images.parent), **brief)
    return model.trainer.model, model.trainer.train_loader


TRAINING = {
    "ultralytics": train_ultralytics,
    "fastai": train_fastai,
    "pytorch-forecasting": train_pytorch_forecasting,
    "darts": partial(forecasting.fit_darts, steps=4),
    "neuralforecast": partial(forecasting.fit_neuralforecast, steps=4),
}


def everything(name):
    setting = prepare()
    importlib.import_module(LIBRARIES[name].module)  # before seeding: fastai draws as it loads
    same_batches(name, setting)
    if name in TRAINING:
        same_weights(name, setting)


def monais_threads():
    prepare()
    from monai.data import ThreadDataLoader

    shmloader.enable()
    loader = ThreadDataLoader(list(range(4)), batch_size=2, num_workers=2, use_thread_workers=True)
    with pytest.warns(RuntimeWarning, match="leaves this ThreadDataLoader to torch"):
        assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3]]


def large_graphs(ours):
    """Each batch holds 80 MB. Prints their sums."""
    if ours:
        shmloader.enable()
    importlib.import_module("torch_geometric")
    seed_everything(1)
    workload = graphs.torch_geometric(prepare(1 / 32), nodes=4000, batch_size=32)
    strictly()
    print(
        [(int(b.edge_index.sum()), float(b.x.sum(dtype=torch.float64))) for b in workload.batches]
    )
    if ours:
        assert_carried(workload.loader.stats(), 4)
