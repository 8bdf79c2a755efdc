"""torchvision's and timm's transforms give the same results and draws during a fetch as outside."""

import functools
import io
import pickle
import pkgutil

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter
from timm import data as timm
from timm.data.random_erasing import RandomErasing as TimmErasing
from torchvision import models, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

from shmloader._accel import fast_paths
from shmloader._accel.ops import INEXACT
from shmloader._accel.scope import Scope
from shmloader._adapters.torch_tensors import INTERCEPTED
from shmloader._image import _native
from shmloader._image.pending import Pending
from shmloader.vision._deferred import apply, plan_file
from tests.vision.comparing import assert_unnoticed, mostly_native, ran, seed_all, summary
from tests.vision.pictures import MEAN, STD, encode, noise, smooth

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor")
seeded = settings(derandomize=True, deadline=None, max_examples=120, database=None)

Mode = v1.InterpolationMode
JPEG = encode(noise(60, 75), dpi=(80, 80))
GREY, SMOOTH, PNG = (
    encode(noise(41, 33), mode="L"),
    encode(smooth(50, 44)),
    encode(noise(9, 70), "PNG"),
)


def opened(data):
    return Image.open(io.BytesIO(data))


class Scan(Image.Image):
    """A subclass whose own method must be called."""

    def resize(self, size, resample=None, *others):
        return super().resize(size, Image.NEAREST)


def as_scan(image):
    image.__class__ = Scan
    return image


class Labels(tv_tensors.Mask):
    pass


class Photo(tv_tensors.Image):
    pass


class RareFlip(v1.RandomHorizontalFlip):
    def forward(self, image):
        return super().forward(super().forward(image))


def scribble(image):
    """It changes what it is given, which shows whether that is the dataset's own image."""
    if isinstance(image, Image.Image):
        ImageDraw.Draw(image).line((0, 0, 9, 9), fill=200)
    else:
        image[..., :2, :2] = 1
    return image


def grow(tensor):
    """Where torchvision's tensor cannot grow, ours may."""
    made_by_torch = (
        tensor.is_floating_point() and tensor.is_contiguous() and not tensor.storage_offset()
    )
    if made_by_torch and type(tensor) is torch.Tensor:
        tensor.resize_(len(tensor), tensor.shape[1] + 1, tensor.shape[2]).fill_(0.5)
    return tensor


def repickle(image):
    """Library functions, as a dataset may take and store them during a fetch."""
    held = [v1.functional.to_tensor, Image.Image.resize, v1.Compose([v1.Resize(9)])]
    assert pickle.loads(pickle.dumps(held))[:2] == held[:2]
    return pickle.loads(pickle.dumps(image)) if isinstance(image, Image.Image) else image


def as_bytes(data):
    return torch.from_numpy(np.array(opened(data))).permute(2, 0, 1)


SOURCES = {
    "colour": lambda: opened(JPEG).convert("RGB"),
    "smooth": lambda: opened(SMOOTH),
    "grey": lambda: opened(GREY),
    "grey as colour": lambda: opened(GREY).convert("RGB"),
    "png": lambda: opened(PNG),
    "alpha": lambda: opened(PNG).convert("RGBA"),
    "array": lambda: Image.fromarray(noise(32, 32)),
    "subclass": lambda: as_scan(opened(JPEG).convert("RGB")),
}
PILLOW_SOURCES = list(SOURCES)
SOURCES |= {
    "tensor": lambda: as_bytes(JPEG).contiguous(),
    "channels last": lambda: as_bytes(JPEG),
    "part of a tensor": lambda: as_bytes(JPEG)[:, 3:, 2:-9],
    "tv_tensor": lambda: tv_tensors.Image(as_bytes(JPEG)),
    "tensor subclass": lambda: Photo(as_bytes(JPEG)),
}
sources = st.sampled_from(list(SOURCES))
side = st.integers(9, 60)  # no crop of it is one pixel wide, where torch's layouts are ambiguous
size = st.one_of(side, st.tuples(side, side))
mode = st.sampled_from([Mode.BILINEAR, Mode.BICUBIC, Mode.NEAREST])
resampling = mode | st.sampled_from([Mode.LANCZOS, Mode.BOX, Mode.HAMMING])
fill = st.sampled_from([0, 0, 70, (1, 2, 3)])
padding = st.sampled_from([2, (1, 3), (0, 1, 2, 3)])
padding_mode = st.sampled_from(["constant", "constant", "edge", "reflect", "symmetric"])
strength = st.sampled_from([0, 0.3, 1.5])


