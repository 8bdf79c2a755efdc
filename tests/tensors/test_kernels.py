"""Each replaced kernel of torchvision's v2 against its own: bytes, strides, types and errors."""

from random import Random

import numpy as np
import pytest
import torch
import torchvision
from torch.torch_version import TorchVersion
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as v2

from shmloader._image import _native
from tests.tensors.common import LAYOUTS, assert_alike, picture, random_images, side
from tests.vision.chains import EFFORT

BILINEAR, NEAREST = InterpolationMode.BILINEAR, InterpolationMode.NEAREST
MODES = [NEAREST, InterpolationMode.NEAREST_EXACT, BILINEAR, InterpolationMode.BICUBIC]
if TorchVersion(torchvision.__version__) >= "0.27":
    MODES.append(InterpolationMode.LANCZOS)


# A maker of an argument is a function of the random generator.
def one_of(*choices):
    def make(random):
        chosen = random.choice(choices)
        return chosen(random) if callable(chosen) else chosen

    return make


def mostly(usual, *unusual):
    return one_of(*[usual] * 11, one_of(*unusual))


def reals(low, high):
    return lambda random: random.uniform(low, high)


def integers(low, high):
    return lambda random: random.randint(low, high)


def lists(make, count):
    return lambda random: [make(random) for _ in range(count)]


def orders(random):
    return random.choice([list, torch.tensor])(random.sample(range(3), 3))


def normalize(image, mean, std):
    return v2.normalize(image / 255, mean, std)


factors = mostly(
    one_of(reals(0, 2), one_of(0.0, 0.1, 0.7, 1.0, 1.2, 1.9, 300.0)),
    *(2, -0.5, 1e9, torch.tensor(1.5), None),
)
levels, margins = integers(0, 255), integers(0, 9)
fills = mostly(one_of(None, levels, lists(levels, 1), lists(levels, 3)), 7.0, 2.5, 300, [1, 2])
angles = one_of(reals(-400, 400), one_of(0, 30, 45.0, 90, 180.0))
shifts = lists(one_of(reals(-30, 30), integers(-90, 90), 0.5, 0), 2)
centres = mostly(one_of(None, shifts), [1], 3)
samplings = mostly(one_of(BILINEAR, NEAREST, 2), InterpolationMode.BICUBIC, "no")
sizes = mostly(one_of(lists(integers(1, 200), 2), lists(side, 1), side), [0, 4], [3, 4, 5], None)
paddings = mostly(one_of(margins, lists(margins, 2), lists(margins, 4)), -1, 95, [1, 2, 3])
pad_modes = mostly(one_of("constant", "constant", "edge", "reflect", "symmetric"), "wrap")
scales, shears = mostly(one_of(1.0, reals(0.2, 3)), 0, 1e-7), lists(one_of(0, reals(-45, 45)), 2)
settings = mostly(lists(reals(0.1, 2), 3), [0.5], [0.0] * 3, [1, 2], torch.ones(3))

CALLS = {
    "grayscale": (v2.rgb_to_grayscale, mostly(one_of(1, 3), 2)),
    "brightness": (v2.adjust_brightness, factors),
    "contrast": (v2.adjust_contrast, factors),
    "saturation": (v2.adjust_saturation, factors),
    "sharpness": (v2.adjust_sharpness, factors),
    "hue": (v2.adjust_hue, mostly(reals(-0.5, 0.5), 0, 0.0, 0.5, 0.6)),
    "solarize": (v2.solarize, mostly(one_of(levels, reals(0, 255)), -1, 256)),
    "autocontrast": (v2.autocontrast,),
    "equalize": (v2.equalize,),
    "permute_channels": (v2.permute_channels, mostly(orders, [0, 0, 1], [0, 1], [-1, 0, 3])),
    "resize": (v2.resize, sizes, one_of(*MODES), mostly(None, 70), mostly(True, False)),
    "pad": (v2.pad, paddings, fills, pad_modes),
    "affine": (v2.affine, angles, shifts, scales, shears, samplings, fills, centres),
    "rotate": (v2.rotate, angles, samplings, one_of(False, True), centres, fills),
    "normalize": (normalize, settings, settings),
}
ROUNDS = 40 * EFFORT


@pytest.fixture(autouse=True)
def fastest_kernels():
    yield
    _native.use_kernels(0)


@pytest.mark.parametrize("name", CALLS)
def test_a_kernel_equals_torchvisions(name):
    (function, *makers), ran = CALLS[name], 0
    for seed in range(ROUNDS):
        random = Random(seed)
        _native.use_kernels(seed % 3) or _native.use_kernels(0)
        image = random.choice([torch.as_tensor, tv_tensors.Image])(random_images(random))
        arguments = [make(random) for make in makers]
        ran += f"tensor {name}" in assert_alike(function, image, *arguments)
    assert ran > ROUNDS / 10


@pytest.mark.parametrize("layout", LAYOUTS[:4])
@pytest.mark.parametrize(
    ("name", "function"),
    [
        ("normalize", lambda image: normalize(image, [0.4, 0.5, 0.6], [0.2, 0.3, 0.7])),
        # The sum of its levels is beyond what float32 holds exactly.
        ("contrast", lambda image: v2.adjust_contrast(image, 0.3)),
        ("rotate", lambda image: v2.rotate(image, 17.0, BILINEAR, fill=[1, 2, 3])),
        *(("resize", lambda image, mode=mode: v2.resize(image, [99, 450], mode)) for mode in MODES),
    ],
)
def test_a_photograph_of_ordinary_size_takes_the_native_path(name, function, layout):
    assert f"tensor {name}" in assert_alike(function, layout(picture(375, 500)))


def test_a_mask_of_any_dtype_is_resized_as_by_torchvision():
    ran = 0
    for random in map(Random, range(ROUNDS)):
        labels = random_images(random, channels=(1, 1, 2, 3, 6))
        dtype = random.choice([torch.bool, torch.uint8, torch.int16, torch.int64, torch.float64])
        labels = labels.long() * 1_000_001 if dtype is torch.int64 else labels.to(dtype)
        mask = tv_tensors.Mask(labels[0] if len(labels) == 1 else labels)
        ran += "tensor resize" in assert_alike(v2.resize, mask, sizes(random), random.choice(MODES))
    assert ran > ROUNDS / 4


@pytest.mark.parametrize("width", [141, 159])
def test_a_size_at_which_torchs_nearest_kernels_disagree_is_left_to_torch(width):
    mask = picture(100, 2)[:1].contiguous()
    assert not assert_alike(v2.resize, mask, [100, width], InterpolationMode.NEAREST_EXACT)
    assert assert_alike(v2.resize, mask, [100, width + 1], InterpolationMode.NEAREST_EXACT)


def test_every_range_of_levels_is_stretched_as_by_torchvision():
    ramps = np.arange(256).reshape(16, 16) % np.arange(1, 257).reshape(-1, 1, 1, 1)
    assert assert_alike(v2.autocontrast, torch.tensor(ramps, dtype=torch.uint8))


@pytest.mark.parametrize(("factor", "native"), [(0.1, False), (1.8, False), (0.4, True)])
def test_contrast_is_left_to_torch_where_its_last_pixels_round_otherwise(factor, native):
    """A whole mean and a round factor put some levels next to a tie."""
    image = torch.full((1, 7, 11), 127, dtype=torch.uint8)
    image[0, -1, -7:] = torch.tensor([127, 207, 157, 97, 47, 127, 127])
    assert bool(assert_alike(v2.adjust_contrast, image, factor)) == native
