"""Sweeps that take too long for `make test`. `make test-kernels-exhaustive` runs them."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageFilter
from torch.nn.functional import interpolate

from shmloader._image import _native
from tests.vision.chains import run, shift_hue
from tests.vision.pictures import noise
from tests.vision.test_kernels import assert_like_pillow


@pytest.fixture(scope="module")
def colours():
    return np.arange(1 << 24, dtype="<u4").view(np.uint8).reshape(4096, 4096, 4)[..., :3]


@pytest.mark.parametrize("shift", [0, 1, 25, 128, 231])
def test_the_hue_of_every_colour(colours, shift):
    assert_like_pillow(colours, [("hue", shift)], shift_hue(Image.fromarray(colours), shift))


def test_every_hue_saturation_and_value_on_the_way_back():
    high, low = np.tril_indices(256)
    reds = np.uint8([high, low, low]).T[None]
    for shift in range(256):
        assert_like_pillow(reds, [("hue", shift)], shift_hue(Image.fromarray(reds), shift))


def test_the_grey_and_the_saturation_of_every_colour(colours):
    image = Image.fromarray(colours)
    assert_like_pillow(colours, [("grey",)], image.convert("L"))
    for factor in 0.1, 1.3:
        expected = ImageEnhance.Color(image).enhance(factor)
        assert_like_pillow(colours, [("saturation", factor)], expected)


def test_many_blur_radii():
    pixels = noise(64, 64)
    for radius in np.random.default_rng(0).uniform(0, 4, 20_000).tolist():
        expected = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(radius))
        assert run(pixels, [("blur", radius, radius)], pixels.shape).tobytes() == expected.tobytes()


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(
    ("rule", "mode"), [(_native.TORCH, "nearest"), (_native.TORCH_EXACT, "nearest-exact")]
)
def test_torchs_nearest_pixel_for_many_sizes(rule, mode, dtype):
    for length in range(1, 700):
        mask = np.arange(length).astype(dtype)[None]
        for resized in *range(1, 140, 3), 224, 384, 513, 769:
            out = np.empty((1, resized), dtype)
            _native.resize_nearest(mask, out, rule)
            expected = interpolate(torch.from_numpy(mask)[None, None], out.shape, mode=mode)
            assert out.tobytes() == expected.numpy().tobytes(), (length, resized)