@functools.cache
def moves(tv):
    return st.one_of(
        st.builds(
            tv.Resize,
            size | st.just((60, 75)),
            resampling,
            antialias=st.sampled_from([True, True, False]),
        ),
        st.builds(tv.RandomResizedCrop, size, interpolation=resampling),
        st.builds(tv.CenterCrop, size),
        st.builds(tv.RandomCrop, size, st.none() | padding, st.just(True), fill, padding_mode),
        st.builds(tv.RandomCrop, st.integers(9, 12)),
        st.builds(tv.Pad, padding, fill, padding_mode),
        st.sampled_from([tv.RandomHorizontalFlip(), tv.RandomVerticalFlip()]),
        st.sampled_from([RareFlip(), scribble, repickle]),
    )


@functools.cache
def on_images(tv):
    colours = [tv.RandomGrayscale(0.5), tv.RandomSolarize(99), tv.Grayscale(), tv.Grayscale(3)]
    colours += [tv.RandomEqualize(), tv.RandomAutocontrast(), tv.RandomAdjustSharpness(2)]
    colours += [tv.RandomPosterize(3), tv.RandomInvert(), tv.GaussianBlur(3)]
    colours += [v2.RandomPhotometricDistort(), v2.RGB()] if tv is v2 else []
    colours.append(lambda image: image.filter(ImageFilter.GaussianBlur(0.8)))
    policies = st.sampled_from([tv.RandAugment, tv.TrivialAugmentWide, tv.AutoAugment])
    return st.one_of(
        moves(tv),
        moves(tv),
        st.sampled_from(colours),
        st.builds(tv.ColorJitter, strength, strength, strength, st.sampled_from([0, 0.5])),
        st.builds(lambda kind, **named: kind(**named), policies, interpolation=mode, fill=fill),
        st.builds(tv.RandomRotation, st.just(40), mode, st.booleans(), fill=fill),
        st.builds(tv.RandomAffine, st.just(9), st.just((0.2, 0.2)), interpolation=mode, fill=fill),
    )


@functools.cache
def on_tensors(tv):
    steps = [tv.Normalize([0.4], [0.3]), tv.Normalize(MEAN, STD, inplace=True)]
    for hold in torch.clone, torch.nn.Buffer, lambda each: torch.nn.Parameter(each, False):
        steps += [tv.Normalize(hold(torch.tensor([n])), hold(torch.ones(1))) for n in (0.2, 0.7)]
    steps += [grow, grow]
    steps += [tv.ConvertImageDtype(dtype) for dtype in (torch.float32, torch.float16)]
    steps += [tv.RandomErasing(0.8), tv.RandomErasing(value="random", inplace=True)]
    steps += [tv.RandomErasing(value=(1, 2, 3)), TimmErasing(0.8, mode="pixel", device="cpu")]
    if tv is v2:
        steps += [v2.ToDtype(torch.bfloat16, True), v2.ToDtype(torch.float32), v2.ToPureTensor()]
    return st.one_of(st.sampled_from(steps), st.sampled_from(steps), moves(tv))


@functools.cache
def conversions(tv):
    steps = [v1.ToTensor(), v1.ToTensor(), tv.PILToTensor(), timm.transforms.MaybeToTensor()]
    return st.sampled_from(steps + [v2.ToImage()] * 3 * (tv is v2))


@st.composite
def pipelines(draw, *versions):
    def from_any(strategy):
        return st.one_of(*map(strategy, versions))

    tv = draw(st.sampled_from(versions))
    steps = draw(st.lists(from_any(on_images), max_size=4))
    if not steps or draw(st.integers(0, 4)):
        steps.append(draw(from_any(conversions)))
        steps += draw(st.lists(from_any(on_tensors), max_size=3))
    first = draw(st.integers(0, len(steps) - 1))
    last = draw(st.integers(first + 1, len(steps)))
    group = draw(st.sampled_from([tv.Compose, tv.Compose, tv.RandomApply, one_by_one]))
    return tv.Compose([*steps[:first], group(steps[first:last]), *steps[last:]])


def one_by_one(steps):
    """A user's own container."""

    def apply(image):
        for step in steps:
            image = step(image)
        return image

    return apply


