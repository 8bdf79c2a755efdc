"""Inspecting and region-decoding JPEGs, against Pillow."""

import functools
import io
import os
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from shmloader._image import _native
from shmloader.vision import backend
from tests.vision.chains import EFFORT, pixels_of, seeded
from tests.vision.pictures import DATA, encode, needs_data, noise, smooth

pytestmark = pytest.mark.skipif(backend().jpeg == "pillow", reason="built without libjpeg-turbo")

SAMPLINGS = ["1x1", "2x1", "1x2", "2x2", "3x1", "3x2", "4x1", "1x4", "4x2", "2x4"]
OPTIONS = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "4:2:0": {"subsampling": 2},
    "grey": {"mode": "L"},
    "rgb": {"keep_rgb": True},
    "restart": {"restart_marker_blocks": 3},
}
sides = st.one_of(st.integers(1, 20), st.integers(1, 130))


@functools.cache
def sampled(sampling, height, width):
    """Pillow writes few samplings, so a grey file's blocks are declared a colour file's.

    Each block has the same mean, which makes it not matter from which block its mean is predicted.
    """
    across, down = map(int, sampling.split("x"))
    blocks = -(-height // (8 * down)) * -(-width // (8 * across)) * (across * down + 2)
    left = noise(8 * blocks, 4).clip(1, 255)
    data = encode(np.hstack([left, -left]), mode="L", quality=50)
    frame = struct.pack(">HBHHB", 17, 8, height, width, 3)
    frame += bytes([1, across << 4 | down, 0, 2, 0x11, 0, 3, 0x11, 0])
    scan = bytes([0, 12, 3, 1, 0, 2, 0, 3, 0, 0, 63, 0])
    for marker, segment, old_length in (b"\xff\xc0", frame, 11), (b"\xff\xda", scan, 8):
        at = data.index(marker) + 2
        data = data[:at] + segment + data[at + old_length :]
    return data


@functools.cache
def jpeg(kind, height, width, progressive=False):
    if kind in SAMPLINGS:
        return sampled(kind, height, width)
    return encode(noise(height, width), progressive=progressive, quality=90, **OPTIONS[kind])


def load(data, shrink=1):
    image = Image.open(io.BytesIO(data))
    if shrink > 1:
        image.draft(None, (image.width // shrink, image.height // shrink))
        assert image.decoderconfig[0] == shrink
    image.load()
    return image


def decode(data, top, left, height, width, shrink=1, channels=3):
    out = np.zeros((height, width + _native.REGION_MARGIN, channels), np.uint8)
    skip = _native.decode(data, (top, left, height, width), shrink, out, channels)
    return None if skip is None else out[:, skip : skip + width]


def draw_region(draw, image):
    top, left = draw(st.integers(0, image.height - 1)), draw(st.integers(0, image.width - 1))
    height, width = (
        draw(st.integers(1, image.height - top)),
        draw(st.integers(1, image.width - left)),
    )
    return (top, left, height, width), pixels_of(image)[top : top + height, left : left + width]


@pytest.mark.parametrize("kind", [*OPTIONS, *SAMPLINGS])
@seeded(15)
@given(st.data(), sides, sides, st.booleans(), st.sampled_from([1, 1, 2, 4, 8]))
def test_a_region_equals_that_part_of_pillows_image(kind, data, height, width, progressive, shrink):
    height, width = height + shrink - 1, width + shrink - 1
    encoded = jpeg(kind, height, width, progressive)
    image = load(encoded, shrink)
    assert _native.inspect(encoded) == (height, width, len(image.getbands()))
    region, expected = draw_region(data.draw, image)
    np.testing.assert_array_equal(decode(encoded, *region, shrink, expected.shape[2]), expected)


@pytest.mark.parametrize("shrink", [2, 4, 8])
@pytest.mark.parametrize("sampling", ["4x2", "2x4"])
def test_a_scaled_region_of_a_coarsely_sampled_file(sampling, shrink):
    data = sampled(sampling, 256, 320)
    expected = pixels_of(load(data, shrink))[9:30, 11:37]
    np.testing.assert_array_equal(decode(data, 9, 11, 21, 26, shrink), expected)


@seeded(60)
@given(st.data(), st.sampled_from(list(OPTIONS)), st.integers(1, 100), st.booleans())
def test_every_quality_and_both_kinds_of_huffman_table(data, kind, quality, optimize):
    """From blocks that end at once to those that fill their last coefficient, with long codes."""
    stripes = np.indices((72, 16, 3))[:2].sum(axis=0) % 2 * data.draw(st.integers(0, 255))
    pixels = np.hstack([noise(72, 24), smooth(72, 40), stripes, noise(72, 17) // 16])
    options = {"quality": data.draw(st.sampled_from([quality, 100])), "optimize": optimize}
    encoded = encode(pixels.astype(np.uint8), **options, **OPTIONS[kind])
    region, expected = draw_region(data.draw, load(encoded))
    np.testing.assert_array_equal(decode(encoded, *region, channels=expected.shape[2]), expected)


@needs_data
def test_regions_of_photographs():
    for path in sorted(DATA.glob("flowers/*/*.jpg"))[:: max(1, 20 // EFFORT)]:
        expected = pixels_of(load(path.read_bytes()))[41:, 67:-30]
        actual = decode(path.read_bytes(), 41, 67, *expected.shape[:2])
        np.testing.assert_array_equal(actual, expected, path.name)


def test_grey_can_be_decoded_as_colour_but_not_colour_as_grey():
    data = jpeg("grey", 20, 30)
    np.testing.assert_array_equal(decode(data, 0, 0, 20, 30), load(data).convert("RGB"))
    assert decode(jpeg("4:2:0", 20, 30), 0, 0, 20, 30, channels=1) is None


@seeded(300)
@given(st.data(), st.sampled_from(list(OPTIONS)), st.booleans())
def test_pillow_decodes_every_damaged_file_that_passes_inspection(data, kind, progressive):
    encoded = bytearray(jpeg(kind, 48, 40, progressive))
    markers = [found.start() for found in re.finditer(b"\xff[^\0]", encoded)]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.sampled_from(markers)) + data.draw(st.integers(0, 24))
        at = data.draw(st.one_of(st.just(at), st.integers(0, len(encoded))))
        damage = st.one_of(st.sampled_from([0, 1, 4, 0xFF, 0xD9]), st.integers(0, 255))
        encoded[at : at + data.draw(st.sampled_from([1, 1, 1, 0, 9]))] = [data.draw(damage)]
    frame = _native.inspect(encoded)
    if frame is None or frame[0] * frame[1] > 100_000:
        return
    image = load(encoded)
    assert frame == pixels_of(image).shape
    region, expected = draw_region(data.draw, image)
    actual = decode(encoded, *region, channels=frame[2])
    assert actual is None or np.array_equal(actual, expected)


def replaced(data, marker, occurrence, offset, value):
    at = [found.start() for found in re.finditer(marker, data)][occurrence] + offset
    return data[:at] + bytes([value]) + data[at + 1 :]


BASELINE, PROGRESSIVE = jpeg("4:2:0", 64, 64), jpeg("4:2:0", 64, 64, True)
REFUSED_BY_PILLOW = {
    "cut in the scan": BASELINE[:-200],
    "cut in a later scan": PROGRESSIVE[:-200],
    "no such quantisation table": replaced(BASELINE, b"\xff\xc0", 0, 12, 3),
    "no such Huffman table": replaced(BASELINE, b"\xff\xda", 0, 6, 0x33),
    "fractional sampling": replaced(jpeg("3x1", 64, 64), b"\xff\xc0", 0, 14, 0x21),
    "a later scan of no component": replaced(PROGRESSIVE, b"\xff\xda", -1, 5, 9),
    "a later scan out of range": replaced(PROGRESSIVE, b"\xff\xda", -1, 8, 64),
    "a later Huffman table overfull": replaced(PROGRESSIVE, b"\xff\xc4", -1, 5, 200),
    "too wide": replaced(replaced(BASELINE, b"\xff\xc0", 0, 7, 255), b"\xff\xc0", 0, 8, 255),
}


@pytest.mark.parametrize("fault", REFUSED_BY_PILLOW)
def test_what_pillow_refuses_fails_inspection(fault):
    with pytest.raises(OSError):
        load(REFUSED_BY_PILLOW[fault])
    assert _native.inspect(REFUSED_BY_PILLOW[fault]) is None


def test_only_whole_grey_and_rgb_jpegs_pass_inspection():
    small = jpeg("restart", 8, 8, True)
    assert not any(_native.inspect(small[:length]) for length in range(len(small)))
    assert _native.inspect(small + b"\xff\xd8 a trailer") == (8, 8, 3)
    assert _native.inspect(encode(noise(8, 8), mode="CMYK")) is None
    assert _native.inspect(encode(noise(8, 8), "PNG")) is None


@pytest.mark.parametrize("shrink", [1, 2, 8])
@pytest.mark.parametrize("kind", OPTIONS)
@pytest.mark.parametrize("progressive", [False, True])
def test_a_whole_file_fills_exactly_its_buffer(kind, shrink, progressive):
    data = encode(noise(50, 67), progressive=progressive, **OPTIONS[kind])
    for mode, bgr in ("RGB", False), ("RGB", True), ("L", False):
        image = Image.open(io.BytesIO(data))
        image.draft(mode, (67 // shrink, 50 // shrink))
        expected = pixels_of(image.convert(mode))[..., :: -1 if bgr else 1]
        buffer = np.full(expected.size + 64, 7, np.uint8)
        assert not _native.decode_whole(data, shrink, buffer, bgr)
        done = _native.decode_whole(data, shrink, buffer[:-64], bgr)
        is_rgb = image.info.get("adobe_transform") == 0  # the oldest Pillow cannot write such files
        assert done == (not is_rgb or mode != "L")
        assert not done or buffer.tobytes() == expected.tobytes() + bytes([7] * 64)
        assert not _native.decode_whole(data[:-200], shrink, buffer[:-64], bgr)


@pytest.mark.parametrize(("label", "expected"), [(b"2.0.5", " False"), (b"9.1.2", "9.1.2 True")])
def test_the_version_is_that_of_the_loaded_library(label, expected, tmp_path):
    """A copy of the library is relabelled, and put first on the loader's path."""
    linked = subprocess.check_output(["ldd", _native.__file__], text=True)
    if not (found := re.search(r"(libjpeg\.so\S+) => (\S+)", linked)):
        pytest.skip("libjpeg-turbo is bundled")
    library = Path(found[2]).read_bytes()
    old = b"libjpeg-turbo version " + _native.LIBJPEG_TURBO.encode()
    new = (b"libjpeg-turbo version " + label).ljust(len(old))
    assert old in library
    (tmp_path / found[1]).write_bytes(library.replace(old, new))
    script = (
        "import sys, _native as n; data = sys.stdin.buffer.read();"
        "print(n.LIBJPEG_TURBO, n.decode_whole(data, 1, bytearray(8 * 9 * 3), False), end='')"
    )
    (tmp_path / "_native.so").symlink_to(_native.__file__)
    paths = {"LD_LIBRARY_PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    command = [sys.executable, "-c", script]
    said = subprocess.check_output(command, input=encode(noise(8, 9)), env=os.environ | paths)
    assert said.decode() == expected
