"""torchvision's augmentation policies, acting on the `View` of a Pillow image.

Their tables of operations and magnitudes are the step's own. Only the draws are made here.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from shmloader._adapters.torchvision.draws import TorchDraws, as_float32
from shmloader._image import colours
from shmloader._image.view import View

# For each operation: its magnitudes, if it has any, and whether their sign is drawn.
Space = dict[str, tuple[list[float] | None, bool]]
_ENHANCEMENTS = {
    "Brightness": "brightness",
    "Color": "saturation",
    "Contrast": "contrast",
    "Sharpness": "sharpness",
}
_MOVES = frozenset({"ShearX", "ShearY", "TranslateX", "TranslateY", "Rotate"})
_TABLES = frozenset({"Posterize", "Solarize", "Invert"})
OPERATIONS = frozenset({*_ENHANCEMENTS, *_MOVES, *_TABLES, "AutoContrast", "Equalize", "Identity"})


class Policy:
    """`resample` is Pillow's number of a filter, and `fill` has one or three levels."""

    def __init__(self, step: Any, v1: bool, resample: int, fill: tuple[int, ...]) -> None:
        self._step, self._v1, self._resample, self.fill = step, v1, resample, fill
        self.space = functools.lru_cache(maxsize=64)(self._read_space)
        self._table = None if v1 else list(step._AUGMENTATION_SPACE.items())

    def is_current(self) -> bool:
        """v2 keeps its operations in the class, where users edit them."""
        return self._v1 or self._table == list(self._step._AUGMENTATION_SPACE.items())

    def __call__(self, view: View, draws: TorchDraws, like_torch: bool) -> None:
        for name, magnitude in self.choose(self.space(*view.size), draws):
            self.apply(view, name, magnitude)

    def choose(self, space: Space, draws: TorchDraws) -> Iterator[tuple[str, float]]:
        raise NotImplementedError

    def apply(self, view: View, name: str, magnitude: float) -> None:
        if name in _ENHANCEMENTS:
            colours.enhance(view, _ENHANCEMENTS[name], 1.0 + magnitude)
        elif name in _TABLES:
            scale = 1 if self._v1 or name == "Posterize" else 255.0
            view.add("table", levels(name, scale * magnitude))
        elif name in _MOVES:
            matrix = _matrix(name, magnitude, *view.size)
            view.reshape("affine", *view.size, matrix, self._resample, (self.fill * 3)[:3])
        elif name != "Identity":
            view.add(name.lower())

    def _read_space(self, height: int, width: int) -> Space:
        bins = getattr(self._step, "num_magnitude_bins", 10)
        if self._table is None:
            rows = self._v1_space(bins, (height, width))
        else:
            rows = {
                name: (make(bins, height, width), signed) for name, (make, signed) in self._table
            }
        return {
            name: (values.tolist() if values is not None and values.ndim else None, signed)
            for name, (values, signed) in rows.items()
        }

    def _v1_space(self, bins: int, size: tuple[int, int]) -> Any:
        return self._step._augmentation_space(bins, size)

    def _pick(self, space: Space, draws: TorchDraws, place: Callable[[int], int]) -> Any:
        """Any operation, with the magnitude at `place(their number)` and a random sign."""
        name = list(space)[draws.below(len(space))]
        magnitudes, signed = space[name]
        if magnitudes is None:
            return name, 0.0
        magnitude = magnitudes[place(len(magnitudes))]
        negative = signed and (draws.below(2) if self._v1 else draws.at_most(0.5))
        return name, -magnitude if negative else magnitude


class RandAugment(Policy):
    def choose(self, space: Space, draws: TorchDraws) -> Iterator[tuple[str, float]]:
        for _ in range(self._step.num_ops):
            yield self._pick(space, draws, lambda _: self._step.magnitude)


class TrivialAugmentWide(Policy):
    def choose(self, space: Space, draws: TorchDraws) -> Iterator[tuple[str, float]]:
        yield self._pick(space, draws, draws.below)

    def _v1_space(self, bins: int, size: tuple[int, int]) -> Any:
        return self._step._augmentation_space(bins)


class AutoAugment(Policy):
    def choose(self, space: Space, draws: TorchDraws) -> Iterator[tuple[str, float]]:
        policies = self._step.policies if self._v1 else self._step._policies
        policy = policies[draws.below(len(policies))]
        if self._v1:  # it draws all at once, whether it needs them or not
            chances, signs = (draws.fraction(), draws.fraction()), (draws.below(2), draws.below(2))
        for at, (name, probability, place) in enumerate(policy):
            if chances[at] <= as_float32(probability) if self._v1 else draws.at_most(probability):
                magnitudes, signed = space[name]
                magnitude = 0.0 if magnitudes is None else magnitudes[place]
                negative = signed and (not signs[at] if self._v1 else draws.at_most(0.5))
                yield name, -magnitude if negative else magnitude


@functools.lru_cache(maxsize=256)
def levels(name: str, magnitude: float) -> bytes:
    if name == "Posterize":
        return bytes(level & -(1 << 8 - int(magnitude)) for level in range(256))
    threshold = magnitude if name == "Solarize" else 0
    return bytes(level if level < threshold else 255 - level for level in range(256))


@functools.lru_cache(maxsize=1024)
def _matrix(name: str, magnitude: float, height: int, width: int) -> tuple[float, ...]:
    """From the result's coordinates to the image's, as Pillow's `transform` takes it."""
    if name.startswith("Translate"):
        shift = float(-int(magnitude))
        return (1, 0, shift, 0, 1, 0) if name == "TranslateX" else (1, 0, 0, 0, 1, shift)
    if name.startswith("Shear"):
        angle = math.radians(math.degrees(math.atan(magnitude)))
        if name == "ShearX":
            return 1, math.tan(angle), 0, 0, 1, 0
        return 1, 0, 0, math.sin(angle) / math.cos(angle), 1, 0  # not the tangent, to the last bit
    angle = -math.radians(magnitude % 360.0)
    cos, sin = round(math.cos(angle), 15), round(math.sin(angle), 15)
    x, y = width / 2, height / 2
    return cos, sin, cos * -x + sin * -y + x, -sin, cos, -sin * -x + cos * -y + y
