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
from bench.images.pictures import grainy_photo
from bench.slices import extra_time, in_slices
from shmloader._image.cache.cache import subkey
from shmloader._image.cache.opening import open_store

IMAGES, WIDTH, HEIGHT = 96, 500, 376
DECODED_BYTES = IMAGES * WIDTH * HEIGHT * 3
MOST_COST = 0.05


def photo(name: str) -> bytes:
    grainy_photo((WIDTH, HEIGHT)).save(file := io.BytesIO(), name, quality=90)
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


def epochs(loader: Any, count: int) -> None:
    for _ in range(count):
        for _ in loader:
            pass


def contender(dataset: Files, size: Any, untimed: int, timed: int) -> Callable[[], Any]:
    epochs(shmloader.Loader(dataset, 32, cache=size and 1), 1)  # it loads the adapters
    loader = shmloader.Loader(dataset, 32, shuffle=True, cache=size)
    epochs(loader, untimed)
    return partial(epochs, loader, timed)


def never_hits(rounds: int) -> bool:
    """Filling costs once. It ends at the limit, or after two epochs without a hit."""
    holds = True
    print(f"{'extra time if it never hits':28}{'full':>15}{'auto, later':>15}{'auto, filling':>15}")
    for name, load in itertools.product(("JPEG", "PNG", "WEBP"), (by_pillow, by_opencv)):
        make = partial(contender, Files(photo(name), load, always_new=True))
        later = {size: partial(make, size, 4, 3) for size in (None, DECODED_BYTES // 8, "auto")}
        none, *caches = in_slices(later, rounds).values()
        costs = [extra_time(seconds, none) for seconds in caches]
        first = in_slices({size: partial(make, size, 0, 1) for size in ("auto", None)}, rounds)
        texts = [f"{cost:>15}" for cost in (*costs, extra_time(*first.values()))]
        print(f"{name + ' ' + load.__name__.replace('_', ' '):28}{''.join(texts)}", flush=True)
        holds &= not any(cost.exceeds(MOST_COST) for cost in costs)
    return holds


def half_the_room(rounds: int) -> bool:
    dataset, hits = Files(photo("JPEG"), by_pillow, always_new=False), []
    for name, size in ("half", DECODED_BYTES // 2), ("all", "auto"):
        epochs(loader := shmloader.Loader(dataset, 32, shuffle=True, cache=size), 1 + rounds)
        hits.append(loader.stats()["cache"]["hits"] / rounds / IMAGES)
        print(f"{name} the room: {hits[-1]:.0%} hits")
    return bool(abs(hits[0] - 0.5) < 0.02 and hits[1] == 1)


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
