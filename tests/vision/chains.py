"""Chains of native steps for Hypothesis to draw, each beside the Pillow call that it stands for."""

import os

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from PIL import Image, ImageEnhance, ImageFilter, ImageOps

from shmloader._image import _native
from tests.vision.pictures import noise, smooth

EFFORT = int(os.environ.get("KERNELS_EFFORT", "1"))
sides = st.one_of(st.integers(1, 12), st.integers(1, 150))
colours = st.one_of(st.tuples(*[st.integers(0, 255)] * 3), st.just((124, 124, 124)))
factors = st.one_of(st.floats(0, 2), st.sampled_from([0.0, 0.1, 0.5, 1.0, 1.9, -0.7, 300.0, 1e9]))
MODES = {
    "constant": _native.CONSTANT,
    "edge": _native.EDGE,
    "reflect": _native.REFLECT,
    "symmetric": _native.SYMMETRIC,
}
FILTERS = {
    getattr(_native, name): Image.Resampling[name]
    for name in ("BILINEAR", "BICUBIC", "LANCZOS", "BOX", "HAMMING")
}
STRIDES = [
    lambda pixels: pixels,
    lambda pixels: pixels.transpose(2, 0, 1).copy().transpose(1, 2, 0),
    lambda pixels: pixels.swapaxes(0, 1).copy().swapaxes(0, 1),
    lambda pixels: pixels[::-1, ::-1].copy()[::-1, ::-1],
    lambda pixels: np.dstack([pixels, pixels[..., :1]])[..., :-1],
    lambda pixels: np.dstack([pixels[..., :1], pixels])[..., 1:],
    lambda pixels: np.hstack([pixels, pixels])[:, : pixels.shape[1]],
]


def seeded(examples):
    return settings(derandomize=True, deadline=None, max_examples=examples * EFFORT, database=None)


def pixels_of(image):
    return np.atleast_3d(np.asarray(image))


def image_of(pixels):
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def run(pixels, steps, shape):
    out = np.empty(shape, np.uint8)
    _native.apply(pixels, steps, out, _native.HWC)
    return out


def draw_pixels(draw):
    """Noise, gradients, or flat patches in few levels, where interpolation meets whole numbers."""
    size, seed = (draw(sides), draw(sides)), draw(st.integers(0, 9))
    kind = draw(st.integers(0, 2))
    pixels = smooth(*size, seed) if kind else noise(*size, seed)
    pixels = pixels // 64 * 37 + 50 if kind == 2 else pixels
    return draw(st.sampled_from(STRIDES))(pixels[..., : draw(st.sampled_from([3, 3, 1]))].copy())


def whole_axis(length, resized):
    return (0, length, False, 0.0, length / resized, resized, 0, resized, False)


def resize_in_order(image, size, kernel, vertical_first):
    """One axis at a time, since Pillow's own order depends on its version."""
    halfway = (image.width, size[1]) if vertical_first else (size[0], image.height)
    return image.resize(halfway, FILTERS[kernel]).resize(size, FILTERS[kernel])


def resize(draw, image):
    pixels, axes = pixels_of(image), []
    for axis in 0, 1:
        offset = draw(st.integers(0, pixels.shape[axis] - 1))
        length = pixels.shape[axis] - offset - draw(st.integers(0, pixels.shape[axis] - offset - 1))
        resized = draw(st.one_of(sides, st.just(length)))
        start = draw(st.integers(0, resized - 1))
        count = resized - start - draw(st.integers(0, resized - start - 1))
        before, after = draw(st.booleans()), draw(st.booleans())
        axes.append((offset, length, before, 0.0, length / resized, resized, start, count, after))

    def cut(pixels, parts):
        for axis, (start, count, mirror) in enumerate(parts):
            pixels = pixels.take(np.arange(start, start + count)[:: -1 if mirror else 1], axis)
        return image_of(pixels)

    kernel, vertical_first = draw(st.sampled_from(list(FILTERS))), draw(st.booleans())
    image = cut(pixels, [axis[:3] for axis in axes])
    image = resize_in_order(image, (axes[1][5], axes[0][5]), kernel, vertical_first)
    step = ("resize", *axes, kernel, False, vertical_first)
    return step, cut(pixels_of(image), [axis[6:] for axis in axes])


def nearest(draw, image):
    height, width = draw(sides), draw(sides)
    return ("nearest", height, width), image.resize((width, height), Image.NEAREST)


