"""The native steps against Pillow, with each instruction set that this processor has."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps

from shmloader._image import _native
from shmloader._image.values import BYTES, DIVIDE_BY_255, RAMP, Values, make_formula, tabulate
from shmloader.vision import backend
from tests.vision import chains
from tests.vision.chains import draw_chain, pixels_of, run, seeded, sides, whole_axis
from tests.vision.pictures import MEAN, STD, noise

VALUES = [
    BYTES,
    Values.of(tabulate(make_formula(DIVIDE_BY_255, MEAN, STD), np.dtype("f4")), MEAN, STD),
    Values.of(tabulate(make_formula((1 / 255, 0), MEAN, STD), np.dtype("f2")), MEAN, STD),
    Values.of(np.sqrt(RAMP * np.float32([[1], [2], [3]]))),
    Values.of(RAMP * np.float64([[1], [2], [3]])),
    Values.of(RAMP // np.uint8([[1], [2], [3]])),
]
names = st.lists(st.sampled_from(list(chains.STEPS)), max_size=6)


def assert_all_sets_give(compute, expected):
    names = []
    try:
        while name := _native.use_kernels(len(names)):
            names.append(name)
            np.testing.assert_array_equal(compute(), expected, err_msg=name, strict=True)
    finally:
        _native.use_kernels(0)
    assert names[-1] == "scalar"


def assert_like_pillow(pixels, steps, image):
    expected = pixels_of(image)
    assert_all_sets_give(lambda: run(pixels, steps, expected.shape), expected)


def converted(pixels, values):
    table = RAMP if values.table is None else np.frombuffer(values.table, values.dtype)
    return table.reshape(3, 256)[np.arange(pixels.shape[2]), pixels]


@pytest.mark.parametrize("name", chains.STEPS)
@seeded(20)
@given(st.data())
def test_each_step_equals_pillow(name, data):
    assert_like_pillow(*draw_chain(data.draw, [name]))


@seeded(150)
@given(st.data(), names)
def test_any_chain_and_its_histogram_equal_pillow(data, names):
    pixels, steps, image = draw_chain(data.draw, names)
    before = pixels.copy()
    assert_like_pillow(pixels, steps, image)
    assert _native.histogram(pixels, steps) == image.histogram()
    np.testing.assert_array_equal(pixels, before)


@pytest.mark.parametrize("kernel", chains.FILTERS)
@pytest.mark.parametrize(
    ("before", "after"),
    [
        *(((9, width), (5, 100)) for width in (199, 201, 215, 460, 470, 501)),
        *(((3000, 7), (5, 5)), ((3, 5000), (9, 2)), ((1, 1), (300, 200))),
    ],
)
def test_scales_at_the_limits_of_each_loop_equal_pillow(before, after, kernel):
    pixels = noise(*before)
    step = ("resize", *map(whole_axis, before, after), kernel, False, False)
    image = chains.resize_in_order(Image.fromarray(pixels), after[::-1], kernel, False)
    assert_like_pillow(pixels, [step], image)


@pytest.mark.parametrize("kernel", chains.FILTERS)
def test_every_small_ratio_equals_pillow(kernel):
    """A source pixel often lies exactly on a filter's border here, where the last bit decides."""
    for length in range(1, 40):
        pixels = noise(length, length, length)
        for resized in range(1, 40):
            step = ("resize", *[whole_axis(length, resized)] * 2, kernel, False, False)
            image = chains.resize_in_order(Image.fromarray(pixels), (resized,) * 2, kernel, False)
            assert run(pixels, [step], (resized, resized, 3)).tobytes() == image.tobytes()


@pytest.mark.parametrize("resample", [Image.NEAREST, Image.BILINEAR, Image.BICUBIC])
@pytest.mark.parametrize(
    "matrix",
    [
        chains.rotation(0.47, 40, 30),
        *((1, 0.27, 0, 0, 1, 0), (1, 0, 0, -0.27, 1, 0)),
        *((1, 0, -30.3, 0, 1, 0), (1, 0, 0, 0, 1, 20.5), (1, 0, 7, 0, 1, -9)),
    ],
)
def test_the_maps_of_randaugment_equal_pillow(matrix, resample):
    pixels, fill = noise(60, 80), (124, 116, 104)
    image = Image.fromarray(pixels).transform((80, 60), Image.AFFINE, matrix, resample, 1, fill)
    assert_like_pillow(pixels, [("affine", 60, 80, matrix, resample, fill)], image)


def test_a_mirrored_row_of_thousands_of_pixels():
    pixels = noise(3, 2500)
    assert_like_pillow(pixels, [("flip", True)], ImageOps.mirror(Image.fromarray(pixels)))


