"""The nearest equivalents of the recipes in other libraries, and decoding with nothing else.

They give like images and not the same ones. Each function in `PEERS` takes a recipe's name, its
folder, the batch size and a count of workers, and returns a function that times one epoch.
"""

import tarfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision.transforms import v2

from bench.images import library_recipes as libraries
from bench.images import recipes
from bench.images.pictures import label_map, large_files
from bench.images.recipes import CROPS, JITTER, MEAN, STD, Crop, files
from bench.images.report import LIBRARY_FLOOR, OWN_FLOOR, WHOLE_FLOOR
from bench.rounds import epoch_rate

Epoch = Callable[[], float]  # returns samples a second
_DALI_PREFETCH = 2


def make_loader(kind: Any, dataset: Any, batch_size: int, workers: int, **options: Any) -> Any:
    persistent = workers > 0
    return kind(
        dataset, batch_size, True, num_workers=workers, persistent_workers=persistent, **options
    )


def under_torch(dataset: Any, batch_size: int, workers: int) -> Epoch:
    loader = make_loader(torch.utils.data.DataLoader, dataset, batch_size, workers)
    return lambda: epoch_rate(loader, len(dataset))


def albumentations_dataset(recipe: str, root: Path) -> Any:
    import albumentations as a
    import cv2

    pipeline = libraries.albumentations_pipeline

    def view(crop: Crop) -> Any:
        return pipeline(
            a.RandomResizedCrop((crop.side,) * 2, crop.area, interpolation=cv2.INTER_CUBIC),
            a.HorizontalFlip(),
            a.ColorJitter(*JITTER, p=0.8),
            a.ToGray(p=0.2),
            a.GaussianBlur(sigma_limit=(0.1, 2.0), p=crop.blur),
            a.Solarize(p=crop.solarise),
        )

    jitter, flip = a.ColorJitter(0.3, 0.3, 0.3, 0, p=1), a.HorizontalFlip()
    if recipe == "segmentation":
        labels = label_map()
        joint = pipeline(a.RandomResizedCrop((320, 320), (0.5, 1.0)), flip, jitter)

        def load_pair(path: Path, _: int) -> Any:
            image = libraries.read_with_opencv(path)
            pair = joint(image=image, mask=labels[: image.shape[0], : image.shape[1]].copy())
            return pair["image"], pair["mask"].long()

        return recipes.Records(files(root), load_pair)
    paths = files(root)
    if recipe == "streets":
        pictures = large_files(paths, libraries.STREET_SIZE, ".png")
        return libraries.with_masks(pictures, pipeline(a.RandomCrop(512, 1024), flip, jitter))
    if recipe == "diffusion":
        paths = large_files(paths, libraries.CAMERA_SIZE, ".jpg")
        resize = a.SmallestMaxSize(512, interpolation=cv2.INTER_AREA)
        pipelines = [pipeline(resize, a.RandomCrop(512, 512), flip)]
    elif recipe == "processor":
        pipelines = [pipeline(a.Resize(224, 224))]
    elif recipe in CROPS:
        pipelines = [view(crop) for crop in CROPS[recipe]]
    elif recipe == "validation":
        pipelines = [pipeline(a.SmallestMaxSize(256), a.CenterCrop(224, 224))]
    else:
        colours = [jitter] if recipe in ("own_dataset", "augmented_tensors") else []
        pipelines = [pipeline(a.RandomResizedCrop((224, 224)), flip, *colours)]

    def load(path: Path, label: int) -> Any:
        image = libraries.read_with_opencv(path)
        return [each(image=image)["image"] for each in pipelines], label

    return recipes.Records(paths, load)


def albumentations(recipe: str, root: Path, batch_size: int, workers: int) -> Epoch:
    return under_torch(albumentations_dataset(recipe, root), batch_size, workers)


def decode_image(recipe: str, root: Path, batch_size: int, workers: int) -> Epoch:
    """torchvision's fastest way: its own decoder, and v2 transforms on uint8 tensors."""
    if recipe == "validation":
        steps = [v2.Resize(256), v2.CenterCrop(224)]
    else:
        steps = [v2.RandomResizedCrop(224), v2.RandomHorizontalFlip()]
    transform = v2.Compose([*steps, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)])
    dataset = torchvision.datasets.ImageFolder(
        root, transform, loader=lambda path: torchvision.io.decode_image(path, "RGB")
    )
    return under_torch(dataset, batch_size, workers)


