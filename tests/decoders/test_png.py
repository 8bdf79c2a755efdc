"""The PNG decoder itself, against Pillow and against the samples that a file was made from."""

import io
import os
import zlib

import numpy as np
import pytest
from PIL import Image

from shmloader._image import _png, png
from shmloader._image.formats import open_image
from tests.decoders import files

pytestmark = files.needs_isal

LARGE = {"height": 300, "width": 320}  # enough to be remembered as sound, and for two strips


def whole(data, channels="RGB", **options):
    return open_image(data).decode(channels, **options)


def region(data, *box):
    return png.decode(data, "RGB", box, 1, np.empty)


def by_pillow(data, mode):
    image = Image.open(io.BytesIO(data))
    if image.mode.startswith("I"):  # Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return np.asarray(image.convert(mode))


@pytest.mark.parametrize(("kind", "depth"), files.KINDS)
def test_every_kind_and_size_gives_pillows_pixels(kind, depth):
    rng = np.random.default_rng([kind, depth])
    sizes = [(1, 1), (40, 1), (1, 70), (16, 16), (17, 33), *rng.integers(1, 150, (6, 2))]
    for number, (height, width) in enumerate(sizes):
        filters = [range(5), [4], [0, 2], [3]][number % 4]
        rows = files.random_rows(rng, kind, depth, height, width, filters)
        data = png.assemble(files.chunks_of(rows, kind, depth, width, piece=1 + number**3))
        expected = by_pillow(data, "RGBA")
        assert np.array_equal(whole(data, "RGBA"), expected)
        assert np.array_equal(whole(data, "BGR"), expected[..., 2::-1])


def test_paeth_picks_as_the_standard_says_for_every_three_neighbours():
    corner, above = (grid.ravel() for grid in np.indices((256, 256), np.int16))
    for start in range(0, 256 * 256, 4096):
        upper = np.stack([corner, above], 1)[start : start + 4096].ravel()
        # Each second byte of a lower row is predicted. The one before it steps through all values.
        rows = np.zeros((512, 1 + len(upper)), np.uint8)
        rows[0::2, 1:], rows[1::2, 0] = upper, 4
        left, c, b = np.arange(256, dtype=np.int16)[:, None], upper[0::2], upper[1::2]
        wanted = paeth(left, b, c)
        before = np.pad(wanted, ((0, 0), (1, 0)))[:, :-1]
        rows[1::2, 1::2] = (left - paeth(before, c, np.pad(b, (1, 0))[:-1])) % 256
        stream = zlib.compress(rows.tobytes(), 0)
        chunks = files.chunks_of(rows, png.GREY, 8, len(upper), stream=stream)
        assert np.array_equal(whole(png.assemble(chunks), "L")[1::2, 1::2, 0], wanted)


def paeth(a, b, c):
    to_a, to_b, to_c = abs(b - c), abs(a - c), abs(a + b - 2 * c)
    return np.where((to_a <= to_b) & (to_a <= to_c), a, np.where(to_b <= to_c, b, c))


def test_sixteen_bits_are_kept_on_request():
    rows = files.random_rows(np.random.default_rng(0), png.RGB, 16, 9, 31, [0])
    data = png.assemble(files.chunks_of(rows, png.RGB, 16, 31))
    samples = rows[:, 1:].copy().view(">u2").reshape(9, 31, 3)
    pixels = whole(data, "BGRA", dtype=np.uint16)
    assert np.array_equal(pixels[..., 2::-1], samples) and (pixels[..., 3] == 65535).all()


@pytest.mark.parametrize(("kind", "depth"), [(png.RGB, 8), (png.RGB_ALPHA, 16), (png.PALETTE, 4)])
def test_regions_equal_the_whole_before_and_after_the_file_is_known_sound(kind, depth):
    rng = np.random.default_rng([7, kind])
    height, width = 300, 1800 if depth == 4 else 320
    data = files.random_png(rng, kind, depth, height, width)
    expected = by_pillow(data, "RGB")
    for number in range(12):
        assert png.inspect(data).known_sound == (number > 0)
        top, left = rng.integers(height), rng.integers(width)
        rows, columns = rng.integers(height - top) + 1, rng.integers(width - left) + 1
        pixels = region(data, top, left, rows, columns)
        assert np.array_equal(pixels, expected[top : top + rows, left : left + columns])


def test_a_sound_file_is_read_only_as_far_as_the_region():
    data = files.random_png(np.random.default_rng(8), **LARGE)
    expected = whole(data)
    # Past `inspect`, which would notice, spoil the last rows and keep the file's identity.
    spoilt = data[:-500] + bytes(400) + data[-100:]
    assert png.inspect(spoilt) is None
    assert np.array_equal(region(spoilt, 5, 0, 20, 320), expected[5:25])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_what_a_forked_worker_found_sound_is_known_to_the_next():
    data = files.random_png(np.random.default_rng(9), **LARGE)
    if (child := os.fork()) == 0:
        os._exit(whole(data) is None)
    assert os.waitpid(child, 0)[1] == 0
    assert png.inspect(data).known_sound


def test_damage_anywhere_is_found_by_a_decoding_of_the_first_pixel_every_time():
    for name, data in files.damaged_pngs(**LARGE).items():
        for _ in range(2):
            assert not png.inspect(data) or region(data, 0, 0, 1, 1) is None, name


def test_a_header_that_the_data_cannot_fill_is_refused_unread():
    assert png.inspect(files.bomb(1000, 3000))
    assert png.inspect(files.bomb(1000, 2800)) is None
    assert png.inspect(files.bomb(2**31 - 1, 3000)) is None


@pytest.mark.parametrize(
    ("box", "channels", "out", "message"),
    [
        ((0, 0, 38, 45), "RGB", np.empty(38 * 45 * 3, np.uint8), "not inside"),
        ((0, -1, 1, 1), "RGB", np.empty(3, np.uint8), "not inside"),
        ((0, 0, 2, 2), "RGB", np.empty(11, np.uint8), "does not fit"),
        ((0, 0, 1, 1), "RGB", np.empty(3, np.uint16), "these channels"),
        ((0, 0, 1, 1), "RGBAX", np.empty(5, np.uint8), "these channels"),
        ((0, 0, 1, 1), "P", np.empty(1, np.uint8), "these channels"),
        ((0, 0, 1, 1), "L", np.empty(1, np.uint8), "these channels"),
    ],
)
def test_arguments_that_do_not_fit_are_refused(box, channels, out, message):
    with pytest.raises(ValueError, match=message):
        _png.decode(files.random_png(np.random.default_rng(0)), box, channels, out)
