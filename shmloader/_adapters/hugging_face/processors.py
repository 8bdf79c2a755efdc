"""The first and last steps of transformers' image processors on torchvision.

Between them the processors call torchvision's kernels, which have replacements of their own.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import torch
from PIL import Image

from shmloader._accel import costs
from shmloader._accel.guards import find
from shmloader._accel.ops import ARGUMENTS, Adapter
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.pillow.lazy import any_view
from shmloader._adapters.torch_tensors import as_array, interception
from shmloader._adapters.torchvision.tensors.examples import images
from shmloader._adapters.torchvision.tensors.render import FUNCTIONAL, refusal, render
from shmloader._image import _native
from shmloader._image.sources import sample_pixels
from shmloader._image.values import RAMP, Values
from shmloader._image.view import View

_BACKEND = "transformers.image_processing_backends:TorchvisionBackend"
_TO_DTYPE = f"{FUNCTIONAL}._misc:to_dtype_image"
# A model's own class may give these another meaning.
_HELPERS = "normalize", "rescale", "_fuse_mean_std_and_rescale_factor"

adapter = Adapter(unless=interception)


@functools.cache
def _plain_processor() -> Any:
    return find(_BACKEND)()


def _pillow_images() -> Iterator[tuple[Any, ...]]:
    for channels in 3, 1:
        for convert in False, True:
            image = Image.fromarray(sample_pixels(channels).squeeze())
            yield _plain_processor(), image, convert, None, None


@adapter.replaces(
    f"{_BACKEND}.process_image",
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
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    for image in images()[:2]:
        yield _plain_processor(), image[None], True, 1 / 255, True, mean, std


@adapter.replaces(
    f"{_BACKEND}.rescale_and_normalize",
    "image processor: normalize",
    _batches,
    skips=(f"{FUNCTIONAL}._misc:normalize_image", _TO_DTYPE),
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
    if do_normalize is not True:
        return NotImplemented
    if (refused := refusal(images)) is not None:
        return refused
    backend, kind, channels = find(_BACKEND), type(self), images.shape[-3]
    if any(
        name in vars(self) or getattr(kind, name) is not getattr(backend, name) for name in _HELPERS
    ):
        return ARGUMENTS
    settings = image_mean, image_std
    if not all(type(each) is tuple and len(each) == channels for each in settings):
        return ARGUMENTS
    numbers = rescale_factor, *image_mean, *image_std
    if type(do_rescale) is not bool or not all(type(each) in (int, float) for each in numbers):
        return ARGUMENTS
    values = _values(do_rescale, rescale_factor, image_mean, image_std)
    return render(images, (_TO_DTYPE, (torch.float32,)), dtype=torch.float32, values=values)


@functools.lru_cache(maxsize=16)
def _values(
    rescales: bool, factor: float, mean: tuple[float, ...], std: tuple[float, ...]
) -> Values:
    """What the library's own code makes of each level."""
    ramp = torch.tensor(RAMP[: len(mean), None])
    with stock_libraries():
        table = _plain_processor().rescale_and_normalize(ramp, rescales, factor, True, mean, std)
    scale = 1 / factor if rescales else 1
    guesses = [(torch.tensor(each) * scale).tolist() for each in (mean, std)]
    return Values.of(as_array(table[:, 0].expand(3, 256)), *guesses)
