"""PNGs through `Image.open` give Pillow's own images, and fail where and as it does."""

import io
import warnings

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

from shmloader._accel.scope import Scope
from shmloader._image import _png, png
from tests.decoders import files
from tests.decoders.doors import is_taken, outcome

STEP = "PNG decoding"
USES = {
    "load": lambda image: image.load() and image,
    "rgb": lambda image: image.convert("RGB"),
    "grey": lambda image: image.convert("L"),
    "crop": lambda image: image.crop((0, 0, 1, 1)),
    "upright": ImageOps.exif_transpose,
}
pytestmark = files.needs_isal


def seen(data, use):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        opened = Image.open(io.BytesIO(data))
        image = use(opened)
    warned = [str(each.message) for each in caught]
    return np.array(image), image.mode, image.getpalette(), image.info, opened.text, warned


@pytest.mark.parametrize("use", USES)
def test_pngs_of_every_kind_are_decoded_natively(use):
    for name, data in files.sound_pngs().items():
        assert is_taken(STEP, lambda: seen(data, USES[use]), name), name  # noqa: B023


def test_the_format_test_files():
    for path in files.format_files():
        if path.suffix == ".png":
            data = path.read_bytes()
            for use in USES.values():
                taken = is_taken(STEP, lambda: seen(data, use), path.name)  # noqa: B023
                assert taken == (data[28] == 0), path.name  # unless it is interlaced


@pytest.mark.parametrize("tolerant", [False, True])
def test_damage_below_a_crop_raises_in_the_call_in_which_pillow_raises(tolerant, monkeypatch):
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)

    def steps(data):
        opened = outcome(lambda: Image.open(io.BytesIO(data)))
        if type(opened) is tuple:
            return "open", opened[0]
        image = outcome(lambda: opened.convert("RGB"))
        return ("convert", image) if type(image) is tuple else image.crop((0, 0, 9, 9)).tobytes()

    damaged = files.damaged_pngs(300, 320)
    text = [(b"zTXt", b"key\0\7")]
    damaged["bad text after"] = files.random_png(
        np.random.default_rng(3), height=300, width=320, after=text
    )
    expected = {name: steps(data) for name, data in damaged.items()}
    assert tolerant or expected["unknown filter"][0] == expected["short stream"][0] == "convert"
    for _ in range(2):
        with Scope(True).enter():
            assert {name: steps(data) for name, data in damaged.items()} == expected


def test_from_its_second_reading_a_file_is_decoded_only_for_its_crop(monkeypatch):
    data = files.random_png(np.random.default_rng(4), height=300, width=320)
    boxes, decode = [], _png.decode
    assert is_taken(STEP, lambda: seen(data, USES["rgb"]))
    monkeypatch.setattr(_png, "decode", lambda *given: boxes.append(given[1]) or decode(*given))
    assert is_taken(STEP, lambda: np.array(Image.open(io.BytesIO(data)).crop((10, 20, 50, 80))))
    assert boxes == [(20, 10, 60, 40)]


def test_a_bomb_is_refused_when_it_is_opened():
    with Scope(True).enter(), pytest.raises(Image.DecompressionBombError):
        Image.open(io.BytesIO(files.bomb(40_000, 5_000_000)))
    assert png.inspect(files.bomb(40_000, 5_000_000))
