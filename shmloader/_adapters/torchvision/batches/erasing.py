"""torchvision's RandomErasing for the rows of a batch, with no tensor made for a draw."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from shmloader._adapters.torchvision import erasing
from shmloader._adapters.torchvision.batches.reasons import OTHER_STEP
from shmloader._adapters.torchvision.describe import Description
from shmloader._adapters.torchvision.draws import TorchDice, log_bounds
from shmloader._fetch.readers import Declined

_ATTEMPTS = 10


class Erasing(NamedTuple):
    """The settings of one step."""

    probability: float
    scale: tuple[float, ...]
    ratio: tuple[float, ...]
    value: tuple[float, ...] | None  # None for noise

    @classmethod
    def of(cls, description: Description) -> Erasing:
        step, options = description.step, description.options
        if options["draw"] not in (erasing.draw_v1, erasing.draw_v2):
            raise Declined(OTHER_STEP)
        scale, ratio = tuple(step.scale), tuple(step.ratio)
        if not {int, float}.issuperset(map(type, scale + ratio)):
            raise Declined(OTHER_STEP)
        if not (len(scale) == len(ratio) == 2 and 0 <= scale[0] <= scale[1] <= 1):
            raise Declined(OTHER_STEP)
        if not 0 < ratio[0] <= ratio[1]:
            raise Declined(OTHER_STEP)
        # v2 goes on drawing from the ratio that it was made with.
        is_v2 = options["draw"] is erasing.draw_v2
        if is_v2 and tuple(step._log_ratio.tolist()) != log_bounds(*ratio, torch.float32):
            raise Declined(OTHER_STEP)
        return cls(options["probability"], scale, ratio, options["value"])


class Boxes:
    """What one step erases in each image of a batch. Draw for each row in turn, then write."""

    def __init__(self, settings: Erasing, shape: tuple[int, ...]) -> None:
        self._settings, self._shape = settings, shape[1:]
        self._boxes = np.zeros((shape[0], 4), np.int32)  # top, left, height, width
        self._noise: dict[int, torch.Tensor] = {}

    def draw(self, row: int, dice: TorchDice) -> None:
        probability, scale, ratio, value = self._settings
        if not dice.chance(probability):
            return
        channels, height, width = self._shape
        for _ in range(_ATTEMPTS):
            area, aspect = height * width * dice.uniform(*scale), dice.log_uniform(*ratio)
            rows, columns = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
            if rows < height and columns < width:
                if value is None:
                    self._noise[row] = torch.empty(channels, rows, columns).normal_()
                top, left = dice.below(height - rows + 1), dice.below(width - columns + 1)
                self._boxes[row] = top, left, rows, columns
                return

    def for_renderer(self, dtype: torch.dtype) -> tuple[Any, ...]:
        """The boxes and their value, unless they get noise."""
        value = self._settings.value
        return () if value is None else (self._boxes, torch.tensor(value).to(dtype).numpy())

    def write_noise(self, out: NDArray[Any]) -> None:
        images = torch.from_numpy(out)
        for row, noise in self._noise.items():
            top, left, rows, columns = self._boxes[row].tolist()
            images[row, :, top : top + rows, left : left + columns] = noise
