"""One contender of bench/images.py, in a process and a Python environment of its own.

Each function below builds a loader and returns a function that runs one epoch and returns how many
images it saw. The process times an epoch for each line on its input.
"""

import json
import os
import sys
import tarfile
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

BATCH, SIDE, SHORTER = 50, 224, 256
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

Epoch = Callable[[], int]


def consume(batches: Iterable[Any]) -> int:
    """Read a pixel of each image, so that every contender has really delivered it."""
    count = 0
    for batch in batches:
        images = np.asarray(batch)
        assert images.shape == (BATCH, 3, SIDE, SIDE) and images.dtype == np.float32
        assert np.isfinite(images[:, -1, -1, -1]).all()
        count += len(images)
    return count


def torchvision_transform(pipeline: str, recipe: str) -> Any:
    import torch
    from torchvision import transforms as v1
    from torchvision.transforms import v2

    tv = v1 if recipe == "v1" else v2
    if pipeline == "eval":
        steps = [tv.Resize(SHORTER), tv.CenterCrop(SIDE)]
    else:
        steps = [tv.RandomResizedCrop(SIDE), tv.RandomHorizontalFlip()]
    if recipe == "v1":
        steps += [v1.ToTensor(), v1.Normalize(MEAN, STD)]
    else:  # v2 is fastest when it resizes uint8 tensors
        steps = [v2.ToImage(), *steps, v2.ToDtype(torch.float32, scale=True)]
        steps += [v2.Normalize(MEAN, STD)]
    return tv.Compose(steps)


class Transformed:
    def __init__(self, samples: Any, transform: Callable[[Any], Any]) -> None:
        self.samples, self.transform = samples, transform

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image, label = self.samples[index]
        return self.transform(image), label


def epochs_of(loader_type: Any, dataset: Any, workers: int) -> Epoch:
    loader = loader_type(dataset, BATCH, shuffle=True, num_workers=workers, persistent_workers=True)
    return lambda: consume(images for images, _ in loader)


def run_torch(root: Path, pipeline: str, workers: int, recipe: str) -> Epoch:
    import torch
    import torchvision

    transform = torchvision_transform(pipeline, "v1" if recipe == "v1" else "v2")
    options = {"loader": torchvision.io.decode_image} if recipe == "v2, decode_image" else {}
    if pipeline == "cached":
        dataset = Transformed(list(torchvision.datasets.ImageFolder(root, **options)), transform)
    else:
        dataset = torchvision.datasets.ImageFolder(root, transform, **options)
    return epochs_of(torch.utils.data.DataLoader, dataset, workers)


def run_shmloader(root: Path, pipeline: str, workers: int) -> Epoch:
    import shmloader
    from shmloader.vision import ImageFolder, fuse

    transform = torchvision_transform(pipeline, "v1")
    if pipeline == "cached":
        decoded = shmloader.cache(ImageFolder(root, np.asarray), num_workers=workers)
        return epochs_of(shmloader.DataLoader, Transformed(decoded, fuse(transform)), workers)
    return epochs_of(shmloader.DataLoader, ImageFolder(root, transform), workers)


def run_dali(root: Path, pipeline: str, workers: int) -> Epoch:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=workers, device_id=None)
    def define() -> Any:
        files, labels = fn.readers.file(
            file_root=str(root), random_shuffle=True, initial_fill=BATCH
        )
        if pipeline == "eval":
            images, mirror = fn.resize(fn.decoders.image(files), resize_shorter=SHORTER), 0
        else:
            shapes = {"random_area": [0.08, 1], "random_aspect_ratio": [3 / 4, 4 / 3]}
            images = fn.resize(fn.decoders.image_random_crop(files, **shapes), size=[SIDE, SIDE])
            mirror = fn.random.coin_flip()
        levels = {"mean": [255 * x for x in MEAN], "std": [255 * x for x in STD]}
        return fn.crop_mirror_normalize(images, crop=(SIDE, SIDE), mirror=mirror, **levels), labels

    # It never stops prefetching, so each epoch starts with a few batches made off the clock.
    pipe, batches = define(), len(list(root.glob("*/*"))) // BATCH
    pipe.build()
    return lambda: consume(pipe.run()[0].as_tensor() for _ in range(batches))


def run_turboloader(root: Path, pipeline: str, workers: int, antialias: bool) -> Epoch:
    import turboloader

    archive = root.with_suffix(".tar")  # it reads only its own formats
    if not archive.exists():
        with tarfile.open(archive, "w", dereference=True) as tar:
            for index, path in enumerate(sorted(root.glob("*/*"))):
                tar.add(path, f"{index:07}.jpg")
    loader = turboloader.DataLoader(
        str(archive),
        batch_size=BATCH,
        num_workers=workers,
        shuffle=True,
        image_size=SIDE,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        train_aug=True,
        antialias=antialias,
    )
    return lambda: consume(images for images, _ in loader)


def run_floor(root: Path, pipeline: str, workers: int) -> Epoch:
    """libjpeg-turbo on each crop's region and nothing else: files read and crops drawn before."""
    import torch
    from torchvision.transforms import RandomResizedCrop

    from shmloader.vision import _native

    def region(height: int, width: int) -> tuple[int, int, int, int]:
        if pipeline == "eval":
            side = min(height, width) * SIDE // SHORTER
            return (height - side) // 2, (width - side) // 2, side, side
        return RandomResizedCrop.get_params(torch.empty(0, height, width), (0.08, 1), (0.75, 4 / 3))

    files = [path.read_bytes() for path in sorted(root.glob("*/*"))]
    jobs = [(data, region(*size)) for data in files if (size := _native.probe(data))]
    room = max(3 * rows * (columns + _native.REGION_MARGIN) for _, (*_, rows, columns) in jobs)

    def decode_share(worker: int) -> int:
        out = np.empty(room, np.uint8)
        return sum(_native.decode(*job, 1, out) is not None for job in jobs[worker::workers])

    pool = ThreadPoolExecutor(workers)
    return lambda: sum(pool.map(decode_share, range(workers)))


def main() -> None:
    name, root, pipeline, settings = sys.argv[1:]
    warnings.simplefilter("ignore")  # of more workers than cores, and of decode_image
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # whatever a library prints is no reply
    epoch = globals()[f"run_{name}"](Path(root), pipeline, **json.loads(settings))
    while sys.stdin.readline():
        start = time.perf_counter()
        images = epoch()
        rate = images / (time.perf_counter() - start)
        time.sleep(0.3)  # lets prefetching finish before the next contender's turn
        print(rate, file=replies)


if __name__ == "__main__":
    main()
