"""The native steps that stand for torch's arithmetic, not Pillow's."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import interpolate
from torchvision.transforms import functional as v1
from torchvision.transforms.v2 import functional as v2

from shmloader._image import _native
from tests.vision.chains import draw_pixels, image_of, pixels_of, run, seeded, sides

lengths = st.one_of(sides, st.integers(1, 900))


@pytest.mark.parametrize(
    ("rule", "mode"), [(_native.TORCH, "nearest"), (_native.TORCH_EXACT, "nearest-exact")]
)
@seeded(50)
@given(lengths, lengths, sides, sides, st.booleans(), st.sampled_from(["u1", "f4"]))
def test_a_mask_is_resized_as_in_torch(rule, mode, long, new_long, short, new_short, turn, dtype):
    order = slice(None, None, -1 if turn else 1)
    mask = np.random.default_rng(0).integers(256, size=(long, short)[order]).astype(dtype)
    out = np.empty((new_long, new_short)[order], dtype)
    _native.resize_nearest(mask, out, rule)
    expected = interpolate(torch.from_numpy(mask)[None, None], out.shape, mode=mode)
    np.testing.assert_array_equal(out, expected[0, 0])


@seeded(50)
@given(st.data(), st.sampled_from([v1, v2]), st.lists(st.floats(0.05, 6), min_size=2, max_size=2))
def test_the_gaussian_is_within_one_level_of_torchvisions(data, functions, sigmas):
    pixels = draw_pixels(data.draw)[:48, :48]
    sizes = [1 + 2 * data.draw(st.integers(0, min(side - 1, 11))) for side in pixels.shape[1::-1]]
    expected = pixels_of(functions.gaussian_blur(image_of(pixels), sizes, sigmas))
    actual = run(pixels, [("gaussian", *sizes, *sigmas)], pixels.shape)
    assert np.abs(actual.astype(int) - expected).max() <= 1
