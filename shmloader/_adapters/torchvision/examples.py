"""Checks a native step against the installed torchvision or timm: the result and the draws."""

from __future__ import annotations

import random
import types
from collections.abc import Callable
from typing import Any

import torch
from torchvision import transforms as v1

from shmloader._accel.compare import difference
from shmloader._adapters.pillow.examples import sample_image
from shmloader._adapters.torchvision.describe import V1, V2, Known
from shmloader._adapters.torchvision.draws import private_generator, torch_dice
from shmloader._adapters.torchvision.erasing import draw_timm

_BICUBIC = {"interpolation": v1.InterpolationMode.BICUBIC}
# For each name of a class, the arguments of a few instances. Steps on values need none: their own
# code makes the table.
_EXAMPLES: dict[str, list[tuple[tuple[Any, ...], dict[str, Any]]]] = {
    "RandomApply": [(([v1.RandomVerticalFlip(1)], 0.5), {})] * 4,
    "Resize": [((17,), {}), (((9, 50),), _BICUBIC), ((20,), {"max_size": 22})],
    "CenterCrop": [((14,), {}), (((34, 12),), {})],
    "Pad": [(((1, 2, 3, 4), 9), {}), ((2,), {"padding_mode": "reflect"})],
    "RandomCrop": [((20,), {}), (((40, 30), (1, 2, 3, 4), True, 9), {}), (((29, 9),), {})],
    "RandomResizedCrop": [((16,), {}), (((20, 41),), _BICUBIC), ((9, (2, 3), (2, 3)), {})],
    "RandomHorizontalFlip": [((), {})] * 4,
    "RandomVerticalFlip": [((), {})] * 4,
    "ColorJitter": [((0.6, 0.6, 0.6, 0.4), {})] * 3,
    "RandomGrayscale": [((0.5,), {})] * 4,
    "RandomSolarize": [((100,), {})] * 4,
    "GaussianBlur": [(((5, 9),), {})],
    "RandomErasing": [((0.9,), {}), ((1,), {"value": "random"})],
}


def same_result(theirs: Any, ours: Any, tolerance: int = 0) -> bool:
    return not difference(theirs, ours, tolerance=tolerance, ignore=["strides", "ability to grow"])


def agree(
    step_type: type, entry: Known, on_tensor: bool, natively: Callable[[Any, Any], Any]
) -> bool:
    """`natively(steps, image)` runs a list of steps."""
    tolerance = int(entry.kind == "GaussianBlur")
    before = [v1.ToTensor() if entry.kind == "Erase" else v1.PILToTensor()] if on_tensor else []
    if entry.kind == "Erase" and entry.library not in (V1, V2):
        return _timm_erases_alike(step_type)
    for seed, (arguments, options) in enumerate(_EXAMPLES.get(entry.name, ())):
        steps = [*before, step_type(*arguments, **options)]
        real, noted = (sample_image(1 if seed % 3 == 1 else 3) for _ in range(2))
        with private_generator(seed) as their_generator:
            theirs = v1.Compose(steps)(real)
        with private_generator(seed) as our_generator:
            ours = natively(steps, noted)
        same_draws = torch.equal(their_generator.get_state(), our_generator.get_state())
        if not (same_draws and same_result(theirs, ours, tolerance)):
            return False
    return True


def _timm_erases_alike(step_type: Any) -> bool:
    theirs, ours = torch.zeros(3, 20, 20), torch.zeros(3, 20, 20)
    with private_generator(0):
        theirs = _with_private_random(step_type)(theirs)
    with private_generator(0):
        writes = draw_timm(_with_private_random(step_type), ours.shape, ours.dtype, torch_dice())
    for index, value in writes:
        ours[index] = value
    return torch.equal(theirs, ours)


def _with_private_random(step_type: Any) -> Any:
    """timm's step draws from `random`, so this one runs a copy of its code with another one."""
    step, erase = step_type(1, mode="pixel", max_count=2, device="cpu"), step_type._erase
    names = {**erase.__globals__, "random": random.Random(0)}
    step._erase = types.FunctionType(erase.__code__, names).__get__(step)
    return step
