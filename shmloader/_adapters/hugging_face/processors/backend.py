"""What the two backends share: rescaling and normalising as one table, and writing a batch."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shmloader._accel import costs
from shmloader._accel.ops import Adapter
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.torch_tensors import as_array, interception
from shmloader._image import _native
from shmloader._image.sources import sample_pixels
from shmloader._image.values import RAMP, Values

MODULE = "transformers.image_processing_backends"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

adapter = Adapter(unless=interception)


def library(name: str) -> Any:
    return getattr(sys.modules[MODULE], name)


class Scaling(NamedTuple):
    rescales: bool
    factor: float
    mean: tuple[float, ...]
    std: tuple[float, ...]

    def is_plain(self, channels: int) -> bool:
        if not all(type(each) is tuple and len(each) == channels for each in (self.mean, self.std)):
            return False
        if not all(type(each) in (int, float) for each in (self.factor, *self.mean, *self.std)):
            return False
        return type(self.rescales) is bool and channels in (1, 3) and all((self.factor, *self.std))


class Backend:
    """`scale(processor, image, scaling)` rescales and normalises with the library's `methods`."""

    def __init__(self, name: str, methods: Sequence[str], scale: Callable[..., Any]) -> None:
        self.path, self.scale = f"{MODULE}:{name}", scale
        self._name, self._methods = name, methods
        self.values = functools.lru_cache(maxsize=16)(self._values)

    @functools.cached_property
    def processor(self) -> Any:
        return library(self._name)()

    def scales_as_usual(self, processor: Any) -> bool:
        """A model's own class may give those methods another meaning."""
        kind, usual = type(processor), library(self._name)
        return all(
            name not in vars(processor) and getattr(kind, name) is getattr(usual, name)
            for name in self._methods
        )

    def _values(self, scaling: Scaling) -> Values:
        """What the library's own code makes of each level."""
        with stock_libraries():
            table = self.scale(self.processor, RAMP[: len(scaling.mean), None], scaling)
        entries = np.broadcast_to(np.asarray(table)[:, 0], (3, 256))
        # The backend on torchvision folds the factor into the means and deviations.
        folded = np.float32(1 / scaling.factor if scaling.rescales else 1)
        return Values.of(entries, *(np.array([scaling.mean, scaling.std], np.float32) * folded))

    def examples(self, convert: Callable[[Any], Any], *last: Any) -> Iterator[tuple[Any, ...]]:
        """For `_preprocess`, whose `last` arguments differ between the backends."""
        images = [convert(sample_pixels().transpose(2, 0, 1)[:, ::step]) for step in (1, -2)]
        size = library("SizeDict")
        geometry = True, size(shortest_edge=30), 3, True, size(height=21, width=26)
        scaling = True, 1 / 255, True, MEAN, STD
        yield self.processor, images, *geometry, *scaling, False, None, *last


def stacked(images: Sequence[NDArray[np.uint8]], values: Values, tensor_type: str) -> Any:
    """A `BatchFeature`. The library would first give each image floats of its own."""
    shape = len(images), *images[0].shape
    if tensor_type == "pt":
        batch: Any = torch.empty(shape, dtype=torch.float32)
        out = as_array(batch)
    else:
        out = batch = np.empty(shape, np.float32)
    for image, row in zip(images, out, strict=True):
        _native.apply(image.transpose(1, 2, 0), (), row, _native.CHW, values.table, values.formula)
    costs.save(costs.TENSOR * len(images) + costs.TENSOR_PIXEL * out.size)
    return library("BatchFeature")(data={"pixel_values": batch}, tensor_type=tensor_type)
