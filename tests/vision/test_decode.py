"""`Decode`, which needs no torch."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from shmloader.vision import Decode
from tests.vision.pictures import MEAN, ROOT, STD, encode, noise, pillow

DATA = encode(noise(90, 150))


@pytest.mark.parametrize("layout", ["CHW", "HWC"])
@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32"])
def test_the_centre_in_each_dtype_and_layout(dtype, layout):
    expected = np.asarray(pillow(DATA).resize((50, 30), Image.BILINEAR).crop((10, 0, 40, 30)))
    options = {}
    if dtype != "uint8":
        options = {"mean": MEAN, "std": STD}
        scaled = expected.astype(np.float32) / 255
        expected = ((scaled - np.float32(MEAN)) / np.float32(STD)).astype(dtype)
    result = Decode(30, dtype=dtype, layout=layout, **options)(DATA)
    expected = expected.transpose(2, 0, 1) if layout == "CHW" else expected
    np.testing.assert_array_equal(result, expected, strict=True)


@pytest.mark.parametrize(
    ("options", "resized", "box"),
    [
        ({"size": (20, 60)}, (60, 36), (0, 8, 60, 28)),
        ({"size": 28, "resize": 36}, (60, 36), (16, 4, 44, 32)),
    ],
)
def test_a_centre_crop_keeps_the_shape(options, resized, box):
    result = Decode(**options, dtype=np.uint8, layout="HWC", interpolation="bicubic")(DATA)
    np.testing.assert_array_equal(result, pillow(DATA).resize(resized, Image.BICUBIC).crop(box))


def test_a_grey_array_is_repeated_and_floats_reach_one():
    grey = np.array([[0, 255], [51, 102]], np.uint8)
    np.testing.assert_array_equal(Decode(2)(grey), [np.float32([[0, 1], [0.2, 0.4]])] * 3)


def test_random_crops_follow_numpys_seed_and_their_ranges():
    ramp = np.arange(200, dtype=np.uint8)
    coordinates = np.dstack(np.broadcast_arrays(ramp[:, None], ramp, ramp))
    decode = Decode(200, crop="random", scale=(0.2, 0.5), ratio=(1, 2), flip=True, dtype="uint8")
    np.random.seed(1)
    crops = np.array([decode(coordinates) for _ in range(200)], int)
    np.random.seed(1)
    np.testing.assert_array_equal(decode(coordinates), crops[0])
    heights, widths = (np.ptp(crops[:, axis], axis=(1, 2)) + 1 for axis in (0, 1))
    areas, ratios = heights * widths / 200**2, widths / heights
    assert 0.19 < areas.min() < 0.22 and 0.48 < areas.max() < 0.51
    assert 0.98 < ratios.min() < 1.05 and 1.9 < ratios.max() < 2.03
    assert crops[:, :2].min() == 0 and crops[:, :2].max() == 199
    assert 70 < (crops[:, 1, 0, 0] > crops[:, 1, 0, -1]).sum() < 130


@pytest.mark.parametrize(
    "options",
    [
        *({"size": size} for size in (0, 2.5, (1, 2, 3), "big", None)),
        {"crop": "centre"},
        {"layout": "NCHW"},
        {"interpolation": "nearest"},
        {"flip": 0.5},
        {"dtype": "int32"},
        {"mean": 0.5, "dtype": "uint8"},
        {"mean": (1, 2)},
        {"mean": float("nan")},
        {"std": 0},
        {"std": 1e-9, "dtype": "float16"},
        {"scale": (1, 0.5)},
        {"ratio": 1},
        {"resize": 0},
        {"resize": 256, "crop": "random"},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} "):
        Decode(**{"size": 8, **options})


def test_torch_is_never_imported(tmp_path):
    (tmp_path / "class").mkdir()
    (tmp_path / "class" / "image.jpg").write_bytes(DATA)
    script = (
        "import sys; from shmloader.vision import *\n"
        "folder = ImageFolder(sys.argv[1], Decode(8))\n"
        "print(folder[0][0].shape, 'Decode' in repr(folder), 'torch' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, tmp_path], cwd=ROOT, text=True)
    assert output == "(3, 8, 8) True False\n"
