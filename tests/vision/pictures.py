"""Synthetic images, and comparisons shared by the tests."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from shmloader.vision import backend

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the sample images are absent")
needs_turbo = pytest.mark.skipif(backend().jpeg == "pillow", reason="built without libjpeg-turbo")

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def noise(height, width, seed=0):
    """Saturated noise: it shows a misplaced pixel, a wrong weight and unclamped overshoot."""
    values = np.random.default_rng(seed).integers(-100, 356, (height, width, 3))
    return values.clip(0, 255).astype(np.uint8)


def smooth(height, width, seed=0):
    return np.asarray(Image.fromarray(noise(6, 8, seed)).resize((width, height), Image.BICUBIC))


def encode(pixels, format="JPEG", mode="RGB", **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).convert(mode).save(stream, format, **options)
    return stream.getvalue()


def oriented(pixels, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return encode(pixels, format, exif=exif)


def pillow(source):
    with Image.open(io.BytesIO(source) if isinstance(source, bytes) else source) as image:
        return image.convert("RGB")


def make_folder(root, per_class=5, classes=("cat", "dog")):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for index in range(per_class):
            pixels = noise(40 + 7 * index, 70 - 5 * index, seed=100 * label + index)
            (root / name / f"{index}.jpg").write_bytes(encode(pixels))
    return root