@pytest.mark.parametrize("versions", [[v1], [v2], [v1, v2]], ids=["v1", "v2", "mixed"])
def test_any_pipeline(versions):
    @seeded
    @given(pipelines(*versions), sources, st.integers(0, 99), st.sampled_from([True, "verify"]))
    def check(transform, source, seed, native):
        def run():
            image = SOURCES[source]()
            results = transform(image), transform(image)
            return results, image, results[0] is image

        note(assert_unnoticed(run, seed, native))

    with mostly_native(0.5) as note:
        check()


PATCHED = [
    *(
        f"PIL.Image:Image.{name}"
        for name in ("resize", "crop", "transpose", "convert", "transform")
    ),
    *("PIL.Image:blend", "PIL.ImageOps:expand", "PIL.ImageEnhance:_Enhance.enhance"),
    *(f"{v1.__name__}.functional:{name}" for name in ("resize", "hflip", "to_tensor", "normalize")),
    *(f"{v1.__name__}._functional_pil:{name}" for name in ("crop", "adjust_contrast")),
    *(f"{v2.__name__}.functional:{name}" for name in ("resized_crop", "to_image", "normalize")),
    *(f"{v1.__name__}:Compose.__call__", f"{v2.__name__}:Compose.forward", "torch:rand"),
]


@settings(seeded, max_examples=40)
@given(st.sampled_from(PATCHED), st.sampled_from([v1, v2]), st.booleans())
def test_any_patched_function_is_called(path, tv, used_before):
    def run():
        calls.clear()
        return transform(opened(JPEG).convert("L").convert("RGB")), transform(opened(PNG))

    steps = [tv.Pad(2), tv.RandomResizedCrop(20), tv.RandomHorizontalFlip(1), tv.RandomRotation(9)]
    ending = [v1.ToTensor()] if tv is v1 else [v2.ToImage(), v2.ToDtype(torch.float32, True)]
    inner = tv.Compose([tv.ColorJitter(0.3, 0.3), tv.Resize(9), *ending, tv.Normalize(MEAN, STD)])
    transform, calls = tv.Compose([*steps, inner]), []
    if used_before:
        assert "ColorJitter" in ran(assert_unnoticed(run))
    owner, name = (
        path[: max(path.rfind(":"), path.rfind("."))],
        path.replace(":", ".").split(".")[-1],
    )
    stock = pkgutil.resolve_name(path)

    @functools.wraps(stock)
    def patch(*arguments, **options):
        calls.append(1)
        return stock(*arguments, **options)

    with pytest.MonkeyPatch.context() as patches:
        patches.setattr(pkgutil.resolve_name(owner), name, patch)
        if "v2.functional" in path and tv is v2:  # its table of kernels goes by the function
            tables = v2.functional._utils._KERNEL_REGISTRY
            patches.setitem(tables, patch, tables.get(stock, {}))
        run()
        expected = len(calls)
        assert ran(assert_unnoticed(run))
        assert len(calls) >= expected


@pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("interpolation", [Mode.NEAREST, Mode.BILINEAR, Mode.BICUBIC])
def test_a_policy_gives_torchvisions_bytes_for_every_operation(tv, interpolation):
    def images():
        return [Image.fromarray(pixels) for pixels in (noise(32, 32), noise(19, 26)[..., 0])]

    options = {"interpolation": interpolation, "fill": 77}
    policies = [tv.TrivialAugmentWide(7, **options), tv.RandAugment(3, 21, **options)]
    policies += [tv.AutoAugment(policy, **options) for policy in v1.AutoAugmentPolicy]
    steps = [tv.Compose([policy]) for policy in policies[:1] * 6 + policies]
    counts = assert_unnoticed(lambda: [step(each) for step in steps for each in images() * 12])
    assert ran(counts) == {"TrivialAugmentWide", "RandAugment", "AutoAugment"}


def test_an_edited_table_of_operations_is_followed(monkeypatch):
    transform = v2.Compose([v2.RandAugment(9)])
    assert "RandAugment" in ran(assert_unnoticed(lambda: transform(SOURCES["colour"]())))
    monkeypatch.delitem(v2.RandAugment._AUGMENTATION_SPACE, "Equalize")
    assert_unnoticed(lambda: transform(SOURCES["colour"]()))


def with_targets(image):
    width, height = image.size
    mask = (Labels if width % 2 else tv_tensors.Mask)(
        torch.from_numpy(noise(height, width)[..., 0] % 5)
    )
    boxes = tv_tensors.BoundingBoxes([[1, 2, 8, 7]], format="XYXY", canvas_size=(height, width))
    return image, mask, boxes


