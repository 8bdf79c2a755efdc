"""Kills workers while they fill the cache, and compares every batch with a run without one."""

from __future__ import annotations

import io
import os
import random
import threading
import warnings
import zlib
from typing import Any

import numpy as np
from PIL import Image

import shmloader

from .common import verdict
from .kills import kill_at_random

KILLS = int(os.environ.get("KILLS", "300"))
IMAGES, BATCH_SIZE, EPOCHS = 600, 2, 2


class Photos:
    """Distinct files of three formats. A third have a fixed first resize, which is kept."""

    def __init__(self) -> None:
        self.files = []
        for name in "JPEG", "PNG", "BMP":
            noise = np.random.default_rng(len(self.files)).integers(0, 256, (480, 640, 3), np.uint8)
            Image.fromarray(noise).save(file := io.BytesIO(), name)
            self.files.append(file.getvalue())
        self.variants = [random.Random(index).randrange(3) for index in range(IMAGES)]

    def __len__(self) -> int:
        return IMAGES

    def __getitem__(self, index: int) -> Any:
        # Bytes after a file's end change no pixel, and make it another file to the cache.
        image = Image.open(io.BytesIO(self.files[self.variants[index]] + index.to_bytes(4)))
        image = image.convert("RGB")
        if index % 3 == 0:
            image = image.resize((400 + index % 2, 300))
        left, top = random.randrange(200), random.randrange(100)
        return np.array(image.crop((left, top, left + 200, top + 200)))


def checksums(dataset: Photos, into: list[int], **options: Any) -> dict[str, Any]:
    settings = {"shuffle": True, "seed": 0, "seeding": "sample", "max_restarts": KILLS}
    with shmloader.Loader(dataset, BATCH_SIZE, **settings, **options) as loader:
        for _ in range(EPOCHS):
            into.extend(zlib.crc32(batch) for batch in loader)
        return loader.stats()


def run() -> bool:
    warnings.filterwarnings("ignore", "shmloader worker")
    dataset, expected, names = Photos(), list[int](), set(os.listdir("/dev/shm"))
    checksums(dataset, expected, num_workers=2, native=False)
    kills = wrong = hits = fills = 0
    while kills < KILLS:
        done, found = threading.Event(), list[int]()
        killer = threading.Thread(target=kill_at_random, args=(done, found))
        killer.start()
        try:
            options = {"num_workers": 3, "persistent_workers": bool(fills % 2), "cache": "1GiB"}
            stats = checksums(dataset, found, **options)
        finally:
            done.set()
            killer.join()
        wrong += sum(got != right for got, right in zip(found, expected, strict=True))
        kills, hits, fills = kills + stats["restarts"], hits + stats["cache"]["hits"], fills + 1
    left = [name for name in set(os.listdir("/dev/shm")) - names if "shmloader" in name]
    return verdict(
        not wrong and not left and hits >= 0.9 * fills * IMAGES,
        f"{kills} SIGKILLs in {fills} fills of the cache, {hits} hits, {len(left)} names left, "
        f"{wrong} of {fills * len(expected)} batches differ from those without a cache",
    )
