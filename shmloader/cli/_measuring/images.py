"""A folder of images as a workload, under the usual ImageNet training transform."""

from __future__ import annotations

import math
import os
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from shmloader import vision
from shmloader._diagnostics.explain.text import plural
from shmloader.cli._errors import CommandError, one_line
from shmloader.cli._measuring.machine import has_torchvision
from shmloader.cli._measuring.workload import Shuffled, Workload

_SIZE = 224
_MEAN = (0.485, 0.456, 0.406)
_STD = (0.229, 0.224, 0.225)
_SUFFIXES = (".jpg", ".jpeg", ".png", ".ppm", ".bmp", ".pgm", ".tif", ".tiff", ".webp")


class _PillowImages:
    """What torchvision's `ImageFolder` does for a sample, for any list of files."""

    def __init__(self, files: list[tuple[str, int]], transform: Callable[[Any], Any]) -> None:
        self.files = files
        self.transform = transform

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.files[index]
        try:
            with Image.open(path) as file:
                image = file.convert("RGB")
        except OSError as error:
            raise OSError(f"cannot read {path}: {error}") from None
        return self.transform(image), label


class _FusedImages(_PillowImages):
    """The same, with a transform that reads the file itself."""

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.files[index]
        return self.transform(path), label


def image_workload(root: Path, batch_size: int) -> Workload:
    files = _find_images(root)
    if not files:
        raise CommandError(f"no images in {root} (looked for {', '.join(_SUFFIXES)})")
    transform = _torchvision_transform()
    return Workload(
        name=str(root),
        description=f"{batch_size} of {plural(len(files), 'image')}, with a random {_SIZE} crop, "
        f"flip and normalisation by {'torchvision' if transform else 'Pillow'}",
        dataset=_PillowImages(files, transform or _pillow_transform),
        samples_per_batch=batch_size,
        arguments={"batch_size": batch_size, "sampler": Shuffled(len(files))},
        native_dataset=_native_dataset(root, files, transform),
    )


def generate_images(root: Path, count: int = 96) -> Path:
    """JPEGs of about ImageNet's dimensions and file size, which set the cost of decoding."""
    generator = np.random.default_rng(0)
    grain = generator.normal(0, 11, (500, 500, 1)).astype(np.int16)
    for index in range(count):
        width, height = (375, 500) if index % 4 == 0 else (500, 375)
        colours = Image.fromarray(generator.integers(0, 256, (9, 9, 3), dtype=np.uint8))
        smooth = np.asarray(colours.resize((width, height), Image.Resampling.BILINEAR))
        pixels = (smooth + grain[:height, :width]).clip(0, 255).astype(np.uint8)
        folder = root / f"class_{index % 3}"
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels).save(folder / f"{index}.jpg", quality=92)
    return root


def _find_images(root: Path) -> list[tuple[str, int]]:
    """Each image under `root`, labelled by the folder at the top that holds it."""
    files = []
    labels: dict[tuple[str, ...], int] = {}
    seen = set()
    for folder, subfolders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        top = Path(folder).relative_to(root).parts[:1]
        for name in sorted(names):
            if name.lower().endswith(_SUFFIXES) and not name.startswith("."):
                files.append((os.path.join(folder, name), labels.setdefault(top, len(labels))))
    return files


def _native_dataset(root: Path, files: list[tuple[str, int]], transform: Any) -> Any:
    transform = transform or vision.Decode(_SIZE, crop="random", flip=True, mean=_MEAN, std=_STD)
    if all(Path(path).parent != root for path, _ in files):
        folder = vision.ImageFolder(root, transform, allow_empty=True)
        if len(folder) == len(files):
            return folder
    return _FusedImages(files, vision.fuse(transform))  # the images are not all in class folders


def _torchvision_transform() -> Any:
    if not has_torchvision():
        return None
    from shmloader.torch import _bench as bench

    try:
        return bench.training_transform(_SIZE, _MEAN, _STD)
    except (ImportError, RuntimeError) as error:  # as when it was built for another torch
        raise CommandError(f"torchvision does not import: {one_line(error)}") from None


def _pillow_transform(image: Image.Image) -> NDArray[np.float32]:
    area = image.width * image.height * random.uniform(0.08, 1.0)
    aspect = (4 / 3) ** random.uniform(-1, 1)
    width = min(image.width, math.ceil(math.sqrt(area * aspect)))
    height = min(image.height, math.ceil(math.sqrt(area / aspect)))
    left, top = random.randint(0, image.width - width), random.randint(0, image.height - height)
    box = (left, top, left + width, top + height)
    image = image.resize((_SIZE, _SIZE), Image.Resampling.BILINEAR, box)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    planes = np.asarray(image).transpose(2, 0, 1).astype(np.float32, order="C")
    for plane, mean, std in zip(planes, _MEAN, _STD, strict=True):
        plane -= 255 * mean
        plane /= 255 * std
    return planes