JOINT_ENDINGS = [
    [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.4], [0.2])],
    [v2.RGB(), v2.ToImage(), v2.ToDtype({tv_tensors.Mask: torch.int64, "others": torch.float16})],
    [v2.PILToTensor(), v2.ConvertImageDtype(), v2.Normalize(MEAN, STD), v2.ToPureTensor()],
    [
        v2.ToDtype(torch.float32),
        v2.Pad(2, {Image.Image: 99, Labels: 7, tv_tensors.Mask: 255, "others": 1}),
    ],
]
PACKINGS = [
    lambda image, mask, boxes: (image, mask),
    lambda image, mask, boxes: (torch.ones(3, 2, 2), image, {"boxes": boxes}),
    lambda image, mask, boxes: ({"image": image, "other": image.transpose(0), "mask": mask},),
]


def test_any_pipeline_on_an_image_with_its_targets():
    @settings(seeded, max_examples=100)
    @given(
        st.lists(on_images(v2), max_size=3),
        st.sampled_from(JOINT_ENDINGS),
        st.sampled_from(PACKINGS),
        st.sampled_from(PILLOW_SOURCES),
        st.sampled_from([True, "verify"]),
    )
    def check(steps, ending, pack, source, native):
        def run():
            return transform(*pack(*with_targets(SOURCES[source]())))

        transform = v2.Compose([*steps, v2.Compose(ending)])
        note(assert_unnoticed(run, 0, native))

    with mostly_native(0.4) as note:
        check()


@settings(seeded, max_examples=100)
@given(
    st.one_of(
        st.builds(v2.Resize, size, st.sampled_from([Mode.NEAREST_EXACT, Mode.BILINEAR])),
        st.builds(v2.RandomResizedCrop, size),
    ),
    st.sampled_from([torch.bool, torch.uint8, torch.int16, torch.int64, torch.float32]),
    st.sampled_from([lambda a: a[0], lambda a: a[1, ::2].T, lambda a: a, torch.Tensor.contiguous]),
    st.sampled_from([tv_tensors.Mask, Labels]),
)
def test_any_mask_is_resized_alike(step, dtype, choose, kind):
    labels = choose(torch.from_numpy(noise(31, 47)).permute(2, 0, 1).long() * 77_777).to(dtype)
    assert_unnoticed(lambda: (opened(PNG), step(kind(labels)))[1])


@pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
def test_a_bad_file_fails_after_the_same_draws(tv):
    def run():
        with pytest.raises(OSError, match="truncated"):
            tv.Compose([tv.RandomHorizontalFlip(0), tv.RandomResizedCrop(9)])(opened(JPEG[:-99]))

    assert_unnoticed(run)


def timm_training(**options):
    return timm.create_transform(32, is_training=True, **options)


def policy(tv, kind):
    steps = [tv.RandomResizedCrop(32), getattr(tv, kind)(interpolation=Mode.BILINEAR)]
    return tv.Compose([*steps, v1.ToTensor(), tv.Normalize(MEAN, STD), tv.RandomErasing()])


RECIPES = {
    "timm": lambda: timm_training(interpolation="random"),
    "timm RandAugment": lambda: timm_training(auto_augment="rand-m9-inc1", re_prob=0.5),
    "timm AutoAugment": lambda: timm_training(auto_augment="original", interpolation="bicubic"),
    "timm evaluation": lambda: timm.create_transform(32),
    "preset": lambda: models.ResNet50_Weights.DEFAULT.transforms(crop_size=30, resize_size=34),
    **{
        f"{tv.__name__} {kind}": lambda tv=tv, kind=kind: policy(tv, kind)
        for tv in (v1, v2)
        for kind in ("RandAugment", "TrivialAugmentWide", "AutoAugment")
    },
}


@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_is_exact_and_never_needs_pillows_pixels(name, monkeypatch):
    transform = RECIPES[name]()

    def run():
        return [transform(opened(JPEG).convert("RGB")) for _ in range(40)]

    counts = assert_unnoticed(run)
    if _native.LIBJPEG_TURBO:
        assert not any(step["declined"] for step in fast_paths.report(counts).values())
        monkeypatch.delattr("shmloader._image.view.View.image")
        seed_all(0)
        Scope(True).run(run)


