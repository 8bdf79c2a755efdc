"""Every kind of file decodes to Pillow's pixels, and a bad one is an error with its name."""

import functools
import io
import re
import struct
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageFile, ImageOps

from shmloader import DataWarning
from shmloader._image import _native
from shmloader.vision import Decode, ImageFolder, fuse
from shmloader.vision._reader import Reader
from tests.vision.pictures import (
    DATA,
    encode,
    needs_data,
    needs_turbo,
    noise,
    oriented,
    pillow,
    smooth,
)

pytestmark = pytest.mark.filterwarnings("ignore:Palette", "ignore:.*pixels", "ignore:.*16-bit")
seeded = settings(derandomize=True, deadline=None, max_examples=400, database=None)


def with_header(data, height, width, sampling=None):
    at = re.search(b"\xff[\xc0\xc2]\x00\x11", data).start()
    luma = data[at + 11 : at + 12] if sampling is None else bytes([sampling])
    frame = struct.pack(">HH", height, width) + data[at + 9 : at + 11] + luma
    return data[: at + 5] + frame + data[at + 12 :]


@functools.cache
def jpeg(kind, height, width, progressive=False):
    options = {"progressive": progressive, "quality": 90}
    # Pillow cannot write these two, but their blocks are as many as those of 4:2:2 and 4:2:0.
    if kind == "4:4:0":
        data = encode(noise(width, height), subsampling="4:2:2", quality=90)
        return with_header(data, height, width, 0x12)
    if kind == "4:1:1":
        data = encode(noise(-(-height // 8) * 16, -(-width // 32) * 16), subsampling="4:2:0")
        return with_header(data, height, width, 0x41)
    extra = {
        "grey": {"mode": "L"},
        "rgb": {"keep_rgb": True},
        "restart": {"restart_marker_blocks": 3},
    }
    return encode(noise(height, width), **options, **extra.get(kind, {"subsampling": kind}))


KINDS = ["4:4:4", "4:2:2", "4:2:0", "4:4:0", "4:1:1", "grey", "rgb", "restart"]


def crop(source, top, left, height, width, **options):
    view = Reader(**options, scale_16_bit=False).view(source)
    view.crop(top, left, height, width)
    return view.array()


@seeded
@given(st.data(), st.sampled_from(KINDS), st.booleans())
def test_a_damaged_jpeg_fails_for_every_crop_or_for_none(data, kind, progressive):
    encoded = bytearray(jpeg(kind, 48, 40, progressive))
    first = data.draw(st.sampled_from([2, encoded.index(b"\xff\xda")]))
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(first, len(encoded) - 1))
        encoded[at] = data.draw(st.one_of(st.just(0xFF), st.integers(0, 255)))

    def works(action):
        try:
            action()
        except (OSError, Image.DecompressionBombError):
            return False
        return True

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Image, "MAX_IMAGE_PIXELS", 2_000_000)
        expected = works(lambda: pillow(bytes(encoded)))
        assert works(lambda: crop(encoded, 0, 0, 1, 1)) == expected
        assert works(lambda: Reader(scale_16_bit=False).view(encoded).array()) == expected


@needs_data
@pytest.mark.parametrize("folder", ["exif", "jpeg_kinds", "libjpeg_turbo", "pngsuite"])
def test_the_sample_formats_equal_pillow(folder):
    paths = sorted((DATA / "formats" / folder).glob("*.*g"))
    assert paths
    for path in paths:
        if path.name == "monkey12.jpg":  # 12 bits a sample, which Pillow refuses too
            with pytest.raises(OSError, match="monkey12"):
                Decode(8)(path)
            continue
        image = pillow(path)
        top, left = image.height // 3, image.width // 5
        view = Reader(scale_16_bit=False).view(path)
        view.crop(top, left, image.height - top, image.width - 2 * left)
        view.resize(37, 41, _native.BICUBIC, like_torch=False)
        part = image.crop((left, top, image.width - left, image.height))
        np.testing.assert_array_equal(view.array(), part.resize((41, 37), Image.BICUBIC), path.name)


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *(("PNG", mode) for mode in ("1", "L", "LA", "P", "RGBA", "I")),
        *(("JPEG", "CMYK"), ("WEBP", "RGBA"), ("BMP", "RGB"), ("TIFF", "CMYK"), ("PPM", "L")),
    ],
)
def test_other_formats_are_told_by_content_not_by_name(tmp_path, format, mode):
    path = tmp_path / "фото 写真.JPEG"
    if mode == "I":
        Image.fromarray(noise(30, 20)[..., 0].astype(np.uint16) * 2).save(path, format)
    else:
        path.write_bytes(encode(noise(30, 20), format, mode))
    np.testing.assert_array_equal(crop(path, 3, 4, 20, 10), np.asarray(pillow(path))[3:23, 4:14])


def test_a_camera_sized_photograph_with_a_trailer():
    data = encode(smooth(3000, 4000)) + b"\xff\xd8 a motion photo's video follows"
    expected = pillow(data).resize((298, 224), Image.BILINEAR).crop((37, 0, 261, 224))
    np.testing.assert_array_equal(Decode(224, dtype="uint8", layout="HWC")(data), expected)