def dali(recipe: str, root: Path, batch_size: int, workers: int) -> Epoch:
    from nvidia.dali import pipeline_def

    from bench.images.dali import outputs

    with warnings.catch_warnings(record=True):  # its augmentations use its own deprecated names
        pipe = pipeline_def(enable_conditionals=True)(outputs)(
            recipe,
            str(root),
            batch_size=batch_size,
            num_threads=workers,
            device_id=None,
            prefetch_queue_depth=_DALI_PREFETCH,
        )
    pipe.build()
    batches = len(files(root)) // batch_size

    def epoch() -> float:
        # It never stops prefetching, so the batches that it made off the clock are dropped.
        for _ in range(_DALI_PREFETCH):
            pipe.run()
        result = epoch_rate((pipe.run() for _ in range(batches)), batches * batch_size)
        time.sleep((_DALI_PREFETCH + 1) * batch_size / result)  # until it is idle
        return result

    return epoch


def turboloader(recipe: str, root: Path, batch_size: int, workers: int) -> Epoch:
    import turboloader

    archive = root.with_suffix(".tar")  # it reads only its own formats
    if not archive.exists():
        with tarfile.open(archive, "w", dereference=True) as tar:
            for index, path in enumerate(files(root)):
                tar.add(path, f"{index:07}.jpg")
    loader = turboloader.DataLoader(
        str(archive),
        batch_size=batch_size,
        num_workers=workers,
        shuffle=True,
        image_size=224,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        train_aug=True,
        antialias=False,  # its faster setting
    )
    count = len(files(root))
    return lambda: epoch_rate(loader, count)


def floor(recipe: str, root: Path, batch_size: int, workers: int, *, library_only: bool) -> Epoch:
    """Decodes each crop's region and does nothing else: files are read and crops drawn before."""
    from shmloader._image import _native

    def region(height: int, width: int) -> tuple[int, int, int, int]:
        if recipe == "validation":
            side = min(height, width) * 224 // 256
            return (height - side) // 2, (width - side) // 2, side, side
        image = torch.empty(0, height, width)
        return torchvision.transforms.RandomResizedCrop.get_params(image, (0.08, 1), (3 / 4, 4 / 3))

    contents = [path.read_bytes() for path in files(root)]
    jobs = [(data, region(*header[:2])) for data in contents if (header := _native.inspect(data))]
    room = max(3 * rows * (columns + _native.REGION_MARGIN) for _, (*_, rows, columns) in jobs)
    pool = ThreadPoolExecutor(workers)

    def decode_share(worker: int) -> None:
        out = np.empty(room, np.uint8)
        for job in jobs[worker::workers]:
            _native.decode(*job, 1, out, 3, library_only)

    def shares() -> Any:
        yield from pool.map(decode_share, range(workers))

    return lambda: epoch_rate(shares(), len(jobs))


def whole_floor(recipe: str, root: Path, batch_size: int, workers: int) -> Epoch:
    """Decodes all the files of each sample whole, from memory, and does nothing else."""
    from shmloader._image.formats import open_image

    samples = libraries.LIBRARY_RECIPES[recipe].make(root).entries
    pairs = [sample if isinstance(sample, tuple) else (sample,) for sample in samples]
    jobs = [
        (open_image(path.read_bytes()), channels)
        for pair in pairs
        for path, channels in zip(pair, ("RGB", "L"), strict=False)
    ]
    pool = ThreadPoolExecutor(workers)

    def decoded() -> Any:
        yield from pool.map(lambda job: job[0].decode(job[1]).shape, jobs)

    return lambda: epoch_rate(decoded(), len(samples))


_FROM_FILES = [name for name in libraries.LIBRARY_RECIPES if name not in ("processor", "column")]
_LIKE_IMAGENET = ["imagenet", "shards", "tensors", "column"]
_OTHER_SIZES = ["segmentation", "streets", "diffusion", "processor"]
_PLAIN = ["imagenet", "validation"]
# Each with the recipes for which it has an equivalent. DALI, whose threads live on, comes after
# those that fork.
PEERS: dict[str, tuple[Callable[[str, Path, int, int], Epoch], list[str]]] = {
    "albumentations": (
        albumentations,
        [*_LIKE_IMAGENET, "validation", "own_dataset", "augmented_tensors", *CROPS, *_OTHER_SIZES],
    ),
    "decode_image": (decode_image, _PLAIN),
    "TurboLoader": (turboloader, _LIKE_IMAGENET),
    "DALI": (dali, [*_PLAIN, "own_dataset", "deit", "trivial_augment", *CROPS]),
    LIBRARY_FLOOR: (partial(floor, library_only=True), _PLAIN),
    OWN_FLOOR: (partial(floor, library_only=False), _PLAIN),
    WHOLE_FLOOR: (whole_floor, _FROM_FILES),
}
