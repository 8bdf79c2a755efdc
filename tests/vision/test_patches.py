"""A patch of a library takes effect, however and whenever it is made."""

import functools
import io
import os
from unittest import mock

import pytest
import torch
from PIL import Image, JpegImagePlugin
from torchvision import transforms as v1
from torchvision.transforms import functional, v2

from shmloader._accel.scope import Scope
from shmloader._fetch import inherited_files
from tests.vision.comparing import assert_unnoticed, ran
from tests.vision.pictures import encode, noise

JPEG = encode(noise(60, 75))
FLIPS = {v: v.Compose([v.RandomHorizontalFlip(1), v.Resize(9)]) for v in (v1, v2)}


def flipped(version=v1):
    image = Image.open(io.BytesIO(JPEG))
    image.load()
    return FLIPS[version](image)


def unflipped(img, *_):
    return img.copy()


class Proxy:
    """Like wrapt's, it passes for the function that it wraps."""

    def __init__(self, wrapped):
        self.__wrapped__ = wrapped

    def __getattr__(self, name):
        return getattr(self.__wrapped__, name)

    def __eq__(self, other):
        return self.__wrapped__ == other

    __call__ = staticmethod(unflipped)


PATCHES = {
    "a proxy": (v1, functional, "hflip", Proxy(functional.hflip)),
    "an inherited method": (v2, v2.Resize, "_call_kernel", lambda s, f, image, *a, **k: image),
    "a format's class": (v1, JpegImagePlugin.JpegImageFile, "transpose", unflipped),
    "the code": (v1, functional.hflip, "__code__", unflipped.__code__),
    "the code of a hooked function": (v1, Image.Image.transpose, "__code__", unflipped.__code__),
    "a default": (v1, Image.Image.resize, "__defaults__", (None, None, 1.0)),
}


@pytest.mark.parametrize("name", PATCHES)
def test_a_patch_after_first_use(name, monkeypatch):
    version, *patch = PATCHES[name]
    steps = {"RandomHorizontalFlip", "Resize"}
    assert steps <= ran(assert_unnoticed(lambda: flipped(version)))
    with monkeypatch.context() as patches:
        patches.setattr(*patch)
        assert not steps <= ran(assert_unnoticed(lambda: flipped(version)))
    assert steps <= ran(assert_unnoticed(lambda: flipped(version)))


@pytest.mark.parametrize("version", FLIPS)
def test_a_patch_for_part_of_a_fetch(version):
    def fetch():
        first = flipped(version)
        with mock.patch.object(Image.Image, "transpose", unflipped):
            second = flipped(version)
        return first, second, flipped(version)

    assert assert_unnoticed(lambda: [fetch() for _ in range(12)])["RandomHorizontalFlip", ""] == 24


def test_a_workers_own_wrapper_of_os_read_is_no_patch(monkeypatch):
    monkeypatch.setattr(os, "read", functools.partial(inherited_files._read, os.read))
    assert "JPEG decoding" in ran(assert_unnoticed(flipped))


def test_a_transform_of_tensors_compiles_as_one_graph():
    steps = v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.5], [0.25])])
    compiled = torch.compile(steps, backend="eager", fullgraph=True)
    image = torch.arange(16, dtype=torch.uint8).view(1, 4, 4)
    assert Scope(True).run(compiled, image).equal(steps(image))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_forward_differentiation_keeps_its_tangent():
    from torch.autograd import forward_ad

    def fetch():
        flipped()
        with forward_ad.dual_level():
            dual = forward_ad.make_dual(torch.ones(1, 2, 2), torch.ones(1, 2, 2))
            return forward_ad.unpack_dual(functional.normalize(dual, [0.5], [0.25])).tangent

    assert Scope(True).run(fetch).eq(4).all()
