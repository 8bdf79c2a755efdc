"""The functions of torchvision's v2 transforms, as they run during a fetch."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torchvision.transforms import v2
from torchvision.transforms.v2 import _transform

from shmloader._accel.compare import by_result
from shmloader._accel.fast_paths import ran
from shmloader._accel.ops import ARGUMENTS, Adapter
from shmloader._accel.thread import stock_libraries
from shmloader._adapters.pillow.arguments import are_numbers
from shmloader._adapters.pillow.examples import IMAGE_CLASS, on_images, sample_image
from shmloader._adapters.pillow.lazy import any_view, lazy, lazy_view
from shmloader._adapters.torch_tensors import interception
from shmloader._adapters.torchvision import masks, ops_v1
from shmloader._adapters.torchvision.describe import Description, describe
from shmloader._adapters.torchvision.forms import Form, start
from shmloader._adapters.torchvision.pipeline import Pipeline
from shmloader._image.view import View

adapter = Adapter(IMAGE_CLASS, unless=interception)
replaces = adapter.replaces

_MOST_FORMS = 64
_KERNELS = "torchvision.transforms.v2.functional"


@replaces(
    "torchvision.transforms.v2:Compose.forward",
    "Compose",
    lambda: [(v2.Compose([v2.Compose([v2.ToImage()]), torch.neg]), sample_image())],
    compare=ops_v1.once,
    counted=False,
)
def compose(self: Any, *inputs: Any) -> Any:
    if not inputs or not self.transforms:
        return NotImplemented
    if len(inputs) == 1 and isinstance(inputs[0], Image.Image | torch.Tensor):
        return Pipeline(inputs[0]).run(self.transforms).real()
    return _run_jointly(self.transforms, inputs)


def _run_jointly(steps: Sequence[Any], inputs: Sequence[Any]) -> Any:
    """For an image with its mask or boxes, as several arguments or in one container.

    Each step runs as it is, on lazy images. Only neighbouring conversions are joined.
    """
    unpack = len(inputs) > 1
    sample = inputs if unpack else inputs[0]
    for converts, group in itertools.groupby(describe(*steps), _converts):
        run = list(group)
        sample = _convert(run, sample, unpack) if converts else _call(run, sample, unpack)
    return sample


def _converts(description: Description) -> bool:
    return description.kind == "values" and isinstance(description.step, v2.Transform)


def _call(run: list[Description], sample: Any, unpack: bool) -> Any:
    for description in run:
        sample = description.step(*sample) if unpack else description.step(sample)
    return sample


def _convert(run: list[Description], sample: Any, unpack: bool) -> Any:
    """The steps get the sample with a ramp for each image, so their own code decides its fate."""
    if not all(map(_gives_real_numbers, run)):
        return _call(run, sample, unpack)
    leaves, structure = _transform.tree_flatten(sample)
    views: dict[int, View] = {}
    for position, leaf in enumerate(leaves):
        if isinstance(leaf, Image.Image) and isinstance(view := any_view(leaf), View):
            views[position] = view
    ramps = [
        start(views[at].channels).ramp if at in views else leaves[at] for at in range(len(leaves))
    ]
    with stock_libraries():
        converted = _call(run, _transform.tree_unflatten(ramps, structure), unpack)
    results, structure = _transform.tree_flatten(converted)
    for position, view in views.items():
        if results[position] is ramps[position]:
            results[position] = leaves[position]
        else:
            results[position] = _like_ramp(results[position], view, run)
    ran("conversion with masks or boxes", len(views))
    return _transform.tree_unflatten(results, structure)


def _gives_real_numbers(description: Description) -> bool:
    dtype = vars(description.step).get("dtype")
    dtypes = dtype.values() if isinstance(dtype, dict) else [dtype]
    return not any(each is not None and each.is_complex for each in dtypes)


_forms: dict[Any, Form] = {}


def _like_ramp(ramp: Any, view: View, run: list[Description]) -> Any:
    if isinstance(ramp, Image.Image):
        view.set_channels(len(ramp.mode))
        return lazy(view)
    plain = ramp.as_subclass(torch.Tensor)
    content = plain.flatten().view(torch.uint8).numpy().tobytes()
    key = type(ramp), plain.dtype, plain.stride(), content
    if (form := _forms.get(key)) is None:
        if len(_forms) > _MOST_FORMS:
            _forms.clear()
        settings = {name: value for each in run for name, value in each.options.items()}
        form = _forms[key] = Form(ramp, settings.get("mean", (0,)), settings.get("std", (1,)))
    view.set_channels(form.channels)
    return form.tensor(view)


replaces(f"{_KERNELS}._geometry:_resize_mask_dispatch", "mask resize", masks.RESIZES)(masks.resize)
replaces(f"{_KERNELS}._geometry:_resized_crop_mask_dispatch", "mask resize", masks.CROPS)(
    masks.resized_crop
)


@replaces(
    f"{_KERNELS}._misc:_gaussian_blur_image_pil",
    "GaussianBlur",
    ops_v1.BLURS,
    compare=by_result(tolerance=1),
)
def gaussian_blur(image: Any, kernel_size: Any, sigma: Any = None) -> Any:
    return ops_v1.gaussian_blur(image, kernel_size, sigma)


@replaces(
    f"{_KERNELS}._color:_permute_channels_image_pil",
    "permute_channels",
    on_images(([2, 0, 1],)),
)
def permute_channels(image: Any, permutation: Any) -> Any:
    order = permutation.tolist() if type(permutation) is torch.Tensor else permutation
    if image.mode != "RGB":
        return NotImplemented
    if not are_numbers(order, 3, (int,)) or sorted(order) != [0, 1, 2]:
        return ARGUMENTS
    if (view := lazy_view(image)) is None:
        return NotImplemented
    view.add("permute", tuple(order))
    view.info = dict
    return lazy(view)
