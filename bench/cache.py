"""What the cache costs where it cannot help, and its index at scale: python -m bench.cache"""

import argparse
import io
import itertools
import random
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2
import numpy as np
import psutil
from PIL import Image

import shmloader
from bench.rounds import medians, ratio, take_turns
from shmloader._image.cache.cache import subkey
from shmloader._image.cache.opening import open_store

IMAGES, WIDTH, HEIGHT = 96, 500, 376
DECODED_BYTES = IMAGES * WIDTH * HEIGHT * 3
MOST_COST = 0.05


def photo(name: str) -> bytes:
    """Smooth, with some grain, so that it is about as large as a photograph's file."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 236, (47, 62, 3), np.uint8)).resize((WIDTH, HEIGHT))
    pixels = np.asarray(coarse) + rng.integers(0, 20, (HEIGHT, WIDTH, 1), np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), name, quality=90)
    return file.getvalue()


def by_pillow(data: bytes) -> Any:
    left, top = random.randrange(150), random.randrange(100)
    image = Image.open(io.BytesIO(data)).convert("RGB").crop((left, top, left + 340, top + 270))
    return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))


def by_opencv(data: bytes) -> Any:
    return cv2.resize(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_COLOR), (224, 224))


class Files:
    """Bytes after a file's end make it another. With `always_new`, none comes twice."""

    def __init__(self, data: bytes, load: Callable[[bytes], Any], *, always_new: bool) -> None:
        self.data, self.load = data, load
        self.numbers = itertools.count() if always_new else None

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> Any:
        return self.load(self.data + (next(self.numbers) if self.numbers else index).to_bytes(8))


def epoch_seconds(loader: Any) -> float:
    started = time.process_time()
    for _ in loader:
        pass
    return time.process_time() - started


def time_caches(dataset: Files, sizes: dict[str, Any], rounds: int) -> tuple[Any, Any, Any]:
    """For each size: the processor's time in the second epoch, in later ones, and their hits."""
    loaders = {n: shmloader.Loader(dataset, 32, shuffle=True, cache=s) for n, s in sizes.items()}
    epochs = {name: partial(epoch_seconds, loader) for name, loader in loaders.items()}
    second = {name: times[1] for name, times in take_turns(epochs, 2).items()}
    seconds = take_turns(epochs, rounds)
    hits = {n: x.stats()["cache"]["hits"] / (rounds + 1) / IMAGES for n, x in loaders.items()}
    return second, seconds, hits


def never_hits(rounds: int) -> bool:
    """Filling costs once. It ends at the limit, or after two epochs without a hit."""
    holds = True
    for name, load in itertools.product(("JPEG", "PNG", "WEBP"), (by_pillow, by_opencv)):
        dataset = Files(photo(name), load, always_new=True)
        sizes = {"none": None, "full": DECODED_BYTES // 8, "auto": "auto"}
        filling, seconds, hits = time_caches(dataset, sizes, rounds)
        full, auto = (ratio(seconds[each], seconds["none"]) - 1 for each in ("full", "auto"))
        print(
            f"never hits, {name:4} {load.__name__.replace('_', ' ')}: full {full:+6.1%}, "
            f'"auto" {auto:+6.1%} (while it fills {filling["auto"] / filling["none"] - 1:+.0%})',
            flush=True,
        )
        holds &= max(full, auto) <= MOST_COST and not any(hits.values())
    return holds


def half_the_room(rounds: int) -> bool:
    sizes = {"no": None, "half the": DECODED_BYTES // 2, "all the": "auto"}
    dataset = Files(photo("JPEG"), by_pillow, always_new=False)
    _, seconds, hits = time_caches(dataset, sizes, rounds)
    for name, each in medians(seconds).items():
        print(f"{name:8} room: {hits[name]:4.0%} hits, {each / IMAGES * 1e6:5.0f} us an image")
    return bool(abs(hits["half the"] - 0.5) < 0.02 and hits["all the"] == 1)


def large_index(count: int) -> bool:
    store, descriptors = open_store(max(count * 128, 1 << 20), 1), psutil.Process().num_fds()
    added = sum(store.add(subkey(b"", number), number) for number in range(count))
    present = random.Random(0).sample(range(count), min(count, 100_000))
    holds = added == count and psutil.Process().num_fds() == descriptors
    print(f"index: {added:,} entries in {store.used() / count:.0f} bytes each", end="")
    for name, numbers in ("hit", present), ("miss", [~number for number in present]):
        keys, started = [subkey(b"", number) for number in numbers], time.process_time()
        found = [store.find(key) for key in keys]
        print(f", a {name} {(time.process_time() - started) / len(keys) * 1e6:.1f} us", end="")
        holds &= [entry and entry.note for entry in found] == [
            n if n >= 0 else None for n in numbers
        ]
    print()
    return holds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["never", "half", "index"], help="to run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--entries", type=int, default=10_000_000)
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    parts = {
        "never": partial(never_hits, arguments.rounds),
        "half": partial(half_the_room, arguments.rounds),
        "index": partial(large_index, arguments.entries),
    }
    if unknown := set(arguments.parts) - parts.keys():
        parser.error(f"the parts are {', '.join(parts)}, not {', '.join(unknown)}")
    results = [parts[name]() for name in arguments.parts]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
