"""Large pictures and masks, made from a folder's photographs."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

_TILE = 250
_DISTINCT = 3  # large files take long to write, so the rest are copies of these


def mosaic(photographs: Iterator[Path], width: int, height: int) -> Image.Image:
    """An enlarged photograph would be smoother than a camera's, and faster to decode."""
    canvas = Image.new("RGB", (width, height))
    for corner in itertools.product(range(0, width, _TILE), range(0, height, _TILE)):
        with Image.open(next(photographs)) as image:
            canvas.paste(image.convert("RGB").resize((_TILE, _TILE), Image.BILINEAR), corner)
    return canvas


def grainy_photo(size: tuple[int, int]) -> Image.Image:
    """Smooth, with some grain, so that its file is about as large as a photograph's."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 236, (47, 62, 3), np.uint8)).resize(size)
    return Image.fromarray(np.asarray(coarse) + rng.integers(0, 20, (*size[::-1], 1), np.uint8))


def label_map() -> np.ndarray:
    """Patches of 21 classes, from which each picture's mask is cut."""
    patches = np.random.default_rng(0).integers(0, 21, (128, 128), dtype=np.uint8)
    return patches.repeat(64, 0).repeat(64, 1)


def large_files(photographs: list[Path], size: tuple[int, int], suffix: str) -> list[Path]:
    """A large picture for each photograph. Each is a file of its own, as a cache sees it."""
    folder, tiles = _folder_beside(photographs, f"large{suffix}"), itertools.cycle(photographs)
    paths = [folder / f"{number}{suffix}" for number in range(len(photographs))]
    for number, path in enumerate(paths):
        if path.exists():
            continue
        if number < _DISTINCT:
            mosaic(tiles, *size).save(path, quality=92)
        else:
            path.write_bytes(paths[number % _DISTINCT].read_bytes())
    return paths


def mask_files(pictures: list[Path]) -> list[Path]:
    """A PNG of class numbers for each picture, of its size."""
    folder, labels = _folder_beside(pictures, "masks"), label_map()
    paths = [folder / f"{number}.png" for number in range(len(pictures))]
    for picture, path in zip(pictures, paths, strict=True):
        if not path.exists():
            with Image.open(picture) as image:
                Image.fromarray(labels[: image.height, : image.width]).save(path)
    return paths


def _folder_beside(files: list[Path], name: str) -> Path:
    root = files[0].parents[1]
    folder = root.with_name(f"{root.name}-{name}") / "files"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
