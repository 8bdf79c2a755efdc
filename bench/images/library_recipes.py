"""Recipes on OpenCV, tensors, PNG and Hugging Face. Nothing in this file knows of shmloader."""

import os
import random
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torchvision import io, transforms, tv_tensors
from torchvision.transforms import v2

from bench.images.pictures import large_files, mask_files
from bench.images.recipes import MEAN, STD, Recipe, Records, files, to_input

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network

STREET_SIZE, CAMERA_SIZE = (2048, 1024), (2048, 1536)


def read_with_opencv(path: Path) -> np.ndarray:
    import cv2

    return cv2.cvtColor(cv2.imread(str(path)), cv2.COLOR_BGR2RGB)


def albumentations_pipeline(*steps: Any) -> Any:
    import albumentations as a
    import cv2
    from albumentations.pytorch import ToTensorV2

    cv2.setNumThreads(0)  # the workers are the parallelism
    return a.Compose([*steps, a.Normalize(MEAN, STD), ToTensorV2()], seed=0)


def with_masks(pictures: list[Path], pipeline: Any) -> Records:
    """An albumentations pipeline over pairs of files."""
    import cv2

    def load(pair: tuple[Path, Path], _: int) -> Any:
        mask = cv2.imread(str(pair[1]), cv2.IMREAD_GRAYSCALE)
        both = pipeline(image=read_with_opencv(pair[0]), mask=mask)
        return both["image"], both["mask"].long()

    return Records(list(zip(pictures, mask_files(pictures), strict=True)), load)


def albumentations(root: Path) -> Any:
    import albumentations as a

    colours = a.RandomBrightnessContrast(), a.HueSaturationValue()
    steps = a.RandomResizedCrop((224, 224)), a.HorizontalFlip(), a.Rotate(15), *colours
    pipeline = albumentations_pipeline(*steps)
    return Records(
        files(root), lambda path, y: (pipeline(image=read_with_opencv(path))["image"], y)
    )


def albumentations_masks(root: Path) -> Any:
    import albumentations as a

    steps = a.Resize(512, 512), a.HorizontalFlip(), a.Rotate(20), a.RandomBrightnessContrast()
    return with_masks(files(root), albumentations_pipeline(*steps))


def opencv(root: Path) -> Any:
    import cv2

    cv2.setNumThreads(0)

    def load(path: Path, label: int) -> Any:
        image = cv2.resize(read_with_opencv(path), (224, 224))
        return torch.from_numpy(image).permute(2, 0, 1) / 255, label

    return Records(files(root), load)


def patches(root: Path) -> Any:
    import cv2

    def load(path: Path, _: int) -> Any:
        image = cv2.imread(str(path))
        top, left = (random.randrange(side - 192) for side in image.shape[:2])
        sharp = image[top : top + 192, left : left + 192]
        blurred = cv2.resize(sharp, (48, 48), interpolation=cv2.INTER_AREA)
        return [torch.from_numpy(each).permute(2, 0, 1) / 255 for each in (blurred, sharp)]

    return Records(large_files(files(root), (2040, 1356), ".png"), load)


def on_tensors(root: Path, *colours: Any) -> Any:
    steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), *colours]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    return Records(files(root), lambda path, y: (transform(io.decode_image(str(path), "RGB")), y))


def augmented_tensors(root: Path) -> Any:
    policy = v2.TrivialAugmentWide(interpolation=transforms.InterpolationMode.BILINEAR)
    return on_tensors(root, v2.ColorJitter(0.4, 0.4, 0.4, 0.1), policy)


def detection(root: Path) -> Any:
    steps = [v2.ToImage(), v2.RandomPhotometricDistort(), v2.RandomZoomOut(), v2.RandomIoUCrop()]
    steps += [v2.RandomHorizontalFlip(), v2.SanitizeBoundingBoxes()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True)])
    corners = torch.tensor([[0.1, 0.1, 0.5, 0.6], [0.4, 0.3, 0.9, 0.8], [0.2, 0.5, 0.6, 0.9]])

    def load(path: Path, label: int) -> Any:
        image = Image.open(path).convert("RGB")
        boxes = tv_tensors.BoundingBoxes(
            corners * torch.tensor(image.size * 2), format="XYXY", canvas_size=image.size[::-1]
        )
        return transform(image, {"boxes": boxes, "labels": torch.full((3,), label)})

    return Records(files(root), load)


def streets(root: Path) -> Any:
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64}
    steps = [v2.RandomCrop((512, 1024)), v2.RandomHorizontalFlip(), v2.ColorJitter(0.4, 0.4, 0.4)]
    steps += [v2.ToImage(), v2.ToDtype(dtypes, scale=True), v2.Normalize(MEAN, STD)]
    transform, pictures = v2.Compose(steps), large_files(files(root), STREET_SIZE, ".png")

    def load(pair: tuple[Path, Path], _: int) -> Any:
        return transform(Image.open(pair[0]).convert("RGB"), tv_tensors.Mask(Image.open(pair[1])))

    return Records(list(zip(pictures, mask_files(pictures), strict=True)), load)


def diffusion(root: Path) -> Any:
    steps = [
        transforms.Resize(512, transforms.InterpolationMode.LANCZOS),
        transforms.RandomCrop(512),
    ]
    transform = transforms.Compose([*steps, transforms.RandomHorizontalFlip(), *to_input()])
    return Records(
        large_files(files(root), CAMERA_SIZE, ".jpg"),
        lambda path, _: transform(ImageOps.exif_transpose(Image.open(path)).convert("RGB")),
    )


def image_column(root: Path, make_pixels: Any) -> Any:
    """As in Hugging Face's guides, each row keeps its image, and collation drops it."""
    import datasets

    images = [{"bytes": path.read_bytes()} for path in files(root)]
    rows = datasets.Dataset.from_dict({"image": images}).cast_column("image", datasets.Image())
    return rows.with_transform(
        lambda rows: {**rows, "pixels": make_pixels([im.convert("RGB") for im in rows["image"]])}
    )


def processor(root: Path) -> Any:
    from transformers import ViTImageProcessor

    process = ViTImageProcessor()
    return image_column(root, lambda images: process(images, return_tensors="pt").pixel_values)


def column_steps(root: Path) -> Any:
    crop = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()]
    transform = transforms.Compose(crop + to_input())
    return image_column(root, lambda images: [transform(image) for image in images])


def _stack_pixels(rows: list[dict[str, Any]]) -> torch.Tensor:
    return torch.stack([row["pixels"] for row in rows])


LIBRARY_RECIPES = {
    "albumentations": Recipe("albumentations, classification", albumentations, 16, 256),
    "albumentations_masks": Recipe("albumentations, PNG masks", albumentations_masks, 8, 96),
    "opencv": Recipe("OpenCV with numpy", opencv, 16, 256),
    "patches": Recipe("super-resolution from 2K PNGs", patches, 2, 16),
    "tensors": Recipe("decode_image with v2", on_tensors, 16, 256),
    "augmented_tensors": Recipe("decode_image, augmented", augmented_tensors, 8, 96),
    "detection": Recipe("detection with SSD's steps", detection, 2, 32, collate_fn=list),
    "streets": Recipe("segmentation of 2K PNGs", streets, 2, 12),
    "diffusion": Recipe("diffusion, Lanczos from 3 MP", diffusion, 2, 16),
    "processor": Recipe("Hugging Face's processor", processor, 16, 192, collate_fn=_stack_pixels),
    "column": Recipe(
        "Hugging Face with torchvision", column_steps, 16, 192, collate_fn=_stack_pixels
    ),
}
