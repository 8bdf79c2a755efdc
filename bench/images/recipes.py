"""Recipes on Pillow and on torch's own datasets. Nothing in this file knows of shmloader."""

import io
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image, ImageFilter, ImageOps
from torch.utils.data import Dataset, TensorDataset, random_split
from torchvision import datasets, models, transforms, tv_tensors
from torchvision.transforms import v2

from bench.images.pictures import label_map

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BICUBIC = transforms.InterpolationMode.BICUBIC


class Recipe(NamedTuple):
    """`make` takes class folders of `samples` photographs, or the count if `in_memory`."""

    title: str
    make: Callable[[Any], Any]
    batch_size: int
    samples: int  # in an epoch, for every two cores
    in_memory: bool = False
    collate_fn: Callable[[list[Any]], Any] | None = None


class Records(Dataset):
    """A user's own dataset: a list, and a function that makes a sample of an entry and a label."""

    def __init__(self, entries: list[Any], load: Callable[[Any, int], Any]) -> None:
        self.entries, self.load = entries, load

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Any:
        return self.load(self.entries[index], index % 10)


def files(root: Path) -> list[Path]:
    return sorted(root.glob("*/*"))


def to_input() -> list[Any]:
    return [transforms.ToTensor(), transforms.Normalize(MEAN, STD)]


def imagenet(root: Path) -> Any:
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    return datasets.ImageFolder(root, transforms.Compose(crop + to_input()))


def validation(root: Path) -> Any:
    return datasets.ImageFolder(root, models.ResNet50_Weights.IMAGENET1K_V1.transforms())


def own_dataset(root: Path) -> Any:
    steps = [
        transforms.RandomResizedCrop(224),
        transforms.RandomHorizontalFlip(),
        transforms.ColorJitter(0.3, 0.3, 0.3),
    ]
    transform = transforms.Compose(steps + to_input())

    def load(path: Path, label: int) -> Any:
        with Image.open(path) as image:
            return {"image": transform(image.convert("RGB")), "label": label}

    return Records(files(root), load)


def shards(root: Path) -> Any:
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.ToImage()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    return Records(
        [path.read_bytes() for path in files(root)],
        lambda data, label: (transform(Image.open(io.BytesIO(data)).convert("RGB")), label),
    )


def deit(root: Path) -> Any:
    import timm.data

    transform = timm.data.create_transform(
        input_size=224,
        is_training=True,
        color_jitter=0.3,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )
    return datasets.ImageFolder(root, transform)


def trivial_augment(root: Path) -> Any:
    steps = [
        transforms.RandomResizedCrop(176),
        transforms.RandomHorizontalFlip(),
        transforms.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR),
        transforms.PILToTensor(),
        transforms.ConvertImageDtype(torch.float32),
        transforms.Normalize(MEAN, STD),
        transforms.RandomErasing(0.1),
    ]
    return datasets.ImageFolder(root, transforms.Compose(steps))


class Crop(NamedTuple):
    """One view of a self-supervised recipe."""

    side: int
    area: tuple[float, float]
    blur: float  # the chances of each
    solarise: float = 0.0


MOCO_CROPS = [Crop(224, (0.2, 1.0), 0.5)] * 2
DINO_CROPS = [Crop(224, (0.4, 1.0), 1.0), Crop(224, (0.4, 1.0), 0.1, 0.2)]
DINO_CROPS += [Crop(96, (0.05, 0.4), 0.5)] * 6
CROPS = {"moco": MOCO_CROPS, "dino": DINO_CROPS}
JITTER = (0.4, 0.4, 0.2, 0.1)  # brightness, contrast, saturation, hue


def crops_of(root: Path, crops: list[Crop]) -> Any:
    def pipeline(crop: Crop) -> Any:
        def blur_and_solarise(image: Image.Image) -> Image.Image:
            if random.random() < crop.blur:
                image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2.0)))
            return ImageOps.solarize(image) if random.random() < crop.solarise else image

        steps = [
            transforms.RandomResizedCrop(crop.side, crop.area, interpolation=BICUBIC),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([transforms.ColorJitter(*JITTER)], p=0.8),
            transforms.RandomGrayscale(0.2),
            blur_and_solarise,
        ]
        return transforms.Compose(steps + to_input())

    pipelines = [pipeline(crop) for crop in crops]
    return datasets.ImageFolder(root, lambda image: [each(image) for each in pipelines])


def segmentation(root: Path) -> Any:
    labels = label_map()
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(320, (0.5, 1.0)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.3, 0.3, 0.3),
            v2.ToImage(),
            v2.ToDtype({tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}, scale=True),
            v2.Normalize(MEAN, STD),
        ]
    )

    def load(path: Path, _: int) -> Any:
        image = Image.open(path).convert("RGB")
        return transform(image, tv_tensors.Mask(labels[: image.height, : image.width].copy()))

    return Records(files(root), load)


def without_download(kind: type, data: Any, targets: Any, steps: list[Any]) -> Any:
    dataset = object.__new__(kind)
    dataset.data, dataset.targets = data, targets
    dataset.transform, dataset.target_transform = transforms.Compose(steps), None
    return dataset


def cifar(count: int, *policy: Any) -> Any:
    # The real one is stored in planes too.
    planes = np.random.default_rng(0).integers(0, 256, (count, 3, 32, 32), dtype=np.uint8)
    steps = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip(), *policy]
    targets = torch.randint(10, (count,)).tolist()
    return without_download(
        datasets.CIFAR10, planes.transpose(0, 2, 3, 1), targets, steps + to_input()
    )


def cifar_policy(count: int) -> Any:
    return cifar(count, transforms.AutoAugment(transforms.AutoAugmentPolicy.CIFAR10))


def mnist(count: int) -> Any:
    digits = torch.randint(256, (count + 1000, 28, 28), dtype=torch.uint8)
    steps = [transforms.ToTensor(), transforms.Normalize((0.1307,), (0.3081,))]
    whole = without_download(datasets.MNIST, digits, torch.randint(10, (len(digits),)), steps)
    return random_split(whole, [count, 1000])[0]


def table(count: int) -> Any:
    return TensorDataset(torch.randn(count, 54), torch.randint(7, (count,)))


PILLOW_RECIPES = {
    "imagenet": Recipe("ImageFolder, random crop and flip", imagenet, 16, 384),
    "validation": Recipe("ImageFolder, ResNet-50's preset", validation, 16, 256),
    "own_dataset": Recipe("own Dataset, with ColorJitter", own_dataset, 16, 192),
    "shards": Recipe("encoded bytes, v2 transforms", shards, 16, 256),
    "deit": Recipe("timm's RandAugment and erasing", deit, 8, 160),
    "trivial_augment": Recipe("TrivialAugment and erasing", trivial_augment, 16, 224),
    "moco": Recipe("MoCo's two views", lambda root: crops_of(root, MOCO_CROPS), 4, 64),
    "dino": Recipe("DINO's eight crops", lambda root: crops_of(root, DINO_CROPS), 2, 32),
    "segmentation": Recipe("segmentation with masks", segmentation, 4, 80),
    "cifar": Recipe("CIFAR-10, padded crop and flip", cifar, 128, 4096, in_memory=True),
    "cifar_policy": Recipe("CIFAR-10 with AutoAugment", cifar_policy, 128, 2048, in_memory=True),
    "mnist": Recipe("MNIST through random_split", mnist, 64, 8192, in_memory=True),
    "table": Recipe("TensorDataset of 54 columns", table, 1024, 204_800, in_memory=True),
}
