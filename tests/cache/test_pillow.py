"""Pillow's images through the cache: every format, their state, and the steps that are kept."""

import io
import os
import random

import numpy as np
import pytest
from PIL import GifImagePlugin, Image, ImageDraw, ImageFile, ImageOps, PngImagePlugin, features

from tests.cache.common import Cached, encoded, opened, picture

TEXT = PngImagePlugin.PngInfo()
TEXT.add_text("author", "nobody")
FILES = [
    ("JPEG", "RGB", {"dpi": (72, 72)}),
    ("JPEG", "L", {}),
    ("JPEG", "RGB", {"progressive": True}),
    ("JPEG", "CMYK", {}),
    *(("PNG", mode, {"pnginfo": TEXT}) for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
    ("PNG", "P", {"transparency": 3}),
    ("PNG", "RGB", {"transparency": (1, 2, 3)}),
    ("BMP", "RGB", {}),
    ("BMP", "P", {}),
    ("GIF", "P", {"transparency": 2}),
    ("GIF", "L", {}),
    ("TIFF", "RGB", {}),
    *(("TIFF", mode, {"compression": "tiff_lzw"}) for mode in ("RGB", "P", "F", "I;16")),
    ("WEBP", "RGB", {}),
    ("WEBP", "RGBA", {"lossless": True}),
    ("PPM", "RGB", {}),
    ("TGA", "RGBA", {"compression": "tga_rle"}),
    ("PCX", "RGB", {}),
    ("JPEG2000", "RGB", {}),
    *[("AVIF", "RGB", {"speed": 10})] * ("avif" in features.get_supported_modules()),
]


def loaded(source):
    image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source)
    file = image.fp
    image.load()
    image.load()
    return image, image.convert("RGB"), image.fp is None, file.closed, image.readonly


def pixels(data):
    return np.asarray(opened(data))


def resized(data, size=(30, 20)):
    return np.asarray(opened(data).resize(size))


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize(("name", "mode", "options"), FILES)
def test_each_format_is_decoded_once(name, mode, options, native, tmp_path):
    data, cached = encoded(name, mode, **options), Cached(native=native)
    assert [cached(loaded, data) for _ in range(2)] == ["miss", "hit"]
    (path := tmp_path / "file").write_bytes(data)
    cached(loaded, path)
    assert cached(loaded, path) == ("" if (name, mode) == ("BMP", "P") else "hit")  # it is mapped


@pytest.mark.parametrize(("name", "mode"), [("JPEG", "RGB"), ("PNG", "P"), ("WEBP", "RGB")])
def test_an_edit_in_place_never_reaches_it(name, mode):
    data, cached = encoded(name, mode), Cached()

    def edit():
        image = opened(data)
        before = image.copy()
        ImageDraw.Draw(image).rectangle((0, 0, 30, 30), fill=1)
        image.load()[40, 40] = 2
        image.info["mine"] = 1
        if mode == "P":
            image.putpalette(bytes(768))
        return before, image

    assert [cached(edit) for _ in range(3)] == ["miss", "hit", "hit"]


@pytest.mark.parametrize("name", ["BMP", "PPM"])
def test_a_file_rewritten_with_the_same_size_and_times_is_another(name, tmp_path):
    path, cached, found = tmp_path / "file", Cached(), []
    for seed in 0, 1, 0:
        path.write_bytes(encoded(name, seed=seed))
        os.utime(path, ns=(1, 1))
        found.append(cached(loaded, path))
    assert found == ["miss", "miss", "hit"]


def test_a_webp_is_known_by_the_bytes_that_it_was_opened_with():
    files, cached = [encoded("WEBP", seed=seed) for seed in range(2)], Cached()

    def share_a_buffer():
        buffer, images = io.BytesIO(), []
        for data in files:
            buffer.seek(0), buffer.truncate(), buffer.write(data)
            images.append(Image.open(buffer))
        return [np.asarray(image) for image in images]

    assert [cached(share_a_buffer) for _ in range(2)] == ["miss miss", "hit hit"]


@pytest.mark.parametrize("name", ["JPEG", "PNG", "BMP"])
def test_a_cut_file_follows_pillows_switch(name, monkeypatch):
    data, cached, found = encoded(name)[:-900], Cached(), []
    for lenient in False, True, True, False:
        monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", lenient)
        found.append(cached(loaded, data))
        assert (cached.result[0] is OSError) != lenient
    assert found == ["miss", "miss", "hit", "miss"]


def test_gifs_follow_the_loading_strategy(monkeypatch):
    data, cached = encoded("GIF", "P", transparency=2), Cached()
    for strategy in GifImagePlugin.LoadingStrategy:
        monkeypatch.setattr(GifImagePlugin, "LOADING_STRATEGY", strategy)
        cached(loaded, data)
        assert cached(loaded, data) == "hit"


