"""Steps whose bytes depend on whether Pillow's build fuses multiplying and adding.

Factors such as 1.2 put many results next to a whole number, where the two roundings part.
`make test-aarch64` runs this with Pillow's wheel for 64-bit Arm.
"""

import numpy as np
import pytest
from PIL import Image, ImageEnhance

from shmloader._accel import fast_paths
from shmloader._accel.scope import Visit
from tests.vision.pictures import noise
from tests.vision.test_kernels import assert_like_pillow

ENHANCERS = {
    "brightness": ImageEnhance.Brightness,
    "contrast": ImageEnhance.Contrast,
    "saturation": ImageEnhance.Color,
    "sharpness": ImageEnhance.Sharpness,
}
MATRICES = [
    (1, 0.3, 0, 0, 1, 0),
    (1, 0, 0, 0.3, 1, 0),
    (0.9, 0.3, 0.1, -0.3, 0.9, 0.7),
    (1, 0, 0.1, 0, 1, 0.7),
]
PIXELS = np.vstack([noise(40, 50), noise(20, 50, 1) // 128 * 37 + 50])


@pytest.mark.parametrize("name", ENHANCERS)
def test_a_blend_rounds_as_pillows(name):
    for factor in 0.1, 0.4, 0.7, 1.2, 1.27, 1.6, 1.9:
        image = ENHANCERS[name](Image.fromarray(PIXELS)).enhance(factor)
        assert_like_pillow(PIXELS, [(name, factor)], image)


@pytest.mark.parametrize("resample", [Image.NEAREST, Image.BILINEAR, Image.BICUBIC])
@pytest.mark.parametrize("matrix", MATRICES)
@pytest.mark.parametrize("channels", [1, 3])
def test_an_affine_map_rounds_as_pillows(matrix, resample, channels):
    pixels = PIXELS[..., :channels]
    image = Image.fromarray(pixels.squeeze()).transform((50, 60), Image.AFFINE, matrix, resample)
    assert_like_pillow(pixels, [("affine", 60, 50, matrix, resample, (0, 0, 0))], image)


def test_no_self_check_declines_this_pillow():
    image = Image.fromarray(PIXELS)
    fast_paths.take()
    with Visit("verify"):
        for enhancer in ENHANCERS.values():
            enhancer(image.resize((40, 70), Image.HAMMING)).enhance(1.2).tobytes()
        image.transform((50, 60), Image.AFFINE, MATRICES[2], Image.BICUBIC).tobytes()
    counts = fast_paths.report(fast_paths.take())
    assert not any(step["declined"] for step in counts.values())
    assert len(counts) > len(ENHANCERS)
