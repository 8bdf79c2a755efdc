"""Libraries for pictures and volumes. Each function imports its own."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench.libraries.workload import Setting, Workload


def linked(setting: Setting, count: int, *inside: str) -> Path:
    """A new folder with that many links to photographs, in class folders."""
    root = Path(tempfile.mkdtemp(dir=setting.scratch), *inside)
    for number, path in enumerate(setting.files(count)):
        (root / path.parent.name).mkdir(parents=True, exist_ok=True)
        (root / path.parent.name / f"{number}.jpg").symlink_to(path.resolve())
    return root


def timm(setting: Setting, *, multi_epoch: bool = False) -> Workload:
    """`create_loader` for training, with RandAugment, as timm's own script calls it."""
    import torch
    from timm.data import create_dataset, create_loader

    batches = create_loader(
        create_dataset("", str(linked(setting, setting.count(384))), is_training=True),
        input_size=(3, 224, 224),
        batch_size=32,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        num_workers=setting.workers,
        persistent_workers=setting.workers > 0,
        use_multi_epochs_loader=multi_epoch,
        device=torch.device("cpu"),
    )
    return Workload(batches, batches.loader)


def timm_multi_epoch(setting: Setting) -> Workload:
    return timm(setting, multi_epoch=True)


def detection_folder(setting: Setting, count: int) -> Path:
    """Photographs with two made-up boxes each, in YOLO's layout."""
    images = linked(setting, count, "images")
    for path in images.glob("*/*.jpg"):
        label = images.with_name("labels") / path.relative_to(images).with_suffix(".txt")
        label.parent.mkdir(parents=True, exist_ok=True)
        label.write_text("0 0.5 0.5 0.4 0.4\n1 0.3 0.6 0.2 0.5\n")
    return images


def ultralytics(setting: Setting) -> Workload:
    """The detection trainer's loader, with mosaics of 640 pixels."""
    from ultralytics.cfg import get_cfg
    from ultralytics.data import build_dataloader, build_yolo_dataset

    images = detection_folder(setting, setting.count(80))
    described = {"names": {0: "one", 1: "other"}, "nc": 2, "channels": 3}
    dataset = build_yolo_dataset(get_cfg(), str(images), 8, described)
    loader = build_dataloader(dataset, 8, setting.workers, device="cpu")
    return Workload(loader, loader)


def monai(setting: Setting) -> Workload:
    """Random patches of 96 voxels a side from cached volumes, with their masks."""
    from monai import data, transforms
    from monai.utils import set_determinism

    set_determinism(1)
    image = np.random.default_rng(0).random((1, 128, 128, 128), dtype=np.float32)
    volumes = [{"image": image, "label": (image > 0.5).astype(np.uint8)}] * setting.count(64)
    keys = ["image", "label"]
    transform = transforms.Compose(
        [
            transforms.RandSpatialCropd(keys, (96, 96, 96), random_size=False),
            transforms.RandFlipd(keys, prob=0.5, spatial_axis=0),
            transforms.RandShiftIntensityd("image", offsets=0.1, prob=0.5),
        ]
    )
    dataset = data.Dataset(volumes, transform)
    loader = data.DataLoader(dataset, batch_size=4, shuffle=True, num_workers=setting.workers)
    return Workload(loader, loader)


def fastai(setting: Setting) -> Workload:
    """`ImageDataLoaders.from_folder` with random crops."""
    loader = fastai_loaders(setting, 224).train
    return Workload(loader, loader.fake_l)


def fastai_loaders(setting: Setting, size: int) -> Any:
    from fastai.vision.all import ImageDataLoaders, RandomResizedCrop

    return ImageDataLoaders.from_folder(
        linked(setting, setting.count(384)),
        valid_pct=0.2,
        seed=1,
        item_tfms=RandomResizedCrop(size),
        bs=32,
        num_workers=setting.workers,
        device="cpu",
    )


def webdataset(setting: Setting) -> Workload:
    """`WebLoader` over four shards of JPEG files, decoded by Pillow and batched in the workers."""
    import webdataset as wds
    from torchvision import transforms

    folder, files = Path(tempfile.mkdtemp(dir=setting.scratch)), setting.files(setting.count(384))
    shards = [str(folder / f"{number}.tar") for number in range(4)]
    for number, shard in enumerate(shards):
        with wds.TarWriter(shard) as writer:
            for key, path in enumerate(files[number::4]):
                writer.write({"__key__": f"{number}-{key}", "jpg": path.read_bytes(), "cls": key})
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    dataset = (
        wds.WebDataset(shards, shardshuffle=False)
        .decode("pil")
        .to_tuple("jpg", "cls")
        .map_tuple(transforms.Compose([*steps, transforms.ToTensor()]), int)
        .batched(32)
    )
    batches = wds.WebLoader(dataset, batch_size=None, num_workers=setting.workers)
    return Workload(batches, batches.pipeline[0])
