"""Checks that are too slow for every run: `make test-kernels-exhaustive`."""

import os
import subprocess
import sys

import pytest
import torch
from torchvision.transforms.v2 import functional as v2

from tests.tensors.common import assert_alike

UNFUSED = """
import torch
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as v2
from tests.tensors.common import assert_alike, picture

image, mode = picture(100, 110), InterpolationMode.BILINEAR
for function, *arguments in [
    (v2.rgb_to_grayscale,), (v2.adjust_contrast, 1.2), (v2.adjust_saturation, 1.2),
    (v2.adjust_sharpness, 1.2), (v2.adjust_hue, 0.1), (v2.resize, [30, 40]),
    (v2.rotate, 30.0, mode), (v2.affine, 0.0, [1, 2], 1.0, [9.0, 0.0], mode),
]:
    print(*assert_alike(function, image, *arguments))
"""


@pytest.mark.parametrize(
    ("function", "arguments"),
    [(v2.rgb_to_grayscale, ()), (v2.adjust_hue, (0.07,)), (v2.adjust_hue, (-0.5,))],
)
def test_every_colour(function, arguments):
    levels = torch.arange(256, dtype=torch.uint8)
    for red in levels.view(-1, 2):
        colours = torch.cartesian_prod(red, levels, levels).view(512, 256, 3).permute(2, 0, 1)
        assert assert_alike(function, colours, *arguments)


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="torch always fuses on Arm")
def test_the_self_checks_notice_a_torch_that_does_not_fuse():
    """torch then runs its code for processors without AVX2. Only hue has nothing to fuse."""
    settings = os.environ | {"ATEN_CPU_CAPABILITY": "default"}
    ran = subprocess.check_output([sys.executable, "-c", UNFUSED], env=settings, text=True)
    assert ran.strip() == "tensor hue"
