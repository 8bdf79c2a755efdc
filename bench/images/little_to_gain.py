"""Image datasets that fast paths can do little for: python -m bench.images.little_to_gain [CASE...]

None may take over 3% longer than under torch's loader, or than with native=False. Each case runs
without workers, and with two that are new in each epoch. Two epochs stay off the clock, so what is
prepared once for a loader does not count.
"""

import argparse
import random
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import timeit
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from PIL import Image
from torchvision import transforms
from torchvision.io import decode_image
from torchvision.transforms import v2

import shmloader
from bench.images.pictures import grainy_photo
from bench.slices import extra_time, in_slices

MOST_COST = 0.03
BATCH_SIZE = 16
LARGE, SMALL = (500, 376), (32, 32)


def whole(path: str) -> Any:
    return np.array(Image.open(path))[:32, :32].copy()


def to_rgb(path: str) -> Any:
    return np.array(Image.open(path).convert("RGB").crop((0, 0, 32, 32)))


def size_only(path: str) -> Any:
    with Image.open(path) as image:
        return image.size


def edited(path: str) -> Any:
    image = Image.open(path).convert("RGB")
    image.putpixel((random.randrange(32), random.randrange(32)), (0, 0, 0))
    return np.array(image.crop((0, 0, 32, 32)))


def by_opencv(path: str) -> Any:
    return np.ascontiguousarray(cv2.imread(path)[:32, :32])


def by_torchvision(path: str) -> Any:
    return decode_image(path)[:, :32, :32].clone()


def from_memory(source: Any, *steps: Any) -> Callable[[str], Any]:
    transform = (v2 if isinstance(source, torch.Tensor) else transforms).Compose(steps)
    return lambda _: transform(source)


class Case(NamedTuple):
    load: Callable[[str], Any]
    suffix: str = "png"
    size: tuple[int, int] = LARGE
    mode: str = "RGB"
    progressive: bool = False


_FLIP, _CROP = v2.RandomHorizontalFlip(), v2.RandomCrop(24)
CASES = {
    "Pillow, BMP": Case(whole, "bmp"),
    "Pillow, WebP": Case(to_rgb, "webp"),
    "Pillow, small GIF": Case(to_rgb, "gif", SMALL, "P"),
    "Pillow, small TIFF": Case(whole, "tif", SMALL),
    "Pillow, progressive JPEG": Case(whole, "jpg", progressive=True),
    "Pillow, CMYK JPEG": Case(to_rgb, "jpg", mode="CMYK"),
    "Pillow, small JPEG": Case(whole, "jpg", SMALL),
    "Pillow, small PNG": Case(whole, "png", SMALL),
    "Pillow, small palette PNG": Case(to_rgb, "png", SMALL, "P"),
    "Pillow, JPEG edited in place": Case(edited, "jpg"),
    "Pillow, only the size": Case(size_only, "jpg"),
    "OpenCV, BMP": Case(by_opencv, "bmp"),
    "OpenCV, progressive JPEG": Case(by_opencv, "jpg", progressive=True),
    "OpenCV, small JPEG": Case(by_opencv, "jpg", SMALL),
    "OpenCV, small PNG": Case(by_opencv, "png", SMALL),
    "decode_image, WebP": Case(by_torchvision, "webp"),
    "decode_image, small PNG": Case(by_torchvision, "png", SMALL),
    "v2 on small bytes": Case(from_memory(torch.ones(3, 32, 32, dtype=torch.uint8), _CROP, _FLIP)),
    "v2 on floats": Case(from_memory(torch.ones(3, 96, 96), v2.RandomResizedCrop(32), _FLIP)),
    "v1 on RGBA": Case(
        from_memory(Image.new("RGBA", (64, 64)), transforms.Resize(32), transforms.ToTensor())
    ),
}
LOADERS = {
    "shmloader": shmloader.DataLoader,
    "torch": torch.utils.data.DataLoader,
    "native=False": partial(shmloader.DataLoader, native=False),
}


class Repeated:
    def __init__(self, load: Callable[[str], Any], path: Path, length: int) -> None:
        self.load, self.path, self.length = load, str(path), length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: int) -> Any:
        return self.load(self.path)


def contender(kind: Any, dataset: Repeated, workers: int) -> Callable[[], Any]:
    length, dataset.length = dataset.length, 4 * BATCH_SIZE
    loader = kind(dataset, BATCH_SIZE, num_workers=workers)
    epoch = lambda: sum(1 for _ in loader)  # noqa: E731
    epoch(), epoch()
    dataset.length = length * (workers or 1)
    return epoch


def holds(name: str, folder: Path, rounds: int, seconds: float) -> bool:
    case = CASES[name]
    path = folder / f"image.{case.suffix}"
    grainy_photo(case.size).convert(case.mode).save(path, quality=90, progressive=case.progressive)
    case.load(str(path))
    length = int(seconds * 20 / timeit(partial(case.load, str(path)), number=20))
    costs = []
    for workers in 0, 2:
        dataset = Repeated(case.load, path, length)
        sides = {who: partial(contender, kind, dataset, workers) for who, kind in LOADERS.items()}
        ours, *others = in_slices(sides, rounds).values()
        costs += [extra_time(ours, theirs) for theirs in others]
    print(f"{name:30}{''.join(f'{cost:>17}' for cost in costs)}", flush=True)
    return not any(cost.exceeds(MOST_COST) for cost in costs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[""], help="those whose names contain these")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=1.0, help="of an epoch")
    arguments = parser.parse_args()
    if not (names := [name for name in CASES if any(part in name for part in arguments.cases)]):
        parser.error(f"the cases are: {'; '.join(CASES)}")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    titles = "torch", "native=False", "torch, workers", "False, workers"
    print(f"{'extra time against':30}{''.join(f'{title:>17}' for title in titles)}")
    with tempfile.TemporaryDirectory() as folder:
        held = [holds(name, Path(folder), arguments.rounds, arguments.seconds) for name in names]
    sys.exit(not all(held))


if __name__ == "__main__":
    main()
