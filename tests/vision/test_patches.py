"""A patch of a library takes effect, however and whenever it is made."""

import functools
import importlib.util
import io
import os
import pkgutil
from unittest import mock

import pytest
import torch
from PIL import Image, JpegImagePlugin
from torchvision import transforms as v1
from torchvision.transforms import functional, v2

from shmloader._accel.scope import Scope
from shmloader._fetch import inherited_files
from shmloader._image.cache.cache import Cache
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


def loaded_under_patch(module, path):
    """A second copy of one of our modules, which is loaded while that function is patched."""
    spec, own = (
        importlib.util.find_spec(f"shmloader._adapters.{module}"),
        pkgutil.resolve_name(path),
    )
    with mock.patch(path, lambda *arguments, **options: 255 - own(*arguments, **options)):
        spec.loader.exec_module(copy := importlib.util.module_from_spec(spec))
    return copy


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("module", "path", "settings"),
    [
        ("opencv", "cv2.imread", (1,)),
        ("torchvision.io", "torchvision.io.image.decode_image", ("RGB", False)),
    ],
)
def test_a_reader_forgets_a_patch_that_stood_as_it_was_loaded(module, path, settings, tmp_path):
    Image.open(io.BytesIO(JPEG)).save(file := str(tmp_path / "image"), "WEBP")
    fast = getattr(loaded_under_patch(module, path), path.rpartition(".")[2])
    found = Scope(True, cache=Cache()).run(fast, file, *settings)
    assert (found == pkgutil.resolve_name(path)(file, *settings)).all()


@pytest.mark.parametrize("path", ["torch.randint", "torch.Tensor.uniform_"])
def test_self_checks_spare_the_global_generator_after_such_a_patch(path):
    draws, before = loaded_under_patch("torchvision.draws", path), torch.get_rng_state()
    with draws.private_generator(0):
        torch.randint(9, ()), torch.empty(1).uniform_()
    assert torch.get_rng_state().equal(before)