def padded_window(pixels, top, left, height, width, mode, fill):
    """np.pad, one axis at a time and by indices, since it rejects a colour as its constant."""
    for axis, start, count in (0, top, height), (1, left, width):
        margin = abs(start) + count
        options = {"constant_values": -1} if mode == "constant" else {}
        indices = np.pad(np.arange(pixels.shape[axis]), margin, mode, **options)
        indices = indices[margin + start :][:count]
        pixels = pixels.take(indices, axis)
        pixels.swapaxes(0, axis)[indices < 0] = fill[: pixels.shape[2]]
    return pixels


def window(draw, image):
    corner = st.one_of(st.integers(-4, 4), st.integers(-160, 160))
    area = draw(st.tuples(corner, corner, sides, sides))
    mode, fill = draw(st.sampled_from(list(MODES))), draw(colours)
    result = padded_window(pixels_of(image), *area, mode, fill)
    return ("window", *area, MODES[mode], fill), image_of(result)


def flip(draw, image):
    horizontal = draw(st.booleans())
    return ("flip", horizontal), ImageOps.mirror(image) if horizontal else ImageOps.flip(image)


def rotation(angle, x, y):
    cos, sin = np.cos(angle), np.sin(angle)
    return cos, sin, x - cos * x - sin * y, -sin, cos, y + sin * x - cos * y


def affine(draw, image):
    small, zero, one = st.floats(-2, 2), st.just(0.0), st.just(1.0)
    shift = st.one_of(st.floats(-20, 20), st.integers(-9, 9), st.just(0.5))
    matrices = st.one_of(
        st.floats(-4, 4).map(lambda angle: rotation(angle, image.width / 2, image.height / 2)),
        st.tuples(small, small, shift, small, small, shift),
        st.tuples(small, zero, shift, zero, small, shift),
        st.tuples(one, small, shift, zero, one, shift),
        st.tuples(one, zero, shift, small, one, shift),
        st.tuples(one, zero, shift, zero, one, shift),
        st.tuples(small, st.just(40000.0), st.just(-20000.0), small, small, shift),
    )
    size = draw(st.one_of(st.just(image.size), st.tuples(sides, sides)))
    matrix, resample, fill = draw(matrices), draw(st.sampled_from([0, 2, 3])), draw(colours)
    colour = fill if image.mode == "RGB" else fill[0]
    result = image.transform(size, Image.AFFINE, matrix, resample, fillcolor=colour)
    return ("affine", *size[::-1], matrix, resample, fill), result


def grey(draw, image):
    return ("grey",), image.convert("L")


def rgb(draw, image):
    return ("rgb",), image.convert("RGB")


def permute(draw, image):
    if image.mode == "L":
        return rgb(draw, image)
    order = draw(st.permutations([0, 1, 2]))
    return ("permute", order), image_of(pixels_of(image)[..., order])


def enhancer(name, kind):
    def enhance(draw, image):
        factor = draw(factors)
        return (name, factor), kind(image).enhance(factor)

    return enhance


def shift_hue(image, shift):
    if image.mode == "L":
        return image
    hue, *rest = image.convert("HSV").split()
    return Image.merge("HSV", (hue.point(lambda level: (level + shift) % 256), *rest)).convert(
        "RGB"
    )


def hue(draw, image):
    shift = draw(st.integers(0, 255))
    return ("hue", shift), shift_hue(image, shift)


def table(draw, image):
    bands, seed = len(image.getbands()), draw(st.integers(0, 9))
    entries = np.random.default_rng(seed).bytes(256 * draw(st.sampled_from([1, bands])))
    return ("table", entries), image.point(list(entries * bands)[: 256 * bands])


def autocontrast(draw, image):
    return ("autocontrast",), ImageOps.autocontrast(image)


def equalize(draw, image):
    return ("equalize",), ImageOps.equalize(image)


def blur(draw, image):
    radius = draw(st.one_of(st.floats(0, 2), st.floats(0, 80), st.integers(0, 5), st.just(1000)))
    return ("blur", radius, radius), image.filter(ImageFilter.GaussianBlur(radius))


PLAIN = resize, nearest, window, flip, affine, grey, rgb, permute, hue, table, autocontrast
STEPS = {
    **{step.__name__: step for step in (*PLAIN, equalize, blur)},
    "brightness": enhancer("brightness", ImageEnhance.Brightness),
    "contrast": enhancer("contrast", ImageEnhance.Contrast),
    "saturation": enhancer("saturation", ImageEnhance.Color),
    "sharpness": enhancer("sharpness", ImageEnhance.Sharpness),
}


def draw_chain(draw, names):
    """Pixels, steps, and Pillow's image after them."""
    pixels = draw_pixels(draw)
    image, steps = image_of(pixels), []
    for name in names:
        step, image = STEPS[name](draw, image)
        steps.append(step)
    return pixels, steps, image
