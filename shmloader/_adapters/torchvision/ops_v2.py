"""The functions of torchvision's v2 transforms on Pillow images, as they run during a fetch."""

from __future__ import annotations

from typing import Any

import torch
from PIL import Image
from torchvision.transforms import v2

from shmloader._accel.compare import by_result
from shmloader._accel.ops import ARGUMENTS, Adapter
from shmloader._accel.watch import watch
from shmloader._adapters.pillow.arguments import are_numbers
from shmloader._adapters.pillow.examples import IMAGE_CLASS, on_images, sample_image
from shmloader._adapters.pillow.lazy import lazy, lazy_view
from shmloader._adapters.torchvision import ops_v1
from shmloader._adapters.torchvision.describe import unusual_torch
from shmloader._adapters.torchvision.pipeline import Pipeline
from shmloader._adapters.torchvision.settings import V2
from shmloader._adapters.torchvision.with_targets import run_with_targets

adapter = Adapter(IMAGE_CLASS, unless=unusual_torch)


@adapter.replaces(
    f"{V2}:Compose.forward",
    "Compose",
    lambda: [(v2.Compose([v2.Compose([v2.ToImage()]), torch.neg]), sample_image())],
    compare=ops_v1.compare_compose,
    counted=False,
)
def compose(self: Any, *inputs: Any) -> Any:
    if not inputs or not self.transforms:
        return NotImplemented
    watch.refresh_within_fetch()
    if len(inputs) == 1 and isinstance(inputs[0], Image.Image | torch.Tensor):
        return Pipeline(inputs[0]).run(self.transforms).real()
    return run_with_targets(self.transforms, inputs)


@adapter.replaces(
    f"{V2}.functional._misc:_gaussian_blur_image_pil",
    "GaussianBlur",
    ops_v1.BLURS,
    compare=by_result(tolerance=1),
)
def gaussian_blur(image: Any, kernel_size: Any, sigma: Any = None) -> Any:
    return ops_v1.gaussian_blur(image, kernel_size, sigma)


@adapter.replaces(
    f"{V2}.functional._color:_permute_channels_image_pil",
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
