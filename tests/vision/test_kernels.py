"""The native pass against Pillow, and the vector kernels against the scalar ones."""

import threading
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from shmloader.vision import _native, backend
from shmloader.vision._values import BYTES, DIVIDE_BY_255, RAMP, Values, make_formula, tabulate
from shmloader.vision._view import ArraySource, View
from tests.vision.pictures import MEAN, STD, noise

sides = st.one_of(st.integers(1, 12), st.integers(1, 150))
seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)

VALUES = [
    BYTES,
    Values.of(tabulate(make_formula(DIVIDE_BY_255, MEAN, STD), np.dtype("f4")), MEAN, STD),
    Values.of(tabulate(make_formula((1 / 255, 0), MEAN, STD), np.dtype("f2")), MEAN, STD),
    Values.of(np.sqrt(RAMP * np.float32([[1], [2], [3]]))),
    Values.of(RAMP * np.float64([[1], [2], [3]])),
    Values.of(RAMP // np.uint8([[1], [2], [3]])),
]
LAYOUTS = [
    lambda pixels: pixels,
    lambda pixels: pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    lambda pixels: pixels[::-1, ::-1].copy()[::-1, ::-1],
    lambda pixels: np.dstack([pixels, pixels])[..., :3],
]


def draw_chain(data):
    """A view, and Pillow's image after the same crops, flips and resizes."""
    pixels = noise(data.draw(sides), data.draw(sides))
    view = View(ArraySource(data.draw(st.sampled_from(LAYOUTS))(pixels)))
    image = Image.fromarray(pixels)
    for step in data.draw(st.lists(st.sampled_from(["resize", "crop", "flip"]), max_size=6)):
        if step == "crop":
            top, left = (data.draw(st.integers(0, side - 1)) for side in view.size)
            height = image.height - top - data.draw(st.integers(0, image.height - top - 1))
            width = image.width - left - data.draw(st.integers(0, image.width - left - 1))
            view.crop(top, left, height, width)
            image = image.crop((left, top, left + width, top + height))
        elif step == "flip":
            horizontal = data.draw(st.booleans())
            view.flip(horizontal)
            image = image.transpose(Image.FLIP_LEFT_RIGHT if horizontal else Image.FLIP_TOP_BOTTOM)
        else:
            height, width, bicubic = data.draw(st.tuples(sides, sides, st.booleans()))
            view.resize(height, width, bicubic, like_torch=False)
            image = image.resize((width, height), Image.BICUBIC if bicubic else Image.BILINEAR)
    return view, image


@seeded
@given(st.data())
def test_any_chain_of_crops_flips_and_resizes_equals_pillow(data):
    view, image = draw_chain(data)
    np.testing.assert_array_equal(view.array(), np.asarray(image))


@seeded
@given(st.data(), st.sampled_from(VALUES), st.booleans())
def test_vector_and_scalar_kernels_both_write_the_tables_entries(data, values, planar):
    view, image = draw_chain(data)
    table = RAMP if values.table is None else np.frombuffer(values.table, values.dtype)
    expected = table.reshape(3, 256)[np.arange(3), np.asarray(image)]
    expected = expected.transpose(2, 0, 1) if planar else expected
    assert view.array(planar, values).tobytes() == expected.tobytes()
    render = _native.render
    with mock.patch.object(_native, "render", lambda *arguments: render(*arguments, True)):
        assert view.array(planar, values).tobytes() == expected.tobytes()


@pytest.mark.parametrize("bicubic", [False, True])
@pytest.mark.parametrize(
    ("before", "after"), [((3000, 7), (5, 5)), ((3, 5000), (9, 2)), ((1, 1), (300, 200))]
)
def test_extreme_scales_equal_pillow(before, after, bicubic):
    view = View(ArraySource(noise(*before)))
    view.resize(*after, bicubic, like_torch=False)
    expected = Image.fromarray(noise(*before)).resize(after[::-1], 3 if bicubic else 2)
    np.testing.assert_array_equal(view.array(), np.asarray(expected))


def test_arithmetic_replaces_a_table_only_where_it_is_exact():
    assert Values.of(RAMP / np.float32(255)).formula is not None
    assert [values.formula is not None for values in VALUES] == [0, 1, 1, 0, 0, 0]


WHOLE = (0, 8, False, 0.0, 1.0, 8, 0, 8, False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pixels": noise(7, 8)}, "leaves the pixels"),
        ({"pixels": noise(8, 8)[..., :2]}, "height x width x 3"),
        ({"rows": (-1, *WHOLE[1:])}, "leaves the pixels"),
        ({"rows": (0, 8, False, 0.0, float("nan"), 8, 0, 8, False)}, "leaves the pixels"),
        ({"rows": (0, 8, False, 0.0, 1.0, 8, 1, 8, False)}, "leaves the pixels"),
        ({"out": np.empty(191, np.uint8)}, "size of the result"),
        ({"table": b"short"}, "table"),
        ({"formula": bytes(32)}, "formula"),
    ],
)
def test_the_extension_refuses_buffers_that_do_not_fit(change, message):
    def render(pixels=None, rows=WHOLE, out=None, table=None, formula=None):
        pixels = noise(8, 8) if pixels is None else pixels
        out = np.empty(192, np.uint8) if out is None else out
        _native.render(pixels, rows, WHOLE, False, False, False, out, False, table, formula)

    render()
    with pytest.raises(ValueError, match=message):
        render(**change)


def test_other_threads_run_during_the_pass():
    view = View(ArraySource(np.full((3000, 3000, 3), 255, np.uint8)))
    view.resize(2000, 2000, bicubic=True, like_torch=False)
    out, seen_half_written = np.zeros((2000, 2000, 3), np.uint8), False
    for _ in range(50):
        out[...] = 0
        thread = threading.Thread(target=view.render, args=(out, False, BYTES))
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
    assert backend().vector == expected