def test_a_draft_is_apart_from_the_whole():
    data, cached = encoded(width=160, height=128), Cached()

    def draft(mode, side):
        image = opened(data)
        image.draft(mode, (side, side))
        return np.asarray(image)

    calls = [("RGB", 160), ("RGB", 40), ("L", 40), ("YCbCr", 40)]
    assert [cached(draft, *call) for call in calls * 2] == ["miss"] * 4 + ["hit"] * 4


@pytest.mark.parametrize("name", ["GIF", "TIFF", "PNG", "WEBP", "MPO"])
def test_frames_are_the_librarys(name):
    frames = [picture(seed) for seed in range(3)]
    frames[0].save(file := io.BytesIO(), name, save_all=True, append_images=frames[1:])
    cached = Cached()

    def visit(order):
        image = opened(file.getvalue())
        return [image.seek(frame) or np.asarray(image) for frame in order]

    for order in [(0, 1, 2, 0), (1,), (0,), (2, 1)] * 2:
        cached(visit, order)
        assert len(cached.result) == len(order)


@pytest.mark.parametrize("side", [56, 72])
def test_a_tiff_is_turned_once(side):
    data, cached = encoded("TIFF", width=side, tiffinfo={274: 6}), Cached()
    assert [cached(pixels, data) for _ in range(2)] == (["miss", "hit"] if side == 56 else [""] * 2)


STEPS = {
    "resize": lambda image: image.resize((40, 30), Image.LANCZOS),
    "RGB first": lambda image: image.convert("RGB").resize((40, 30)),
    "grey first": lambda image: image.convert("L").resize((40, 30)),
    "nearest": lambda image: image.resize((40, 30), Image.NEAREST),
    "twice": lambda image: image.resize((120, 80), Image.BOX).resize((40, 30)),
    "middle": lambda image: image.crop((40, 0, 200, 160)).resize((40, 30)),
    "turned": lambda image: image.transpose(Image.ROTATE_90).resize((30, 40)),
    "padded": lambda image: ImageOps.expand(image, (0, 40)).resize((40, 40)),
}


@pytest.mark.parametrize(
    ("name", "mode"), [("JPEG", "RGB"), ("JPEG", "L"), ("PNG", "RGB"), ("WEBP", "RGB")]
)
@pytest.mark.parametrize("steps", STEPS)
def test_first_steps_are_kept_in_place_of_the_whole(name, mode, steps):
    data, cached = encoded(name, mode, width=240, height=160), Cached()

    def load(seed):
        chance, image = random.Random(seed), opened(data)
        image.load()
        image = STEPS[steps](image)
        for _ in range(2):
            left, top = chance.randrange(4), chance.randrange(4)
            image = image.crop((left, top, image.width - 2, image.height - 1))
            image = image.transpose(chance.randrange(2))
        return np.asarray(image.convert("RGB"))

    assert [cached(load, seed) for seed in range(4)] == ["miss", "hit", "hit", "hit"]
    assert 4096 < cached.bytes < 4096 + 40 * 40 * 3 + 600
    assert [cached(pixels, data) for _ in range(2)] == ["miss", "hit"]


def test_unlike_first_steps_are_told_apart():
    data, cached = encoded(width=240, height=160), Cached()
    for steps in list(STEPS.values()) * 3:
        cached(lambda steps: np.asarray(steps(opened(data))), steps)
    for turn in list(Image.Transpose) * 2:
        cached(lambda turn: np.asarray(opened(data).transpose(turn).resize((30, 30))), turn)


def test_random_sizes_keep_the_whole_and_then_nothing_more():
    files, cached = [encoded(seed=seed) for seed in range(6)], Cached()
    sizes, used = iter(range(20, 60)), []
    for _ in range(4):
        found = [cached(resized, data, (next(sizes), 20)) for data in files]
        used.append(cached.bytes)
    assert found == ["hit"] * 6
    assert used[0] < used[1] == used[3] < 4096 + 7 * 72 * 56 * 3


def test_a_crop_of_each_images_own_is_kept_once_it_has_repeated():
    data, cached, used = encoded(), Cached(), []
    for _ in range(3):
        cached(lambda: np.asarray(opened(data).crop((3, 5, 50, 40)).resize((20, 20))))
        used.append(cached.bytes)
    assert used[0] + 20 * 20 * 3 <= used[1] == used[2]


def test_a_great_enlargement_is_not_kept():
    data, cached = encoded("PNG"), Cached()
    assert [cached(resized, data, (224, 224)) for _ in range(3)] == ["miss", "hit", "hit"]
    assert cached.bytes < 4096 + 72 * 56 * 3 + 600


def test_a_full_cache_that_never_hits_rests_until_it_does():
    kept, other, cached = encoded(), encoded(seed=1), Cached(20_000)
    cached(pixels, kept)
    assert cached(lambda: [pixels(other) for _ in range(300)]) == " ".join(["miss"] * 300)
    found = [cached(pixels, kept) for _ in range(20)]
    assert found[0] == "miss" and found[15:] == ["hit"] * 5
