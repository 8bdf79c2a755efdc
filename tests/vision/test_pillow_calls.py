"""Sequences of Pillow calls give the same images, errors and warnings during a fetch as outside."""

import copy
import io
import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFile, ImageFilter, ImageOps

from shmloader._accel.scope import Scope
from shmloader._image import _native
from tests.vision.comparing import assert_unnoticed, mostly_native, outcome, ran, summary
from tests.vision.pictures import encode, needs_turbo, noise, oriented, smooth

PIXELS = noise(37, 52)
FILES = {
    "colour": encode(PIXELS, dpi=(90, 90)),
    "smooth": encode(smooth(45, 31), subsampling="4:4:4"),
    "grey": encode(PIXELS, mode="L"),
    "progressive": encode(PIXELS, progressive=True),
    "turned": oriented(PIXELS, 6),
    "cmyk": encode(PIXELS, mode="CMYK"),
    "cut": encode(PIXELS)[:-300],
    "cut progressive": encode(PIXELS, progressive=True)[:-300],
    "damaged": encode(PIXELS)[:900] + b"\xff\xd3" + encode(PIXELS)[900:],
    "png": encode(PIXELS, "PNG"),
    "grey png": encode(PIXELS, "PNG", "L", transparency=3),
    "palette": encode(PIXELS, "PNG", "P"),
    "alpha": encode(PIXELS, "PNG", "RGBA"),
    "bits": encode(PIXELS, "PNG", "1"),
    "cut png": encode(PIXELS, "PNG")[:-300],
    "turned png": oriented(PIXELS, 7, "PNG"),
}


def open_file(name):
    return Image.open(io.BytesIO(FILES[name]))


def edit_through_access(image, other):
    access = image.load()
    earlier = image.crop((0, 0, 5, 5))
    access[0, 0] = access[image.width - 1, 0]
    return earlier


def read_after_closing(image, other):
    access = image.load()
    image.close()
    return access[0, 0]


def edit_between_the_halves_of_enhancing(image, other):
    enhancer = ImageEnhance.Contrast(image)
    image.paste(0, (0, 0, 9, 9))
    return enhancer.enhance(0.5)


def edit_the_degenerate_image(image, other):
    enhancer = ImageEnhance.Brightness(image)
    enhancer.degenerate.paste(200, (0, 0, 9, 9))
    return enhancer.enhance(0.5)


def leave_a_with_block(image, other):
    with image:
        pass


def as_png(image, other):
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()


def call(name, *arguments, **options):
    return st.builds(
        lambda values, named: Call(name, values, named),
        st.tuples(*arguments),
        st.fixed_dictionaries({}, optional=options),
    )


class Call:
    """A method by its name, or a function. It prints readably in a failing example."""

    def __init__(self, function, arguments=(), options=None):
        self.function, self.arguments, self.options = function, arguments, options or {}

    def __call__(self, image, other):
        if isinstance(self.function, str):
            return getattr(image, self.function)(*self.arguments, **self.options)
        return self.function(image, *self.arguments, **self.options)

    def __repr__(self):
        return f"{getattr(self.function, '__name__', self.function)}{self.arguments}{self.options}"


def enhance(image, kind, factor):
    return getattr(ImageEnhance, kind)(image).enhance(factor)


def blur(image, radius):
    return image.filter(ImageFilter.GaussianBlur(radius))


def any_of(*values):
    return st.sampled_from(values)


