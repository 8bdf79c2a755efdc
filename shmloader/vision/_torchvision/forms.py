"""Follows what torchvision would be holding between steps, and draws from torch as it does.

Conversions and normalisations are not reimplemented. The user's own step is run once on an image
that has every byte value in every channel, and the result is the table for all other images.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import tv_tensors

from shmloader.vision._torchvision.describe import Description, log_bounds

_NUMPY_DTYPES = (
    *(torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64),
    *(torch.float16, torch.float32, torch.float64),
)


class Form:
    """A PIL image or a tensor, of some type and dtype, after some steps on its values."""

    def __init__(
        self, ramp: Any, mean: Sequence[float] = (0,), std: Sequence[float] = (1,)
    ) -> None:
        self._ramp = ramp  # what the image of all byte values has become
        self._after: dict[int, Form | None] = {}
        self.mean, self.std = mean, std  # of the latest Normalize
        self.is_tensor = isinstance(ramp, torch.Tensor)
        self.numpy_has_dtype = self.is_tensor and ramp.dtype in _NUMPY_DTYPES
        self.holds_bytes = not self.is_tensor or (
            ramp.dtype == torch.uint8 and ramp.flatten().tolist() == [*range(256)] * 3
        )

    def after(self, position: int, description: Description) -> Form | None:
        """The form after a step, or None if the step must run unchanged."""
        if position not in self._after:
            if description.kind == "values":
                self._after[position] = self._convert(description)
            else:
                self._after[position] = self if self._can_move(description) else None
        return self._after[position]

    def _can_move(self, description: Description) -> bool:
        kind, options = description.kind, description.options
        if kind in ("Resize", "RandomResizedCrop"):
            # Resizing floats does not round or clamp, so it cannot be done on the bytes.
            return self.holds_bytes and (not self.is_tensor or description.resizes_bytes)
        if kind == "RandomCrop" and (any(options["padding"]) or options["pad_if_needed"]):
            return self.holds_bytes
        if kind == "CenterCrop":  # it pads a small image with zeros
            return self.holds_bytes or not self._ramp[..., 0].any()
        return kind != "unknown"

    def _convert(self, description: Description) -> Form | None:
        try:
            ramp = description.step(self._ramp.clone() if self.is_tensor else self._ramp)
        except Exception:
            return None  # it raises again, for the user to see, on the real image
        if isinstance(ramp, torch.Tensor) and (ramp.itemsize > 8 or ramp.device.type != "cpu"):
            return None
        options = description.options
        return Form(ramp, options.get("mean", self.mean), options.get("std", self.std))

    def table(self) -> NDArray[Any]:
        """3 x 256. A dtype that numpy lacks, such as bfloat16, comes as integers of its size."""
        if not self.is_tensor:
            return np.asarray(self._ramp).reshape(256, 3).T
        ramp = self._ramp.as_subclass(torch.Tensor).reshape(3, 256).contiguous()
        if self.numpy_has_dtype:
            return np.asarray(ramp)
        return np.asarray(ramp.view(torch.int8)).view(f"i{ramp.itemsize}")

    def wrap(self, array: NDArray[Any]) -> Any:
        """The real object for finished pixels: HWC for a PIL image, CHW for a tensor."""
        if not self.is_tensor:
            return Image.fromarray(array)
        tensor = torch.from_numpy(array)
        if not self.numpy_has_dtype:
            tensor = tensor.view(self._ramp.dtype)
        return tensor if type(self._ramp) is torch.Tensor else tv_tensors.Image(tensor)

    def pixels(self, image: Any) -> NDArray[np.uint8]:
        """The HWC bytes of a real object of this form."""
        return image.numpy().transpose(1, 2, 0) if self.is_tensor else np.asarray(image)


class Forms:
    """The forms in which native steps can begin."""

    def __init__(self) -> None:
        ramp = np.repeat(np.arange(256, dtype=np.uint8), 3).reshape(1, 256, 3)
        tensor = torch.from_numpy(ramp).permute(2, 0, 1).contiguous()
        self.pillow = Form(Image.fromarray(ramp))
        self._tensors = {
            torch.Tensor: Form(tensor),
            tv_tensors.Image: Form(tv_tensors.Image(tensor)),
        }

    def of(self, image: Any) -> Form | None:
        """The form of a real object, if it is an image of RGB bytes."""
        if isinstance(image, Image.Image):
            return self.pillow if image.mode == "RGB" and all(image.size) else None
        form = self._tensors.get(type(image))
        if form is None or image.dtype != torch.uint8 or not image.is_cpu:
            return None
        return form if image.ndim == 3 and image.shape[0] == 3 and image.numel() else None

    @staticmethod
    def to_numpy(image: Any) -> NDArray[Any]:
        if type(image) not in (torch.Tensor, tv_tensors.Image):
            raise TypeError(f"the transform returned {type(image).__name__}, not a tensor")
        array: NDArray[Any] = image.numpy()
        return array


class TorchDice(threading.local):
    """torch's global generator, with torchvision's draws but without a new tensor for each."""

    def __init__(self) -> None:
        # Tensors made in inference mode could not be written outside it.
        with torch.inference_mode(False):
            self._real, self._whole = torch.empty(1), torch.empty(1, dtype=torch.int64)

    def uniform(self, low: float, high: float) -> float:
        return self._real.uniform_(low, high).item()

    def log_uniform(self, low: float, high: float) -> float:
        bounds = log_bounds(low, high, self._real.dtype)
        return self._real.uniform_(bounds[0], bounds[1]).exp_().item()

    def below(self, bound: int) -> int:
        return int(self._whole.random_(0, bound).item())

    def chance(self, probability: float) -> bool:
        drawn = self._real.uniform_().item()
        if abs(drawn - probability) > 0.01:
            return drawn < probability
        return bool(self._real < probability)  # torch first rounds the probability to its dtype


def concatenate(*datasets: Any) -> Any:
    """What `+` makes of torch's datasets."""
    return torch.utils.data.ConcatDataset(datasets)
