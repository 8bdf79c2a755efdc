"""Every workload, by the name that the manual gives it."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from bench.libraries import forecasting, graphs, vision
from bench.libraries.workload import Setting, Workload


class Library(NamedTuple):
    """`distribution` is the name that pip knows it by, and importing `module` loads it."""

    distribution: str
    module: str
    build: Callable[[Setting], Workload]


LIBRARIES = {
    "timm": Library("timm", "timm.data", vision.timm),
    "timm, multi-epoch loader": Library("timm", "timm.data", vision.timm_multi_epoch),
    "ultralytics": Library("ultralytics", "ultralytics.data", vision.ultralytics),
    "MONAI": Library("monai", "monai", vision.monai),
    "torch_geometric": Library("torch_geometric", "torch_geometric", graphs.torch_geometric),
    "fastai": Library("fastai", "fastai.vision.all", vision.fastai),
    "WebDataset": Library("webdataset", "webdataset", vision.webdataset),
    "pytorch-forecasting": Library(
        "pytorch-forecasting", "pytorch_forecasting", forecasting.pytorch_forecasting
    ),
    "darts": Library("darts", "darts.models.forecasting.dlinear", forecasting.darts),
    "neuralforecast": Library("neuralforecast", "neuralforecast", forecasting.neuralforecast),
}
