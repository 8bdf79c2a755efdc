"""How torch's matrix products and convolutions round, which its settings and processor decide."""

from __future__ import annotations

import functools
from typing import Any

import torch

# x * a + y * b + c. Each order of the operations, fused or not, gives another float32.
_POINT, _COEFFICIENTS = (7.1, 5.0, 1.0), (6.1, -8.9, -5.6)
_FUSED_BY_RESULT = {-6.790002346038818: False, -6.790000438690186: True}


def _setting(operation: str) -> Any:
    """Before torch 2.9 there is one setting, which covers only matrix products."""
    if settings := getattr(torch.backends.mkldnn, operation, None):
        return settings.fp32_precision
    return torch.get_float32_matmul_precision() if operation == "matmul" else "none"


def convolves_in_float32() -> bool:
    return not torch.is_autocast_enabled("cpu") and _setting("conv") in ("none", "ieee")


def grid_is_fused(pixels: int) -> bool | None:
    """Whether the product that makes an affine grid of that size adds y * b without rounding it.

    None if it rounds in any way but the two that the kernel has, for even one of the pixels.
    """
    if torch.is_autocast_enabled("cpu"):
        return None
    settings = torch.get_num_threads(), torch.backends.mkldnn.enabled, _setting("matmul")
    return _try_product(pixels, settings)


@functools.lru_cache(maxsize=4096)
def _try_product(pixels: int, settings: object) -> bool | None:
    """BLAS picks its code by the operands' sizes and strides, so those are torchvision's."""
    points = torch.tensor(_POINT).repeat(pixels).view(1, pixels, 3)
    least, most = points.bmm(torch.tensor([[_COEFFICIENTS] * 2]).transpose(1, 2)).aminmax()
    return _FUSED_BY_RESULT.get(least.item()) if least == most else None
