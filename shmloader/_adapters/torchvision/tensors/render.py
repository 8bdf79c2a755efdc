"""What the replaced kernels share: their adapter, which tensors they take, and the native pass."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from numpy.typing import NDArray

from shmloader._accel import costs
from shmloader._accel.fast_paths import Reason
from shmloader._accel.ops import Adapter
from shmloader._accel.thread import current
from shmloader._adapters.torch_tensors import as_array, interception
from shmloader._adapters.torchvision.tensors.layouts import Probe, result_layout
from shmloader._image import _native
from shmloader._image.values import BYTES, Values

FUNCTIONAL = "torchvision.transforms.v2.functional"
# Below so many pixels, torch's cheapest steps take less time than the call of a native pass.
FEW_PIXELS = 100 * 100

KIND = Reason("it is not a plain tensor in main memory")
DTYPE = Reason("its dtype has no native form")
SHAPE = Reason("its channels, size or strides have no native form")
PRECISION = Reason("torch has been set to compute in another precision")

_MOST_PIXELS = 1 << 28
_LONGEST_SIDE = 1 << 20


def _other_precision() -> Reason | None:
    """The default dtype is that of uint8 times a Python float."""
    return None if torch.get_default_dtype() is torch.float32 else PRECISION


# Asked before a self-check, which would otherwise fail for good.
adapter = Adapter(unless=lambda: interception() or _other_precision())


def refusal(
    image: Any,
    dtypes: Collection[torch.dtype] = (torch.uint8,),
    *,
    any_channels: bool = False,
    least_pixels: int = 0,
) -> Any:
    """None for one or several images that `render` takes, and else what hands the call back."""
    if type(image) is not torch.Tensor or not image.is_cpu or image.layout is not torch.strided:
        return KIND
    if image.dtype not in dtypes:
        return DTYPE
    if image.is_nested or image.requires_grad or image.is_neg():
        return KIND
    shape = image.shape
    if len(shape) not in (3, 4) or 0 in shape or not is_usable_size(shape[-2], shape[-1]):
        return SHAPE
    if is_below(shape[-2] * shape[-1], least_pixels):
        return NotImplemented
    return _other_precision() if any_channels or shape[-3] in (1, 3) else SHAPE


def is_below(pixels: int, least: int) -> bool:
    """The examples of a self-check are small, and are taken all the same."""
    return pixels < least and not current.checking


def geometry(name: str) -> Any:
    """One of the library's helpers. It raises as it would in the replaced function."""
    return getattr(sys.modules[f"{FUNCTIONAL}._geometry"], name)


def is_usable_size(height: Any, width: Any) -> bool:
    """A side of one pixel would leave a stride open."""
    if type(height) is not int or type(width) is not int:
        return False
    return (
        1 < height < _LONGEST_SIDE and 1 < width < _LONGEST_SIDE and height * width < _MOST_PIXELS
    )


def new_result(
    image: torch.Tensor,
    probe: Probe,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
) -> torch.Tensor | None:
    """An empty tensor with the strides that the function of `probe` would give its result."""
    layout = result_layout(image, probe)
    if layout is None:
        return None
    shape = shape or image.shape
    costs.save(costs.TRANSFORM_STEP + costs.TENSOR_PIXEL * shape[-2] * shape[-1])
    return torch.empty_strided(shape, layout.strides(shape), dtype=dtype or image.dtype)


def image_pairs(
    image: torch.Tensor, out: torch.Tensor
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    """Each image and its result, as channels x height x width."""
    source, target = as_array(image), as_array(out)
    return zip(source, target, strict=True) if source.ndim == 4 else iter([(source, target)])


def render(
    image: torch.Tensor,
    probe: Probe,
    *steps: tuple[Any, ...],
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    values: Values = BYTES,
) -> Any:
    """Apply one step of `_native.apply` to all images, or each its own. None only converts."""
    out = new_result(image, probe, shape, dtype)
    if out is None:
        return SHAPE
    chains = itertools.cycle([[step] for step in steps] or [[]])
    for source, target in image_pairs(image, out):
        layout = _native.CHW if target.flags.c_contiguous else _native.HWC
        written = target if layout == _native.CHW else target.transpose(1, 2, 0)
        pixels = source.transpose(1, 2, 0)
        _native.apply(pixels, next(chains), written, layout, values.table, values.formula)
    return out
