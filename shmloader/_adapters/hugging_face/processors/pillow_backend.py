"""The processors that work on numpy arrays, whose names end in Pil."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shmloader._accel.ops import ARGUMENTS
from shmloader._adapters.hugging_face.processors.backend import (
    Backend,
    Scaling,
    adapter,
    library,
    stacked,
)
from shmloader._adapters.pillow.arguments import is_size
from shmloader._image.sources import ArraySource, sample_pixels
from shmloader._image.view import FILTERS, View

_FIRST = "channels_first"


def _scale(processor: Any, image: Any, scaling: Scaling) -> Any:
    image = processor.rescale(image, scaling.factor) if scaling.rescales else image
    return processor.normalize(image, scaling.mean, scaling.std)


_BACKEND = Backend("PilBackend", ("normalize", "rescale"), _scale)


def _holds_bytes(image: Any) -> bool:
    """Whether it is channels x height x width."""
    if type(image) is not np.ndarray or image.dtype != np.uint8 or image.ndim != 3:
        return False
    return len(image) in (1, 3) and min(image.shape[1:]) > 1


def _resizes() -> Iterator[tuple[Any, ...]]:
    image, first = sample_pixels().transpose(2, 0, 1), library("ChannelDimension").FIRST
    for resample in FILTERS:
        for size in (23, 17), (9, 70):  # Pillow's order of passes depends on the size
            yield image, size, resample, None, first, True, first


@adapter.replaces(
    "transformers.image_transforms:resize",
    "image processor: resize",
    _resizes,
    skips=("PIL.Image:Image.resize", "PIL.Image:Image.tobytes"),
)
def resize(
    image: Any,
    size: Any,
    resample: Any,
    reducing_gap: Any,
    data_format: Any,
    return_numpy: Any,
    input_data_format: Any,
) -> Any:
    """Resizes the array itself. The library copies it into a Pillow image, and out again."""
    if not _holds_bytes(image) or len(image) != 3 or return_numpy is not True:
        return NotImplemented
    if not data_format == input_data_format == _FIRST or reducing_gap is not None:
        return NotImplemented
    if not is_size(size) or not isinstance(resample, int) or resample not in FILTERS:
        return ARGUMENTS
    view = View(ArraySource(image.transpose(1, 2, 0), borrowed=True))
    view.resize(int(size[0]), int(size[1]), FILTERS[resample], False)
    return view.array().transpose(2, 0, 1)


@adapter.replaces(
    f"{_BACKEND.path}._preprocess",
    "image processor: batch",
    lambda: _BACKEND.examples(np.asarray, "np"),
)
def preprocess(
    self: Any,
    images: Any,
    do_resize: Any,
    size: Any,
    resample: Any,
    do_center_crop: Any,
    crop_size: Any,
    do_rescale: Any,
    rescale_factor: Any,
    do_normalize: Any,
    image_mean: Any,
    image_std: Any,
    do_pad: Any,
    pad_size: Any,
    return_tensors: Any,
    **kwargs: Any,
) -> Any:
    if return_tensors not in ("pt", "np") or do_normalize is not True or do_pad:
        return NotImplemented
    if type(images) is not list or not images or not all(map(_holds_bytes, images)):
        return NotImplemented
    scaling = Scaling(do_rescale, rescale_factor, image_mean, image_std)
    if not scaling.is_plain(len(images[0])) or not _BACKEND.scales_as_usual(self):
        return ARGUMENTS
    parts = []
    for image in images:
        part = self.resize(image=image, size=size, resample=resample) if do_resize else image
        parts.append(self.center_crop(part, crop_size) if do_center_crop else part)
    shape = len(images[0]), *parts[0].shape[1:]
    if all(_holds_bytes(part) and part.shape == shape for part in parts):
        return stacked(parts, _BACKEND.values(scaling), return_tensors)
    floats = [_scale(self, part, scaling) for part in parts]
    return library("BatchFeature")(data={"pixel_values": floats}, tensor_type=return_tensors)
