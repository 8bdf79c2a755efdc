"""The processors that work on tensors, which are the default."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image

from shmloader._accel import costs
from shmloader._accel.ops import ARGUMENTS
from shmloader._adapters.hugging_face.processors.backend import (
    MEAN,
    STD,
    Backend,
    Scaling,
    adapter,
    library,
    stacked,
)
from shmloader._adapters.pillow.lazy import any_view
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision.tensors.examples import images
from shmloader._adapters.torchvision.tensors.render import FUNCTIONAL, refusal, render
from shmloader._image import _native
from shmloader._image.sources import sample_pixels
from shmloader._image.view import View

_TO_DTYPE = f"{FUNCTIONAL}._misc:to_dtype_image"
_NORMALIZE = f"{FUNCTIONAL}._misc:normalize_image"


def _scale(processor: Any, image: Any, scaling: Scaling) -> Any:
    image = image if torch.is_tensor(image) else torch.tensor(image)
    return processor.rescale_and_normalize(image, *scaling[:2], True, *scaling[2:])


_BACKEND = Backend(
    "TorchvisionBackend",
    ("rescale_and_normalize", "normalize", "rescale", "_fuse_mean_std_and_rescale_factor"),
    _scale,
)


def _pillow_images() -> Iterator[tuple[Any, ...]]:
    for channels in 3, 1:
        for convert in False, True:
            image = Image.fromarray(sample_pixels(channels).squeeze())
            yield _BACKEND.processor, image, convert, None, None


@adapter.replaces(
    f"{_BACKEND.path}.process_image",
    "image processor: to tensor",
    _pillow_images,
    skips=("PIL.Image:Image.convert", "PIL.Image:Image.tobytes"),
)
def process_image(
    self: Any, image: Any, do_convert_rgb: Any, input_data_format: Any, device: Any, **kwargs: Any
) -> Any:
    """Decodes straight into planes. The library copies the pixels four times on its way there."""
    if not isinstance(image, Image.Image):
        return NotImplemented
    if image.size == (1, 1):  # the library leaves its channels last, and so does a later resize
        return NotImplemented
    if input_data_format is not None or device not in (None, "cpu"):
        return ARGUMENTS
    if not isinstance(view := any_view(image), View):
        return view
    if do_convert_rgb:
        view.set_channels(3)
    out = torch.empty(view.shape(planar=True), dtype=torch.uint8)
    view.render(as_array(out), _native.CHW)
    costs.save(costs.TENSOR_PIXEL * view.height * view.width)
    return out


def _batches() -> Iterator[tuple[Any, ...]]:
    for image in images()[:2]:
        yield _BACKEND.processor, image[None], True, 1 / 255, True, MEAN, STD


@adapter.replaces(
    f"{_BACKEND.path}.rescale_and_normalize",
    "image processor: normalize",
    _batches,
    skips=(_NORMALIZE, _TO_DTYPE),
)
def rescale_and_normalize(
    self: Any,
    images: Any,
    do_rescale: Any,
    rescale_factor: Any,
    do_normalize: Any,
    image_mean: Any,
    image_std: Any,
) -> Any:
    """For the models that have a `_preprocess` of their own."""
    if do_normalize is not True:
        return NotImplemented
    if (refused := refusal(images)) is not None:
        return refused
    scaling = Scaling(do_rescale, rescale_factor, image_mean, image_std)
    if not scaling.is_plain(images.shape[-3]) or not _BACKEND.scales_as_usual(self):
        return ARGUMENTS
    probe = _TO_DTYPE, (torch.float32,)
    return render(images, probe, dtype=torch.float32, values=_BACKEND.values(scaling))


@adapter.replaces(
    f"{_BACKEND.path}._preprocess",
    "image processor: batch",
    lambda: _BACKEND.examples(lambda pixels: torch.tensor(pixels.copy()), None, "pt"),
    skips=(_NORMALIZE,),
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
    disable_grouping: Any,
    return_tensors: Any,
    **kwargs: Any,
) -> Any:
    if return_tensors != "pt" or do_normalize is not True or do_pad or disable_grouping is False:
        return NotImplemented
    if type(images) is not list or not images or not all(_is_planar(each, 3) for each in images):
        return NotImplemented
    scaling = Scaling(do_rescale, rescale_factor, image_mean, image_std)
    if not scaling.is_plain(len(images[0])) or not _BACKEND.scales_as_usual(self):
        return ARGUMENTS
    parts = [image.unsqueeze(0) for image in images]
    if do_resize:
        parts = [self.resize(image=part, size=size, resample=resample) for part in parts]
    if do_center_crop:
        parts = [self.center_crop(part, crop_size) for part in parts]
    shape = 1, len(images[0]), *parts[0].shape[2:]
    if all(_is_planar(part, 4) and part.shape == shape for part in parts):
        return stacked([as_array(part)[0] for part in parts], _BACKEND.values(scaling), "pt")
    floats = [_scale(self, part, scaling)[0] for part in parts]
    return library("BatchFeature")(data={"pixel_values": floats}, tensor_type=return_tensors)


def _is_planar(image: Any, axes: int) -> bool:
    return refusal(image) is None and image.ndim == axes and image.stride(-1) == 1
