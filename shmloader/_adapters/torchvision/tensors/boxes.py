"""RandomIoUCrop's search for a crop. torchvision spends some thirty torch calls on each of its
dozens of trials, which takes longer than all the work on the image.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

from shmloader._accel import costs
from shmloader._accel.compare import against, is_handed_back
from shmloader._accel.guards import find
from shmloader._accel.ops import ARGUMENTS
from shmloader._accel.thread import current
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision.draws import private_generator
from shmloader._adapters.torchvision.tensors.render import DTYPE, KIND, PRECISION, adapter

_V2 = "torchvision.transforms.v2"
_UPRIGHT = [tv_tensors.BoundingBoxFormat[name] for name in ("XYXY", "XYWH", "CXCYWH")]
# The dtype in which torch takes halves and quotients of each.
_REALS = {torch.float32: np.float32, torch.int64: np.float32, torch.float64: np.float64}
_EXACT_IN_FLOAT32 = 1 << 24


def _examples() -> Iterator[tuple[Any, ...]]:
    corners = torch.tensor([[3.3, 4.1, 40.7, 30.2], [20.5, 10.9, 58.1, 47.3], [0, 0, 9, 9]])
    for data, options in (corners, [0.5]), (corners.long(), [0.1]), (corners, [1.0]):
        make_boxes: Any = tv_tensors.BoundingBoxes
        boxes = make_boxes(data, format="XYXY", canvas_size=(50, 60))
        yield v2.RandomIoUCrop(sampler_options=options, trials=3), [boxes]


def _compare(stock: Any, fast: Any, *arguments: Any) -> tuple[Any, str | None]:
    """Both start from one state of the generator, and must leave it in one state."""
    shared = contextlib.nullcontext(torch.default_generator)
    with private_generator(0) if current.checking else shared as generator:
        before = generator.get_state()
        ours = fast(*arguments)
        if is_handed_back(ours):
            return ours, None
        after = generator.get_state()
        generator.set_state(before)
        return ours, against(lambda: (stock(*arguments), generator.get_state()), (ours, after))


@adapter.replaces(
    f"{_V2}._geometry:RandomIoUCrop.make_params",
    "RandomIoUCrop",
    _examples,
    compare=_compare,
)
def make_params(self: Any, flat_inputs: Any) -> Any:
    if type(self) is not v2.RandomIoUCrop or type(self.options) not in (list, tuple):
        return ARGUMENTS
    limits = self.min_scale, self.max_scale, self.min_aspect_ratio, self.max_aspect_ratio
    if not all(type(number) in (int, float) for number in (*limits, *self.options)):
        return ARGUMENTS
    # These two of the library's functions raise as they do at the same point of its own code.
    height, width = find(f"{_V2}._geometry:query_size")(flat_inputs)
    boxes = find(f"{_V2}._geometry:get_bounding_boxes")(flat_inputs)
    plain = boxes.as_subclass(torch.Tensor)
    if type(boxes) is not tv_tensors.BoundingBoxes or not plain.is_cpu or plain.requires_grad:
        return KIND
    if plain.dtype not in _REALS:
        return DTYPE
    if torch.get_default_dtype() is not torch.float32:
        return PRECISION
    sides_fit = all(type(side) is int and 0 < side < _EXACT_IN_FLOAT32 for side in (height, width))
    if boxes.format not in _UPRIGHT or plain.shape[1:] != (4,) or not sides_fit:
        return ARGUMENTS
    if not 0 <= self.min_scale <= self.max_scale <= 1:
        return ARGUMENTS
    corners = v2.functional.convert_bounding_box_format(plain, boxes.format, _UPRIGHT[0])
    with np.errstate(all="ignore"):
        return _search(self, height, width, _Boxes(corners))


class _Boxes:
    """Each operation has the dtype that it has in torch, so comparisons fall the same way."""

    def __init__(self, corners: torch.Tensor) -> None:
        self.real = _REALS[corners.dtype]
        self._starts, self._ends = as_array(corners).T.reshape(2, 2, -1)
        self._centres = (self._starts + self._ends).astype(self.real) * self.real(0.5)
        sides = self._ends - self._starts
        self._areas = sides[0] * sides[1]

    def centred_in(self, crop: tuple[int, int, int, int]) -> Any:
        (left, top, right, bottom), (x, y) = crop, self._centres
        return (left < x) & (x < right) & (top < y) & (y < bottom)

    def overlaps(self, crop: tuple[int, int, int, int]) -> Any:
        """Each box's intersection with the crop, over their union."""
        start, end = np.array(crop, self._starts.dtype).reshape(2, 2, 1)
        sides = np.maximum(np.minimum(self._ends, end) - np.maximum(self._starts, start), 0)
        shared, own = sides[0] * sides[1], end - start
        return shared.astype(self.real) / (self._areas + own[0] * own[1] - shared).astype(self.real)


def _search(step: Any, height: int, width: int, boxes: _Boxes) -> dict[str, Any]:
    single = np.float32
    least, spread = single(step.min_scale), single(step.max_scale - step.min_scale)
    drawn = torch.empty(2)
    pair = as_array(drawn)
    while True:
        needed = step.options[int(torch.randint(0, len(step.options), (1,)))]
        if needed >= 1:
            return {}
        for _ in range(step.trials):
            costs.save(costs.TRANSFORM_STEP)
            drawn.uniform_()
            columns = int((least + spread * pair[0]) * single(width))
            rows = int((least + spread * pair[1]) * single(height))
            if not step.min_aspect_ratio <= columns / rows <= step.max_aspect_ratio:
                continue
            drawn.uniform_()
            left, top = int(single(width - columns) * pair[0]), int(single(height - rows) * pair[1])
            crop = left, top, left + columns, top + rows
            inside = boxes.centred_in(crop)
            if inside.any() and not boxes.overlaps(crop)[inside].max() < boxes.real(needed):
                place = {"top": top, "left": left, "height": rows, "width": columns}
                return place | {"is_within_crop_area": torch.tensor(inside)}