BAD = {
    "empty": b"",
    "text": b"<html>404</html>",
    "header": jpeg("4:2:0", 128, 128)[:300],
    "baseline": jpeg("4:2:0", 128, 128)[:-200],
    "restart": jpeg("restart", 128, 128)[:-200],
    "progressive": jpeg("4:2:0", 128, 128, True)[:-200],
    "zero-filled": jpeg("4:2:0", 128, 128)[:-4000] + bytes(20),
    "png": encode(noise(128, 128), "PNG")[:-200],
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_file_is_named_even_if_the_crop_is_above_the_damage(tmp_path, kind):
    path = tmp_path / "bad.jpg"
    path.write_bytes(BAD[kind])
    with pytest.raises(OSError, match=re.escape(str(path))):
        crop(path, 0, 0, 4, 4)


def test_an_end_marker_in_a_thumbnail_does_not_hide_a_cut():
    data = encode(noise(128, 128), comment=jpeg("grey", 8, 8))[:-200]
    with pytest.raises(OSError, match="truncated"):
        crop(data, 0, 0, 4, 4)


@pytest.mark.parametrize("kind", ["baseline", "progressive"])
def test_pillows_switch_for_truncated_images_is_obeyed(monkeypatch, kind):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    expected = np.asarray(pillow(BAD[kind]))[100:, 9:]
    np.testing.assert_array_equal(crop(BAD[kind], 100, 9, 28, 119), expected)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_claim_of_billions_of_pixels_is_refused_from_the_header(tmp_path, progressive):
    path = tmp_path / "bomb.jpg"
    path.write_bytes(with_header(jpeg("4:2:0", 16, 16, progressive), 65000, 65000))
    with pytest.raises(Image.DecompressionBombError, match=r"bomb\.jpg"):
        Reader(scale_16_bit=False).view(path)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_the_pixel_limit_is_pillows_current_one(monkeypatch, format):
    data = encode(noise(20, 20), format)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 199)
    with pytest.raises(Image.DecompressionBombError):
        Decode(8)(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 200)
    with pytest.warns(Image.DecompressionBombWarning):
        Decode(8)(data)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert Decode(8)(data).shape == (3, 8, 8)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_ignored_unless_asked_for(orientation, format):
    data = oriented(noise(50, 70), orientation, format)
    np.testing.assert_array_equal(Reader(scale_16_bit=False).view(data).array(), pillow(data))
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    view = Reader(exif_orientation=True).view(data)
    view.crop(3, 8, 40, 31)
    view.resize(17, 23, _native.BILINEAR, like_torch=False)
    expected = upright.crop((8, 3, 39, 43)).resize((23, 17), Image.BILINEAR)
    np.testing.assert_array_equal(view.array(), expected)


@needs_turbo
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("size", [16, 70, 150])
def test_scaled_decoding_is_close_and_not_displaced(size, orientation):
    data = oriented(smooth(611, 803), orientation)
    options = {"crop": "random", "scale": (0.5, 1), "flip": True, "dtype": "uint8"}
    results = []
    for scaled in (False, True):
        np.random.seed(size)
        decode = Decode(size, **options, exif_orientation=True, scaled_decode=scaled)
        results.append(np.array([decode(data) for _ in range(5)], int))
    assert 0 < np.abs(results[0] - results[1]).mean() < 1


def test_scaled_decoding_never_enlarges():
    data = jpeg("4:2:0", 100, 130)
    np.testing.assert_array_equal(Decode(51, scaled_decode=True)(data), Decode(51)(data))


def test_threads_do_not_share_their_scratch_memory():
    decode, files = Decode(64), [encode(noise(200, 200, seed)) for seed in range(8)] * 10
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(decode, files)), list(map(decode, files)))


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_step_cannot_turn_an_upright_image_again(format):
    data = oriented(noise(50, 70), 6, format)
    upright = fuse(ImageOps.exif_transpose, exif_orientation=True)(data)
    np.testing.assert_array_equal(upright, np.rot90(pillow(data), -1))


@pytest.mark.parametrize("name", ["scan.png", "scan.tif", "scan.pgm"])
def test_sixteen_bits_are_scaled_or_else_clipped_with_one_warning(tmp_path, name):
    levels = np.arange(256).reshape(16, 16)
    (tmp_path / "a").mkdir()
    deep = Image.fromarray((levels * 257).astype(np.int32 if "pgm" in name else np.uint16))
    deep.save(path := tmp_path / "a" / name)
    dataset = ImageFolder(tmp_path, np.asarray, scale_16_bit=False)
    with pytest.warns(DataWarning, match=f"{name} is a 16-bit.*scale_16_bit=True") as warned:
        clipped = [dataset[0][0] for _ in range(3)]
    assert len(warned) == 1
    np.testing.assert_array_equal(clipped[0], pillow(path))
    with warnings.catch_warnings(action="error"):
        scaled = [
            ImageFolder(tmp_path, np.asarray)[0][0],
            fuse(np.asarray)(path),
            Decode(16, dtype="uint8", layout="HWC")(path),
        ]
    np.testing.assert_array_equal(scaled, [np.dstack([levels] * 3)] * 3)


def test_floating_point_files_that_would_be_clipped_are_named():
    Image.fromarray(np.full((4, 4), 999, np.float32)).save(file := io.BytesIO(), "TIFF")
    with pytest.warns(DataWarning, match="32-bit image .mode F. with levels up to 999"):
        Decode(4)(file.getvalue())