def test_conversions_with_a_mask_are_joined():
    transform = v2.Compose(
        [v2.RandomResizedCrop(9), v2.RandomPhotometricDistort(p=1), *JOINT_ENDINGS[0]]
    )
    counts = assert_unnoticed(lambda: transform(*with_targets(opened(JPEG))))
    assert {
        "conversion with masks or boxes",
        "adjust_hue",
        "permute_channels",
    } <= ran(counts)


def test_a_users_callable_gets_native_conversion_and_normalisation():
    transform = one_by_one([v1.ToTensor(), v1.Normalize(MEAN, STD)])
    assert {"to_tensor", "normalize"} <= ran(assert_unnoticed(lambda: transform(opened(PNG))))


@pytest.mark.parametrize("name", ["timm RandAugment", "torchvision.transforms.v2 RandAugment"])
def test_a_planned_sample_is_written_later_as_it_would_have_been(name, tmp_path):
    transform, path = RECIPES[name](), tmp_path / "image.jpg"
    path.write_bytes(JPEG)
    seed_all(0)
    expected = [transform(opened(JPEG).convert("RGB")) for _ in range(10)]
    seed_all(0)
    with Scope(True).enter():
        planned = [plan_file(transform, path) for _ in range(5)]
        planned += [apply(transform, opened(JPEG).convert("RGB"), defer=True) for _ in range(5)]
    for pending, tensor in zip(planned, expected, strict=True):
        assert isinstance(pending, Pending)
        pending.write(out := np.empty(pending.shape, pending.dtype))
        np.testing.assert_array_equal(out, tensor.numpy(), strict=True)
        assert summary(pending.real()) == summary(tensor)


def test_a_step_sees_the_metadata_of_a_planned_file(tmp_path):
    (tmp_path / "image.jpg").write_bytes(JPEG)
    transform = v1.Compose([v1.RandomResizedCrop(9), lambda image: image.info])
    with Scope(True).enter():
        assert plan_file(transform, tmp_path / "image.jpg") == opened(JPEG).info


def test_a_step_that_is_edited_for_each_sample_is_followed():
    def run():
        mean = torch.tensor(MEAN)
        steps = [v1.Resize([20, 20]), v1.ToTensor(), v1.Normalize(mean, STD)]
        for _ in range(3):
            yield v1.Compose(steps)(SOURCES["colour"]())
            steps[0].size[0] += 1
            mean += 0.1

    assert_unnoticed(lambda: list(run()))


def test_global_hooks_and_modes_see_every_step():
    def run():
        seen = []
        with torch.nn.modules.module.register_module_forward_hook(lambda *call: seen.append(1)):
            hooked = transform(opened(JPEG))
        with torch.device("cpu"):
            return hooked, seen, transform(opened(JPEG))

    transform = v1.Compose([v1.RandomResizedCrop(9), v1.ToTensor(), v1.Normalize(MEAN, STD)])
    assert assert_unnoticed(run)["Compose", INTERCEPTED] == 2


@pytest.mark.parametrize(
    "transform",
    [
        v1.GaussianBlur(23),
        v2.GaussianBlur((5, 9), (0.5, 3)),
        v1.Compose([v1.RandomResizedCrop(40), v1.GaussianBlur(9)]),
        v2.Compose([v2.ToImage(), v2.GaussianBlur(9)]),
    ],
)
def test_gaussian_blur_is_native_only_where_one_level_is_allowed(transform):
    def run():
        return np.asarray(transform(SOURCES["colour"]()), int), torch.rand(1)

    assert ("GaussianBlur", INEXACT) in assert_unnoticed(run)
    seed_all(1)
    expected, next_draw = run()
    seed_all(1)
    with Scope("close").enter():
        found, draw = run()
    assert "GaussianBlur" in ran(fast_paths.take())
    assert np.abs(found - expected).max() <= 1 and draw == next_draw


@pytest.mark.parametrize("version", [v1, v2])
@pytest.mark.parametrize("padding", [None, 1])
def test_a_crop_that_does_not_fit_fails_in_the_librarys_words(version, padding):
    steps, texts = version.Compose([version.RandomCrop(20, padding)]), set()
    for call in steps, functools.partial(Scope(True).run, steps):
        with pytest.raises(ValueError, match="Required crop size") as caught:
            call(Image.new("RGB", (9, 9)))
        texts.add(str(caught.value))
    assert len(texts) == 1
