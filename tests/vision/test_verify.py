"""native="verify" finds a fast path that is wrong on the user's data, and says where."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageEnhance, ImageOps
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import shmloader
from shmloader._adapters.torchvision.policies import Policy
from shmloader._adapters.torchvision.settings import Container
from shmloader._image import _native
from shmloader._image.encoded import EncodedImage
from shmloader._image.view import View
from tests.support import Computed, assert_same
from tests.vision.pictures import encode, needs_turbo, noise, oriented

ODD = 97  # the width of the one image on which the kernels are made to fail
FILES = [encode(noise(50, ODD if number == 2 else 60, number)) for number in range(4)]
STEPS = v1.Compose([v1.Resize((20, 20)), v1.RandomHorizontalFlip(), v1.ToTensor()])
JOINT = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True)])
USES = {
    "Image.resize": lambda image: v1.ToTensor()(image.resize((20, 20))),
    "Resize": STEPS,
    "conversion with masks or boxes": lambda image: JOINT(
        image, tv_tensors.Mask(torch.ones(50, image.width))
    )[0][:, :9, :9],
}


def opened(index):
    return Image.open(io.BytesIO(FILES[index])).convert("RGB")


def spoil(out):
    values = np.asarray(out).flat
    values[0] = not values[0]


def break_kernels(monkeypatch):
    """As no self-check could notice: for one size, and not where an image is only copied."""

    def apply(pixels, steps, out, layout, *others):
        stock(pixels, steps, out, layout, *others)
        if pixels.shape[1] == ODD and (steps or layout != _native.RGBX):
            spoil(out)

    stock = _native.apply
    monkeypatch.setattr(_native, "apply", apply)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("step", USES)
def test_it_names_the_step_and_the_sample_whatever_catches_errors(step, workers, monkeypatch):
    def load(index):
        try:
            return USES[step](opened(index))
        except Exception:
            return load(0)

    break_kernels(monkeypatch)
    options = {"num_workers": workers, "on_error": "skip", "native": "verify"}
    with pytest.raises(RuntimeError, match=rf"{step} differs .* dataset\[2\]: .*1 of \d+ values"):
        list(shmloader.DataLoader(Computed(4, load), 4, **options))


@needs_turbo
def test_it_compares_a_folder_whose_pixels_are_written_later(tmp_path, monkeypatch):
    (tmp_path / "a").mkdir()
    for number, data in enumerate([*FILES, oriented(noise(50, 60), 6)]):
        (tmp_path / "a" / f"{number}.jpg").write_bytes(data)
    loader = shmloader.DataLoader(datasets.ImageFolder(tmp_path, STEPS), 5, native="verify")
    list(loader)
    assert loader.stats()["fast_paths"]["whole batches"]["ran"] == 1
    break_kernels(monkeypatch)
    with pytest.raises(RuntimeError, match=r"Resize differs .* dataset\[2\]"):
        list(loader)


def test_the_users_code_runs_once_and_the_batches_are_torchs():
    def epoch(kind, **options):
        torch.manual_seed(0)
        calls.clear()
        return list(kind(Computed(4, lambda index: transform(opened(index))), 2, **options))

    calls = []
    steps = [v1.RandomResizedCrop(9), lambda image: calls.append(1) or image, v1.RandAugment()]
    transform = v1.Compose([*steps, STEPS, v1.RandomErasing(1)])
    assert_same(epoch(torch.utils.data.DataLoader), epoch(shmloader.DataLoader, native="verify"))
    assert len(calls) == 4


def cifar(transform):
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)
    datasets.VisionDataset.__init__(dataset, ".", transform=transform)
    dataset.data = np.stack([np.asarray(noise(32, 32, seed)) for seed in range(4)])
    dataset.targets = [0, 1, 2, 3]
    return dataset


def each(use, data=FILES[0]):
    return Computed(4, lambda _: np.array(use(Image.open(io.BytesIO(data)).convert("RGB"))))


def upright(image):
    ImageOps.exif_transpose(image, in_place=True)
    return image


def spoil_result(stock, *arguments, **options):
    pixels = stock(*arguments, **options)
    pixels[...] = ~pixels
    return pixels


def spoiling(place):
    return lambda stock, *arguments: stock(*arguments) or spoil(arguments[place])


def png():
    Image.open(io.BytesIO(FILES[0])).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


WRONG_DECODING = EncodedImage, "decode", spoil_result
WRONG_POLICY = Policy, "apply", lambda stock, policy, view, *_: view.flip(True)
# For each step: a dataset, and a function of ours with what is to run around it.
PLANTED = {
    "Image.load|JPEG": (each(lambda image: image), *WRONG_DECODING),
    "Image.load|PNG": (each(lambda image: image, png()), *WRONG_DECODING),
    "ImageOps.exif_transpose": (
        each(upright, oriented(noise(50, 60), 6)),
        *(View, "orient", lambda stock, view, *_: stock(view, True, False, False)),
    ),
    "ImageEnhance": (
        each(lambda image: ImageEnhance.Contrast(image).enhance(0.5)),
        *(View, "add", lambda stock, view, *_: stock(view, "brightness", 0.5)),
    ),
    **{
        kind.__name__: (each(v2.Compose([kind()])), *WRONG_POLICY)
        for kind in (v2.RandAugment, v2.AutoAugment, v2.TrivialAugmentWide)
    },
    "RandomApply": (
        each(v1.Compose([v1.RandomApply([v1.Pad(0)])])),
        *(Container, "applies", lambda stock, *arguments: not stock(*arguments)),
    ),
    "CIFAR sample": (cifar(v1.Compose([v1.ToTensor(), torch.neg])), _native, "apply", spoiling(2)),
    "whole batches": (cifar(v1.ToTensor()), _native, "render_batch", spoiling(5)),
}


@pytest.mark.parametrize("step", PLANTED)
def test_it_catches_a_fault_that_arises_after_the_self_checks(step, monkeypatch):
    dataset, owner, name, around = PLANTED[step]
    torch.manual_seed(0)
    list(loader := shmloader.DataLoader(dataset, 4, native="verify"))
    stock = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **options: around(stock, *given, **options))
    with pytest.raises(RuntimeError, match=rf"({step}) differs .* (dataset|indices )\["):
        list(loader)


def test_the_environment_turns_it_on(monkeypatch):
    break_kernels(monkeypatch)
    monkeypatch.setenv("SHMLOADER_NATIVE", "verify")
    with pytest.raises(RuntimeError, match="verify"):
        list(shmloader.DataLoader(Computed(4, lambda index: STEPS(opened(index))), 4))
