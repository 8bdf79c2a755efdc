"""`fuse` against torchvision: the same object, bit for bit, and the same random draws."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import v2

from shmloader import DataWarning
from shmloader._accel import fast_paths
from shmloader.vision import Decode, fuse
from tests.vision.comparing import outcome, ran
from tests.vision.pictures import DATA, MEAN, STD, encode, needs_data, noise, pillow

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor", "ignore:Anti-alias")

JPEGS = [encode(noise(*size)) for size in [(90, 120), (131, 64), (48, 48), (20, 300), (9, 11)]]
BICUBIC = v1.InterpolationMode.BICUBIC


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, Image.Image):
        assert ours.mode == theirs.mode
        np.testing.assert_array_equal(ours, theirs)
    else:
        torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def assert_matches(transform, sources=JPEGS, fused=None, load=pillow, seeds=3):
    fused = fused or fuse(transform)
    for seed, source in enumerate(sources * seeds):
        torch.manual_seed(seed)
        theirs, state = transform(load(source)), torch.get_rng_state()
        torch.manual_seed(seed)
        assert_same(fused(source), theirs)
        assert torch.equal(torch.get_rng_state(), state)


def training(tv, *middle, size=32):
    steps = [tv.RandomResizedCrop(size), tv.RandomHorizontalFlip(), *middle, tv.ToTensor()]
    return tv.Compose([*steps, tv.Normalize(MEAN, STD)])


NATIVE = {
    "training": training,
    "evaluation": lambda tv: tv.Compose([tv.Resize(36), tv.CenterCrop(31), tv.ToTensor()]),
    "bicubic": lambda tv: tv.Compose([tv.Resize((30, 50), BICUBIC), tv.PILToTensor()]),
    "max_size": lambda tv: tv.Resize(40, max_size=60),
    "pillow's constant": lambda tv: tv.Resize([25], Image.BICUBIC),
    "crop beyond the edge": lambda tv: tv.CenterCrop((65, 100)),
    "cifar": lambda tv: tv.Compose([tv.Resize(32), tv.RandomCrop(32, padding=4), tv.ToTensor()]),
    "crop with no room": lambda tv: tv.Compose([tv.Resize(32), tv.RandomCrop(32)]),
    "coloured pad": lambda tv: tv.RandomCrop(60, (1, 2, 3, 4), True, fill=(9, 80, 200)),
    "reflected pad": lambda tv: tv.RandomCrop(60, (5, 2), True, padding_mode="reflect"),
    "flips first": lambda tv: tv.Compose(
        [tv.RandomVerticalFlip(0.7), tv.RandomHorizontalFlip(), tv.RandomResizedCrop((20, 33))]
    ),
    "colours": lambda tv: training(
        tv, tv.RandomApply([tv.ColorJitter(0.4, 0.4, 0.2, 0.1)]), tv.RandomGrayscale(0.5)
    ),
    "two resizes": lambda tv: tv.Compose([tv.Resize(50), tv.RandomResizedCrop(24, (0.5, 1))]),
    "nothing fits": lambda tv: tv.RandomResizedCrop(16, scale=(2, 3), ratio=(1, 2)),
    "flip after normalize": lambda tv: tv.Compose([training(tv), tv.RandomVerticalFlip()]),
    "crop on a tensor": lambda tv: tv.Compose(
        [tv.PILToTensor(), tv.RandomCrop(8), tv.ConvertImageDtype(torch.float16)]
    ),
    "one mean": lambda tv: tv.Compose([tv.ToTensor(), tv.Normalize([0.5], [0.5], inplace=True)]),
    "tensor mean": lambda tv: tv.Compose(
        [tv.ToTensor(), tv.Normalize(torch.tensor(MEAN), np.array(STD))]
    ),
}


@pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
@pytest.mark.parametrize("name", NATIVE)
def test_known_steps_are_native_and_exact(name, tv):
    transform = NATIVE[name](tv)
    assert_matches(transform)
    assert "unchanged" not in repr(fuse(transform))
    fast_paths.take()
    fuse(transform)(JPEGS[0])
    counts = fast_paths.take()
    assert ran(counts) - {"JPEG decoding"} and not [key for key in counts if "Image." in key[0]]


@pytest.mark.parametrize("interpolation", [v1.InterpolationMode.BILINEAR, BICUBIC])
@pytest.mark.parametrize(
    "dtype", [torch.uint8, torch.float16, torch.bfloat16, torch.float32, torch.float64], ids=str
)
def test_the_v2_recipe_that_resizes_a_tensor(dtype, interpolation):
    steps = [v2.ToImage(), v2.RandomResizedCrop(32, interpolation=interpolation)]
    steps += [v2.RandomHorizontalFlip(), v2.ToDtype(dtype, scale=True)]
    steps += [v2.Normalize(MEAN, STD)] if dtype.is_floating_point else [v2.ToPureTensor()]
    assert_matches(v2.Compose(steps))
    assert "unchanged" not in repr(fuse(v2.Compose(steps)))


@needs_data
@pytest.mark.parametrize("tv", [v1, v2], ids=["v1", "v2"])
def test_photographs_are_exact(tv):
    paths = sorted((DATA / "flowers").glob("*/*.jpg"))[::15]
    assert_matches(training(tv, size=224), paths, seeds=1)
    evaluation = tv.Compose([tv.Resize(256), tv.CenterCrop(224), tv.PILToTensor()])
    assert_matches(evaluation, paths, seeds=1)


class NeverFlips(v1.RandomHorizontalFlip):
    def forward(self, image):
        return image


def hooked_flip():
    flip = v1.RandomHorizontalFlip()
    flip.register_forward_hook(lambda module, inputs, image: image.rotate(180))
    return flip


@pytest.mark.parametrize(
    "step",
    [
        v1.AugMix(),
        v2.RandomRotation(9),
        lambda image: image.rotate(10),
        NeverFlips(),
        hooked_flip(),
        v1.Resize(20, v1.InterpolationMode.NEAREST),
    ],
    ids=lambda step: type(step).__name__,
)
def test_an_unknown_step_runs_unchanged_between_native_ones(step):
    transform = training(v1, step)
    assert_matches(transform)
    fused = fuse(transform)
    assert repr(fused).splitlines() == [
        "fuse(",
        "    native: RandomResizedCrop, RandomHorizontalFlip",
        f"    unchanged: {type(step).__name__}",
        "    native: ToTensor, Normalize",
        ")",
    ]
    fast_paths.take()
    fused(JPEGS[0])
    assert {"RandomResizedCrop", "ToTensor", "Normalize"} <= ran(fast_paths.take())


def test_every_kind_of_input_gives_the_same_result(tmp_path):
    data, path = JPEGS[0], tmp_path / "image.jpg"
    path.write_bytes(data)
    pixels = np.asarray(pillow(data))
    encoded = [path, str(path), bytearray(data), memoryview(data), np.frombuffer(data, np.uint8)]
    decoded = [pillow(data), pixels]
    sources = [*encoded, io.BytesIO(data), *decoded]
    assert_matches(training(v2), sources, load=lambda _: pillow(data), seeds=1)


def test_a_pil_image_keeps_its_mode_as_it_does_in_torchvision():
    images = [pillow(JPEGS[0]).convert(mode) for mode in ("L", "RGBA", "P")]
    transform = v1.Compose([v1.RandomResizedCrop(16), v1.ToTensor()])
    assert_matches(transform, images, load=lambda image: image)


@pytest.mark.parametrize(
    ("image", "error", "message"),
    [
        (7, TypeError, "not int"),
        (np.zeros((8, 8, 3), np.float32), ValueError, "not float32"),
        (np.zeros((3, 8, 8), np.uint8), ValueError, r"shape \(3, 8, 8\)"),
        ("missing.jpg", FileNotFoundError, "missing.jpg"),
        (b"junk", OSError, "the 4 bytes given"),
    ],
)
def test_what_is_no_image_is_named(image, error, message):
    with pytest.raises(error, match=message):
        fuse(None)(image)


RGB = noise(40, 40)
MASK = tv_tensors.Mask(torch.ones(40, 40, dtype=torch.uint8))
CROP = v2.Compose([v2.RandomResizedCrop(32), v2.ToImage()])


@pytest.mark.parametrize(
    ("transform", "arguments"),
    [
        (v1.Compose([v1.ToPILImage(), v1.RandomCrop(32, 4), v1.ToTensor()]), [RGB]),
        (v1.Compose([v1.ToPILImage(), v1.ToTensor()]), [np.dstack([RGB, RGB[..., 0]])]),
        (v1.Compose([v1.ToTensor(), v1.Normalize(0.5, 0.5)]), [RGB.astype("f4")]),
        (v1.ToTensor(), [np.dstack([RGB, RGB])]),
        (CROP, [torch.from_numpy(RGB).permute(2, 0, 1)]),
        (CROP, [Image.fromarray(RGB), MASK]),
        (CROP, [{"image": Image.fromarray(RGB), "mask": MASK}]),
        (v1.Resize(9), [7]),
    ],
    ids=["ToPILImage", "RGBA", "floats", "six bands", "tensor", "mask", "dict", "no image"],
)
def test_it_takes_whatever_the_transform_takes(transform, arguments):
    assert outcome(lambda: fuse(transform)(*arguments)) == outcome(lambda: transform(*arguments))


def test_a_file_may_come_with_its_mask():
    data = encode(RGB)
    assert outcome(lambda: fuse(CROP)(data, MASK)) == outcome(lambda: CROP(pillow(data), MASK))


@pytest.mark.parametrize("bands", [2, 4])
def test_fuse_keeps_every_band(bands):
    pixels = np.dstack([RGB, RGB])[..., :bands].copy()
    for transform in v1.ToTensor(), v2.Compose([v2.ToImage(), v2.Resize(9)]):
        assert_matches(transform, [pixels], load=lambda same: same, seeds=1)
    assert_matches(v1.Compose([v1.RandomCrop(9), v1.ToTensor()]), [pixels], load=Image.fromarray)
    np.testing.assert_array_equal(fuse(None)(pixels), pixels)


def test_decode_warns_once_of_dropping_a_fourth_band():
    function = Decode(40)
    with pytest.warns(DataWarning, match=r"last band of an array of shape \(40, 40, 4\)") as warned:
        results = [function(np.dstack([RGB, RGB[..., 0]])) for _ in range(2)]
    assert len(warned) == 1
    np.testing.assert_array_equal(results[1], function(RGB))


def test_grey_images_are_as_native_as_the_printout_says():
    fused = fuse(v1.Compose([v1.Resize(16), v1.RandomHorizontalFlip(), v1.ToTensor()]))
    fast_paths.take()
    assert fused(pillow(JPEGS[0]).convert("L")).shape == (1, 16, 21)
    assert ran(fast_paths.take()) == {"Resize", "RandomHorizontalFlip", "ToTensor"}
    assert "native: Resize, RandomHorizontalFlip, ToTensor" in repr(fused)


def test_a_list_of_steps_is_refused():
    with pytest.raises(TypeError, match="callable, not list"):
        fuse([v1.ToTensor()])


def test_edits_to_the_transform_take_effect():
    transform = training(v2)
    fused = fuse(transform)
    fused(JPEGS[0])
    transform.transforms[0].size = (20, 24)
    transform.transforms[-1].mean[0] = 0.1
    assert_matches(transform, fused=fused)
    transform.transforms.insert(0, v2.RandomVerticalFlip())
    transform.transforms[1].ratio = (1.0, 1.0)
    assert_matches(transform, fused=fused)


def test_the_default_dtype_is_followed():
    fused = fuse(transform := training(v1))
    fused(JPEGS[0])
    torch.set_default_dtype(torch.float64)
    try:
        assert_matches(transform, fused=fused)
    finally:
        torch.set_default_dtype(torch.float32)


def test_it_survives_pickling_copying_and_fusing_again():
    fused = fuse(transform := training(v2))
    fused(JPEGS[0])
    for clone in (pickle.loads(pickle.dumps(fused)), copy.deepcopy(fused), fuse(fused)):
        assert_matches(transform, fused=clone, seeds=1)


def test_a_plain_function_gets_an_rgb_image():
    assert fuse(lambda image: (image.mode, image.size))(JPEGS[0]) == ("RGB", (120, 90))
