"""The steps on which the self-checks compare actions with the installed torchvision or timm."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from torchvision import transforms as v1

from shmloader._accel.compare import difference
from shmloader._adapters.pillow import ops as pillow
from shmloader._adapters.pillow.examples import GREY, sample_image
from shmloader._adapters.pillow.lazy import lazy, lazy_view
from shmloader._adapters.torchvision import policies
from shmloader._adapters.torchvision.describe import StepClass, describe_step
from shmloader._adapters.torchvision.settings import V1, V2

_Mode = v1.InterpolationMode
_BICUBIC = {"interpolation": _Mode.BICUBIC}
_POLICIES = [((), {}), ((), {"interpolation": _Mode.BILINEAR, "fill": 9})] * 3
# For each name of a class, the arguments of a few instances.
_ARGUMENTS: dict[str, list[tuple[tuple[Any, ...], dict[str, Any]]]] = {
    "RandomApply": [(([v1.RandomVerticalFlip(1)], 0.5), {})] * 4,
    "Resize": [((17,), {}), (((9, 70),), _BICUBIC), ((20,), {"max_size": 22})],
    "CenterCrop": [((14,), {}), (((44, 12),), {})],
    "Pad": [(((1, 2, 3, 4), 9), {}), ((2,), {"padding_mode": "reflect"})],
    "RandomCrop": [((20,), {}), (((60, 30), (1, 2, 3, 4), True, 9), {}), (((41, 9),), {})],
    "RandomResizedCrop": [((16,), {}), (((20, 61),), _BICUBIC), ((9, (2, 3), (2, 3)), {})],
    "ColorJitter": [((0.6, 0.6, 0.6, 0.4), {})] * 3,
    "RandomGrayscale": [((0.5,), {})] * 4,
    "RandomSolarize": [((100,), {})] * 4,
    "GaussianBlur": [(((5, 9),), {})],
    "RandomErasing": [((0.9,), {}), ((1,), {"value": "random"})],
    "Normalize": [(((0.4,), (0.3,)), {})],
    **{f"Random{way}Flip": [((), {})] * 4 for way in ("Horizontal", "Vertical")},
    **{name: [((), {})] for name in ("ToTensor", "PILToTensor", "ToImage")},
    **dict.fromkeys(("RandAugment", "AutoAugment", "TrivialAugmentWide"), _POLICIES),
}
_TIMM_ERASING = [((1,), {"mode": "pixel", "max_count": 2, "device": "cpu"})]
# Random examples seldom meet a value on which two builds of Pillow round differently. So a step
# also needs the ops whose arithmetic it uses, whose examples are chosen for that.
_BLENDS = "ImageEnhance.Brightness", "ImageEnhance.Contrast", "ImageEnhance.Color"
_ARITHMETIC = {
    **dict.fromkeys(("Resize", "RandomResizedCrop"), ("Image.resize",)),
    "ColorJitter": _BLENDS,
    **dict.fromkeys(
        ("RandAugment", "AutoAugment", "TrivialAugmentWide"),
        (*_BLENDS, "ImageEnhance.Sharpness", "Image.transform"),
    ),
}


def examples(of: StepClass, on_tensor: bool) -> Iterator[tuple[list[Any], Any]]:
    """Lists of steps that end in one of this class, each with an image."""
    wants_floats = of.name in ("RandomErasing", "Normalize")
    before = [v1.ToTensor() if wants_floats else v1.PILToTensor()] if on_tensor else []
    rows = _ARGUMENTS.get(of.name, []) if of.module in (V1, V2) else []
    if of.module == "timm.data.random_erasing":
        rows = _TIMM_ERASING
    if of.name == "ToTensor" and of.module == V2:
        rows = []  # to make one warns
    for number, (arguments, options) in enumerate(rows):
        yield [*before, of.type(*arguments, **options)], sample_image(1 if number % 3 == 1 else 3)


def arithmetic_agrees(of: StepClass) -> bool:
    """For a step on a Pillow image."""
    if of.name == "RandomGrayscale":
        return GREY.refusal() is None
    if not all(map(pillow.adapter.agrees, _ARITHMETIC.get(of.name, ()))):
        return False
    return _ARGUMENTS.get(of.name) is not _POLICIES or _operations_agree(of)


def _operations_agree(of: StepClass) -> bool:
    """A few draws would not reach all of a policy's operations."""
    step = of.type(interpolation=_Mode.BILINEAR, fill=9)
    description = describe_step(step)
    for name in policies.OPERATIONS:
        fraction = 0.3 if of.module == V2 else 77.0
        magnitude = {"Posterize": 3.0, "Solarize": fraction}.get(
            name, -7.3 if name[0] in "TR" else 0.3
        )
        image = sample_image()
        if description is None or (view := lazy_view(image)) is None:
            return False
        description.action.apply(view, name, magnitude)
        if of.module == V1:
            theirs = v1.autoaugment._apply_op(image, name, magnitude, step.interpolation, step.fill)
        else:
            arguments = name, magnitude, step.interpolation, step._fill
            theirs = step._apply_image_or_video_transform(image, *arguments)
        if difference(theirs, lazy(view)):
            return False
    return True