side = st.integers(0, 60)
place = st.one_of(st.integers(-5, 30), st.floats(-5, 30))
size = st.tuples(side, side)
box = st.builds(lambda x, y, s: (x, y, x + s[0] // 2, y + s[1] // 2), place, place, size)
filters = any_of(
    0, 2, 2, 3, 3, Image.Resampling.BICUBIC, Image.LANCZOS, Image.BOX, Image.HAMMING, 9
)
colour = any_of(None, 0, 128, 300, (1, 2, 3), (9,), "navy", "no colour", 0.5)
slope, shift = st.one_of(any_of(0, 1), st.floats(-2, 2)), st.floats(-20, 20)
tables = any_of(
    list(range(255, -1, -1)) * 3,
    [7] * 256,
    [0.6] * 768,
    [300] * 768,
    lambda n: n // 2,
    lambda n: n / 3,
)
NOTED = st.one_of(
    call("convert", any_of("RGB", "RGB", "L", "L", "RGBA", "HSV", "F", None)),
    call("crop", box),
    call("crop", box),
    call("resize", size, resample=filters),
    call("resize", size, filters, box=box, reducing_gap=any_of(None, 1.5)),
    call("transpose", st.integers(0, 7)),
    call("rotate", st.one_of(any_of(90, 180), shift), resample=filters, expand=st.booleans()),
    call(
        "transform",
        size,
        st.just(Image.AFFINE),
        st.tuples(slope, slope, shift, slope, slope, shift),
        resample=filters,
        fillcolor=colour,
    ),
    call("point", tables),
    call(enhance, any_of("Brightness", "Contrast", "Color", "Sharpness"), st.floats(-1, 3)),
    call(enhance, any_of("Brightness", "Contrast", "Color", "Sharpness"), any_of(0, 1, 1.9)),
    call(blur, st.one_of(st.floats(0, 5), any_of(0, 30))),
    call(ImageOps.expand, any_of(0, 3, (1, 2), (0, 1, 2, 3), -2, (1, 2, 3)), fill=colour),
    call(ImageOps.autocontrast, cutoff=any_of(0, 5)),
    call(ImageOps.solarize, st.integers(0, 256)),
    call(ImageOps.posterize, st.integers(1, 8)),
    any_of(*map(Call, [ImageOps.equalize, ImageOps.invert, ImageOps.exif_transpose, "copy"])),
    st.just(Call(ImageOps.exif_transpose, (), {"in_place": True})),
)
OTHERS = st.one_of(
    call("thumbnail", st.tuples(side, side), reducing_gap=any_of(None, 2.0)),
    call("draft", any_of("L", "RGB"), st.just((10, 10))),
    any_of(
        *map(Call, ["close", "verify", "histogram", "split", "tobytes", np.array]),
        *map(Call, [copy.copy, copy.deepcopy]),
        Call("putalpha", (9,)),
        Call("putpalette", ([1, 2, 3] * 256,)),
        Call("putpixel", ((0, 0), 77)),
        Call("seek", (0,)),
        Call("filter", (ImageFilter.SHARPEN,)),
        lambda image, other: image.load() is None,
        lambda image, other: pickle.loads(pickle.dumps(image)),
        lambda image, other: image.paste(other, (2, 3)),
        lambda image, other: image == other,
        lambda image, other: image.info.update(note=len(image.info)),
        lambda image, other: (image.readonly, image.format, getattr(image, "fp", 0) is None),
        lambda image, other: ImageChops.add(image, other),
        lambda image, other: Image.blend(image, image.transpose(0), 0.3),
        lambda image, other: ImageDraw.Draw(image).line((0, 0, 20, 9), fill=200),
        edit_through_access,
        read_after_closing,
        edit_between_the_halves_of_enhancing,
        edit_the_degenerate_image,
        leave_a_with_block,
        as_png,
    ),
)
# Most calls act on the latest image; the rest go back to an earlier one.
pick = st.one_of(st.just(-1), st.integers(0, 20))


def play(files, calls):
    images, seen = [open_file(name) for name in files], []
    for function, first, second in calls:
        try:
            result = function(images[first % len(images)], images[second % len(images)])
        except Exception as error:
            seen.append(type(error))
        else:
            (images if isinstance(result, Image.Image) else seen).append(result)
    return images, seen


def readable(image):
    try:
        return summary(image.copy()), type(image)
    except Exception as error:
        return type(error)


class Later:
    """Compared only after the fetch has ended."""

    def __init__(self, images):
        self.images = images

    def __eq__(self, other):
        return list(map(readable, self.images)) == list(map(readable, other.images))


seeded = settings(derandomize=True, deadline=None, max_examples=300, database=None)


def test_any_sequence_of_calls():
    @seeded
    @given(
        st.lists(st.one_of(any_of("colour", "grey"), any_of(*FILES)), min_size=1, max_size=2),
        st.lists(st.tuples(st.one_of(NOTED, NOTED, OTHERS), pick, pick), min_size=1, max_size=10),
        any_of(True, True, "verify"),
    )
    def check(files, calls, native):
        def run():
            images, seen = play(files, calls)
            return Later(images), seen

        note(assert_unnoticed(run, 0, native))

    with mostly_native(0.25) as note:
        check()


def test_no_call_on_a_large_image_allocates_more_than_pillows():
    @settings(seeded, max_examples=40)
    @given(filters, st.tuples(slope, slope, shift, slope, slope, shift), box)
    def check(resample, matrix, box):
        def run():
            return large.transform((40, 40), Image.AFFINE, matrix, resample), large.crop(box)

        assert_unnoticed(run)
        tracemalloc.reset_peak()
        before = tracemalloc.get_traced_memory()[0]
        outcome(lambda: Scope(True).run(run))
        assert tracemalloc.get_traced_memory()[1] - before < 1 << 20

    large = Image.new("RGB", (1500, 1500), "teal")
    tracemalloc.start()
    try:
        check()
    finally:
        tracemalloc.stop()


@needs_turbo
@pytest.mark.parametrize("in_place", [False, True])
def test_an_upright_photograph_is_decoded_only_where_it_is_cropped(in_place, monkeypatch):
    def run():
        image = open_file("turned")
        image = ImageOps.exif_transpose(image, in_place=in_place) or image
        return np.array(image.crop((0, 0, 9, 7))), image.info

    assert_unnoticed(run)
    for _ in range(5):  # until earlier files that got several crops are forgotten
        Scope(True).run(run)
    regions, decode = [], _native.decode
    monkeypatch.setattr(_native, "decode", lambda *a: (regions.append(a[1]), decode(*a))[1])
    Scope(True).run(run)
    assert regions == [(28, 0, 9, 7)]


@needs_turbo
@pytest.mark.parametrize("name", ["colour", "grey", "progressive"])
def test_each_operation_is_native_and_only_the_last_makes_pixels(name, monkeypatch):
    def run():
        image = open_file(name).convert("RGB").crop((3, 4, 40, 30)).resize((20, 21)).transpose(0)
        for kind in ("Brightness", "Contrast", "Color", "Sharpness"):
            image = enhance(image, kind, 1.3)
        image = ImageOps.equalize(ImageOps.autocontrast(ImageOps.solarize(blur(image, 1))))
        return np.array(ImageOps.expand(image.rotate(9, Image.BICUBIC), 2))

    assert len(ran(assert_unnoticed(run))) == 16
    calls, apply = [], _native.apply
    monkeypatch.setattr(_native, "apply", lambda *arguments: calls.append(apply(*arguments)))
    Scope(True).run(run)
    assert len(calls) == 1


@pytest.mark.parametrize("name", ["png", "cmyk", "palette"])
def test_other_formats_get_the_kernels(name):
    counts = assert_unnoticed(lambda: blur(open_file(name).convert("RGB").resize((9, 9)), 1))
    assert {"Image.resize", "Image.filter"} <= ran(counts)


@needs_turbo
def test_one_decode_serves_many_crops(monkeypatch):
    def run():
        image = open_file("colour").convert("RGB")
        return [np.array(image.crop((n, n, 20 + n, 20 + n)).resize((8, 8))) for n in range(10)]

    assert_unnoticed(run)
    regions, decode = [], _native.decode
    monkeypatch.setattr(_native, "decode", lambda *a: (regions.append(a[1]), decode(*a))[1])
    Scope(True).run(lambda: [run() for _ in range(6)])
    assert regions == [(0, 0, 37, 52)] * 6


def test_work_on_an_image_is_not_repeated_for_each_of_its_crops(monkeypatch):
    def run():
        image = blur(open_file("colour"), 2)
        return [np.array(image.crop((n, n, 9 + n, 9 + n))) for n in range(20)]

    assert_unnoticed(run)
    steps, apply = [], _native.apply
    monkeypatch.setattr(_native, "apply", lambda *a: (steps.extend(a[1]), apply(*a)))
    Scope(True).run(run)
    assert [step[0] for step in steps].count("blur") == 2


@pytest.mark.parametrize("tolerant", [False, True])
@pytest.mark.parametrize("name", ["cut", "cut progressive", "damaged"])
def test_a_corrupt_file_raises_where_pillow_raises(name, tolerant, monkeypatch):
    def run():
        image = open_file(name)
        try:
            image = image.convert("RGB")
        except OSError as error:
            return str(error)
        return image.crop((0, 0, 4, 4)), image.crop((30, 30, 37, 37))

    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", tolerant)
    assert_unnoticed(run)
    assert isinstance(run(), str) == (name != "damaged" and not tolerant)


def test_a_file_may_be_closed_or_overwritten_once_it_is_loaded(tmp_path):
    def run():
        path.write_bytes(FILES["colour"])
        with open(path, "rb") as file:
            from_file = Image.open(file).convert("RGB")
        from_path = Image.open(path)
        own_file = from_path.fp
        from_path.load()
        path.write_bytes(b"")
        return from_file, from_path, own_file.closed

    path = tmp_path / "image.jpg"
    assert_unnoticed(run)


def test_the_limit_on_pixels_is_obeyed(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1500)
    assert_unnoticed(lambda: open_file("colour").convert("RGB"))
    assert_unnoticed(lambda: open_file("smooth").crop((0, 0, 40, 40)))
    assert_unnoticed(lambda: open_file("smooth").crop((0, 0, 90, 90)))


def test_a_function_for_point_is_called_once_for_each_level():
    def run():
        levels = []
        open_file("colour").point(lambda level: levels.append(level) or level / 2)
        return levels

    assert_unnoticed(run)


@pytest.mark.parametrize("shape", [(3, 65000), (65000, 3), (1, 1)])
def test_extreme_shapes(shape):
    def run():
        image = Image.open(io.BytesIO(data))
        turned = image.rotate(0.01, Image.BILINEAR), image.rotate(0.01), image.transpose(2)
        resized = image.resize((50, 50)), image.resize((50, 50), Image.NEAREST)
        return turned, resized, blur(image, 2), enhance(image, "Sharpness", 2)

    data = encode(noise(*shape))
    assert_unnoticed(run)