def test_a_blur_has_a_radius_for_each_axis():
    pixels = noise(40, 50)
    same = Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(1.5))
    assert_like_pillow(pixels, [("blur", 1.5, 0), ("blur", 0, 1.5)], same)
    stripes = pixels[:1].repeat(40, axis=0)
    np.testing.assert_array_equal(run(stripes, [("blur", 0, 3)], stripes.shape), stripes)


@seeded(80)
@given(st.data(), st.sampled_from([[], ["table"], ["grey", "rgb"]]), st.sampled_from(VALUES))
def test_each_layout_holds_the_tables_entries_and_the_erased_box(data, names, values):
    pixels, steps, image = draw_chain(data.draw, names)
    expected, erase = converted(pixels_of(image), values).transpose(2, 0, 1).copy(), None
    if data.draw(st.booleans()):
        top, left = (data.draw(st.integers(0, side)) for side in expected.shape[1:])
        height = data.draw(st.integers(0, image.height - top))
        width = data.draw(st.integers(0, image.width - left))
        shape = data.draw(st.sampled_from([(), (1, 1), (height, width)]))
        filling = np.random.default_rng(0).uniform(0, 99, shape and (len(expected), *shape))
        erase = (top, left, height, width, filling.astype(values.dtype))
        expected[:, top : top + height, left : left + width] = erase[-1]

    def check(layout, expected):
        def write():
            out = np.zeros(expected.shape, values.dtype)
            _native.apply(pixels, steps, out, layout, values.table, values.formula, erase)
            return out

        assert_all_sets_give(write, expected)

    check(_native.CHW, expected)
    check(_native.HWC, expected.transpose(1, 2, 0))
    if values is BYTES:
        fourth = np.full_like(expected[: len(expected) // 3], 255)
        check(_native.RGBX, np.concatenate([expected, fourth]).transpose(1, 2, 0))


def test_arithmetic_replaces_a_table_only_where_it_is_exact():
    assert Values.of(RAMP / np.float32(255)).formula is not None
    assert [values.formula is not None for values in VALUES] == [0, 1, 1, 0, 0, 0]


@seeded(60)
@given(st.data(), st.sampled_from(VALUES), st.sampled_from(list(chains.MODES)), chains.colours)
def test_a_batch_equals_its_images_one_by_one(data, values, mode, fill):
    first = chains.draw_pixels(data.draw)[:40, :40]
    images = np.stack([first, ~first, first // 2])
    images = images[..., 0] if first.shape[2] == 1 and data.draw(st.booleans()) else images
    indices = np.array(data.draw(st.lists(st.integers(-3, 2), max_size=5)), np.int64)
    random, count = np.random.default_rng(data.draw(st.integers(0, 9))), len(indices)
    size, windows, boxes = first.shape[:2], None, None
    if data.draw(st.booleans()):
        size = data.draw(st.one_of(st.just(size), st.tuples(sides, sides)))
        windows = random.integers([-5, -5, 0, 0], [6, 6, 2, 2], (count, 4), np.int32)
    if data.draw(st.booleans()):
        boxes = random.integers(np.tile(size, 2) // 2 + 1, size=(count, 4), dtype=np.int32)
    filling = np.arange(5, 5 + first.shape[2]).astype(values.dtype)
    expected = np.empty((count, first.shape[2], *size), values.dtype)
    for sample, pixels in enumerate(map(np.atleast_3d, images[indices])):
        if windows is not None:
            top, left, across, down = windows[sample]
            pixels = chains.padded_window(pixels, top, left, *size, mode, fill)
            pixels = pixels[:: 1 - 2 * down, :: 1 - 2 * across]
        pixels = converted(pixels, values)
        if boxes is not None:
            top, left, height, width = boxes[sample]
            pixels[top : top + height, left : left + width] = filling
        expected[sample] = pixels.transpose(2, 0, 1)

    def render():
        out, padding = np.zeros_like(expected), (chains.MODES[mode], fill)
        _native.render_batch(images, indices, windows, *padding, out, *values[1:], boxes, filling)
        return out

    assert_all_sets_give(render, expected)


@pytest.mark.parametrize("index", [2, -3, 2**62])
def test_a_batch_refuses_an_index_outside_the_images(index):
    images, out = np.zeros((2, 4, 4), np.uint8), np.empty((1, 1, 4, 4), np.uint8)
    with pytest.raises(IndexError, match=f"index {index} is outside 2 images"):
        _native.render_batch(images, np.int64([index]), None, 0, (0, 0, 0), out, None, None)


@seeded(60)
@given(sides, sides, sides, sides, st.sampled_from(["u1", "i2", "f4", "i8"]), st.booleans())
def test_a_mask_is_resized_as_in_pillow(height, width, new_height, new_width, dtype, mirrored):
    mask = noise(height, width)[..., 0]
    out = np.empty((new_height, new_width), dtype)[:, :: -1 if mirrored else 1]
    _native.resize_nearest(mask.astype(dtype), out, _native.PILLOW)
    np.testing.assert_array_equal(out, Image.fromarray(mask).resize(out.shape[::-1], Image.NEAREST))


@pytest.mark.parametrize("shape", [(3, 17, 9), (1, 2, 3), (5, 8, 8)])
def test_floats_are_normalised_apart_and_in_place(shape):
    random = np.random.default_rng(0)
    source = random.random(shape, np.float32)
    mean, std = random.random((2, shape[0], 1, 1), np.float32)

    def normalize():
        out, in_place = np.empty_like(source), source.copy()
        _native.normalize(source, out, mean, std)
        _native.normalize(in_place, in_place, mean, std)
        return np.stack([out, in_place])

    assert_all_sets_give(normalize, np.stack([(source - mean) / std] * 2))


WHOLE, BLACK, NAN = whole_axis(8, 8), (0, 0, 0), float("nan")


def resizing(rows):
    return {"steps": [("resize", rows, WHOLE, False, False, False)]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixels": noise(7, 8)}, "leaves the pixels"),
        ({"pixels": noise(8, 8)[..., :2]}, "1 or 3 channels"),
        ({"pixels": noise(0, 8)}, "sides of an image"),
        (resizing((-1, *WHOLE[1:])), "leaves the pixels"),
        (resizing((0, 8, False, 0.0, NAN, 8, 0, 8, False)), "leaves the pixels"),
        (resizing((0, 8, False, 0.0, 1.0, 8, 1, 8, False)), "leaves the pixels"),
        ({"steps": [("resize", WHOLE, WHOLE, 5, False, False)]}, "resampling filter"),
        ({"steps": [("sepia",)]}, "unknown step 'sepia'"),
        ({"steps": ["grey"]}, "starts with its name"),
        ({"steps": [("contrast", NAN)]}, "finite"),
        ({"steps": [("blur", NAN, 1)]}, "at most 1000"),
        ({"steps": [("gaussian", 17, 3, 1, 1)]}, "odd size below twice"),
        ({"steps": [("table", bytes(255))]}, "256 or 768"),
        ({"steps": [("grey",), ("table", bytes(768))]}, "grey image takes"),
        ({"steps": [("permute", (0, 1, 3))]}, "can be permuted"),
        ({"steps": [("nearest", 0, 8)]}, "at least one pixel"),
        ({"steps": [("nearest", 2**20, 2**20)]}, "fewer than"),
        ({"steps": [("window", 0, -(2**31), 8, 8, 0, BLACK)]}, "coordinates"),
        ({"steps": [("window", 0, 0, 8, 8, 4, BLACK)]}, "padding mode"),
        ({"steps": [("affine", 8, 8, [NAN] * 6, 0, BLACK)]}, "finite"),
        ({"steps": [("affine", 8, 8, [1] * 6, 1, BLACK)]}, "resampling filter"),
        ({"out": np.empty(191, np.uint8)}, "size of the result"),
        ({"layout": 3}, "layout"),
        ({"table": b"short"}, "table"),
        ({"formula": bytes(32)}, "formula"),
        ({"erase": (4, 4, 5, 1, b"x")}, "leaves the image"),
        ({"erase": (4, 4, 2, 2, b"xx")}, "one value"),
    ],
)
def test_the_extension_refuses_arguments_that_do_not_fit(change, message):
    good = {"pixels": noise(8, 8), **resizing(WHOLE), "out": np.empty(192, np.uint8)}
    good |= {"layout": _native.HWC, "table": None, "formula": None, "erase": None}
    _native.apply(*good.values())
    with pytest.raises(ValueError, match=message):
        _native.apply(*(good | change).values())


def test_threads_do_not_share_working_memory():
    images = [noise(200, 200 + seed, seed) for seed in range(8)]

    def work(pixels):
        return run(pixels, [("blur", 2, 2), ("hue", 9)], pixels.shape).tobytes()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(work, images * 4)) == list(map(work, images)) * 4


def test_other_threads_run_during_the_pass():
    pixels = np.full((3000, 3000, 3), 255, np.uint8)
    out, seen_half_written = np.zeros(pixels.shape, np.uint8), False
    for _ in range(50):
        out[...] = 0
        arguments = (pixels, [], out, _native.HWC, RAMP.tobytes())
        thread = threading.Thread(target=_native.apply, args=arguments)
        thread.start()
        while thread.is_alive() and not seen_half_written:
            seen_half_written = out[0, 0, 0] > out[-1, -1, -1]
        thread.join()
        if seen_half_written:
            break
    assert seen_half_written


def test_the_best_instruction_set_is_chosen():
    with open("/proc/cpuinfo") as file:
        flags = file.read().split()
    expected = "avx2" if "avx2" in flags else "neon" if "asimd" in flags else "scalar"
    if {"avx512bw", "avx512dq", "avx512vbmi", "avx512_vnni"} <= set(flags):
        expected = "avx512"
    assert backend().vector == expected
