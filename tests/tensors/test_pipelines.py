"""Whole transforms on tensors, with masks and boxes, and what makes the replacements step aside."""

import contextlib

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2.functional import _color

import shmloader
from tests.tensors.common import assert_alike, picture
from tests.vision.chains import seeded
from tests.vision.pictures import MEAN, STD

BILINEAR = InterpolationMode.BILINEAR
TO_FLOATS = [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
POLICIES = v2.TrivialAugmentWide, v2.RandAugment, v2.AutoAugment, v2.AugMix


def boxes_in(height, width, count, seed, dtype=torch.float32, format="XYXY"):
    generator = torch.Generator().manual_seed(seed)
    starts, sides = torch.rand(2, count, 2, generator=generator) * torch.tensor([width, height]) / 2
    corners = torch.cat([starts, starts + sides], 1).to(dtype)
    boxes = tv_tensors.BoundingBoxes(corners, format="XYXY", canvas_size=(height, width))
    return v2.functional.convert_bounding_box_format(boxes, new_format=format)


class Samples:
    def __init__(self, steps, joint):
        self.transform, self.joint = v2.Compose(steps), joint

    def __len__(self):
        return 12

    def __getitem__(self, index):
        image = picture(100, 120, index)
        if not self.joint:
            return self.transform(image)
        target = {"boxes": boxes_in(100, 120, 4, index), "labels": torch.arange(4)}
        target["masks"] = tv_tensors.Mask(picture(100, 120)[[0, 1, 2, 0]] > 99)
        return self.transform(tv_tensors.Image(image), target)


def classification(policy):
    crop = [v2.RandomResizedCrop(64), v2.RandomHorizontalFlip()]
    jitter = [v2.ColorJitter(0.4, 0.4, 0.4, 0.1), v2.RandomGrayscale(0.2)]
    return Samples([*crop, *jitter, policy(interpolation=BILINEAR), *TO_FLOATS], joint=False)


def detection():
    zoom = v2.RandomZoomOut({tv_tensors.Image: (123, 117, 104), "others": 0}, (1.0, 2.0))
    steps = [v2.RandomPhotometricDistort(p=1), zoom, v2.RandomIoUCrop(), v2.RandomHorizontalFlip()]
    steps += [v2.Resize((100, 110)), v2.RandomRotation(9), v2.SanitizeBoundingBoxes(), *TO_FLOATS]
    return Samples(steps, joint=True)


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize(
    ("dataset", "steps"),
    [
        *(
            (
                classification(policy),
                ["tensor hue", "tensor affine"][: 1 + (policy in POLICIES[1::2])],
            )
            for policy in POLICIES
        ),
        (detection(), ["tensor pad", "RandomIoUCrop", "tensor resize", "tensor rotate"]),
    ],
)
def test_a_loader_gives_torchs_samples(dataset, steps, native):
    torch.manual_seed(0)
    theirs = list(torch.utils.data.DataLoader(dataset, 4, collate_fn=list))
    torch.manual_seed(0)
    loader = shmloader.DataLoader(dataset, 4, collate_fn=list, native=native)
    torch.testing.assert_close(list(loader), theirs, rtol=0, atol=0, check_stride=True)
    assert all(loader.stats()["fast_paths"][step]["ran"] for step in steps)


@seeded(40)
@given(
    st.tuples(st.integers(8, 700), st.integers(8, 700), st.integers(0, 12), st.integers(0, 99)),
    st.sampled_from([torch.float32, torch.int64, torch.float64]),
    st.sampled_from(["XYXY", "XYWH", "CXCYWH"]),
    st.sampled_from([None, [0.1, 0.3, 0, 1], [0.5, 0.5, 0.5, 1.0]]),
)
def test_a_crop_by_overlap_is_drawn_as_by_torchvision(scene, dtype, format, options):
    step = v2.RandomIoUCrop(0.25, 0.9, sampler_options=options, trials=5)
    boxes = boxes_in(*scene, dtype, format)
    assert assert_alike(lambda: [step.make_params([boxes]) for _ in range(4)]) == {"RandomIoUCrop"}


@contextlib.contextmanager
def doubles_by_default():
    torch.set_default_dtype(torch.float64)
    yield
    torch.set_default_dtype(torch.float32)


@contextlib.contextmanager
def coarse_products():
    torch.set_float32_matmul_precision("medium")
    yield
    torch.set_float32_matmul_precision("highest")


def several_steps(image):
    turned = v2.functional.rotate(image, 20.0, BILINEAR)
    return turned, v2.functional.adjust_sharpness(image, 1.2), v2.ColorJitter(0.4, 0.4, 0.4)(image)


@pytest.mark.parametrize(
    "setting",
    [doubles_by_default, coarse_products, lambda: torch.autocast("cpu"), torch.inference_mode],
)
def test_torchs_settings_are_obeyed(setting):
    image = picture(100, 110)
    assert "tensor rotate" in assert_alike(several_steps, image)
    with setting():
        assert_alike(several_steps, image)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_a_mapped_kernel_gets_torchs_own_code():
    mapped = torch.vmap(lambda image: v2.functional.adjust_brightness(image, 1.2))
    assert not assert_alike(mapped, torch.stack([picture(100, 110)] * 2))


def test_a_patched_helper_is_called(monkeypatch):
    image = picture(100, 110)
    assert assert_alike(v2.functional.adjust_saturation, image, 1.2)
    monkeypatch.setattr(_color, "_blend", lambda one, other, ratio: one // 2)
    assert not assert_alike(v2.functional.adjust_saturation, image, 1.2)


def test_gradients_flow_through_normalising():
    image = (picture(100, 110) / 255).requires_grad_()

    def gradient():
        return torch.autograd.grad(v2.functional.normalize(image, MEAN, STD).sum(), image)

    assert not assert_alike(gradient)


@pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")
def test_tangents_flow_through_normalising():
    image = picture(100, 110) / 255

    def tangent():
        with forward_ad.dual_level():
            result = v2.functional.normalize(forward_ad.make_dual(image, image), MEAN, STD)
            return forward_ad.unpack_dual(result).tangent

    assert not assert_alike(tangent)


def test_sums_and_products_on_several_threads_are_matched():
    torch.set_num_threads(2)
    assert assert_alike(several_steps, picture(375, 500)) >= {"tensor contrast", "tensor sharpness"}
