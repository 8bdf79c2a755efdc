"""Runs v2's steps on an image with its mask or boxes, as several arguments or in one container.

Each step runs as it is, on lazy images. Only neighbouring conversions are joined into one pass.
"""

from __future__ import annotations

import copy
import itertools
from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.v2._transform import tree_flatten, tree_unflatten

from shmloader._accel.compare import against, report
from shmloader._accel.fast_paths import ran
from shmloader._accel.thread import current, stock_libraries
from shmloader._adapters.pillow.lazy import any_view, lazy
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision.describe import Description, describe_step
from shmloader._adapters.torchvision.image_types import ImageType, start
from shmloader._adapters.torchvision.settings import V2, Conversion
from shmloader._image.view import View

_NAME = "conversion with masks or boxes"
_MOST_TYPES = 64
_types: dict[Any, ImageType] = {}


def run_with_targets(steps: Sequence[Any], inputs: Sequence[Any]) -> Any:
    unpack = len(inputs) > 1
    sample = inputs if unpack else inputs[0]
    for converts, group in itertools.groupby(steps, _converts):
        sample = (_convert if converts else _call)(list(group), sample, unpack)
    return sample


def _converts(step: Any) -> bool:
    found: Description | None = describe_step(step)
    if found is None or type(found.action) is not Conversion or found.of.module != V2:
        return False
    dtype = vars(step).get("dtype")
    dtypes = dtype.values() if isinstance(dtype, dict) else [dtype]
    return found.of.guard.holds() and not any(getattr(each, "is_complex", False) for each in dtypes)


def _call(steps: Any, sample: Any, unpack: bool) -> Any:
    for step in steps:
        sample = step(*sample) if unpack else step(sample)
    return sample


def _convert(steps: list[Any], sample: Any, unpack: bool) -> Any:
    """The steps get a ramp of all byte values for each image, so their own code decides on it."""
    leaves, structure = tree_flatten(sample)
    found = {at: any_view(leaf) for at, leaf in enumerate(leaves) if isinstance(leaf, Image.Image)}
    views = {at: view for at, view in found.items() if isinstance(view, View)}
    if not views:
        return _call(steps, sample, unpack)
    ramps = [
        start(views[at].channels).ramp if at in views else leaf for at, leaf in enumerate(leaves)
    ]
    # A step may change a tensor in place.
    spare = (
        [copy.deepcopy(leaf) if torch.is_tensor(leaf) else leaf for leaf in leaves]
        if current.verifying
        else None
    )
    with stock_libraries():
        results, result_structure = tree_flatten(
            _call(steps, tree_unflatten(ramps, structure), unpack)
        )
    for at, view in views.items():
        results[at] = (
            leaves[at] if results[at] is ramps[at] else _like_ramp(results[at], view, steps)
        )
    ran(_NAME, len(views))
    if spare is not None:

        def by_library() -> list[Any]:
            theirs = tree_flatten(_call(steps, tree_unflatten(spare, structure), unpack))[0]
            return [theirs[at] for at in views]

        report(_NAME, against(by_library, [results[at] for at in views]))
    return tree_unflatten(results, result_structure)


def _like_ramp(ramp: Any, view: View, steps: list[Any]) -> Any:
    if isinstance(ramp, Image.Image):
        view.set_channels(len(ramp.mode))
        return lazy(view)
    plain = ramp.as_subclass(torch.Tensor)
    key = type(ramp), plain.dtype, plain.stride(), as_array(plain).tobytes()
    if (held := _types.get(key)) is None:
        if len(_types) > _MOST_TYPES:
            _types.clear()
        actions = [found.action for found in map(describe_step, steps) if found]
        last = next((each for each in reversed(actions) if each.mean), None)
        held = _types[key] = ImageType(ramp, last.mean, last.std) if last else ImageType(ramp)
    view.set_channels(held.channels)
    return held.tensor(view)
