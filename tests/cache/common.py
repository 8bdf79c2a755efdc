"""Small image files, and a way to run code as a fetch with a cache does."""

import io

import numpy as np
from PIL import Image

from shmloader._accel import fast_paths
from shmloader._accel.compare import difference
from shmloader._accel.ops import CRASHED, DIFFERS
from shmloader._accel.scope import Scope
from shmloader._image.cache.cache import Cache


def picture(seed=0, width=72, height=56, mode="RGB"):
    pixels = np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)
    if mode == "I;16":
        return Image.fromarray(pixels[..., 0].astype(np.uint16) * 251)
    image = Image.fromarray(pixels)
    return image.quantize(11) if mode == "P" else image.convert(mode)


def encoded(name="JPEG", mode="RGB", seed=0, width=72, height=56, **options):
    picture(seed, width, height, mode).save(file := io.BytesIO(), name, **options)
    return file.getvalue()


def opened(data):
    return Image.open(io.BytesIO(data))


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error)


class Cached:
    """Runs calls with one cache, and requires each to give what it gives without any op."""

    def __init__(self, size=64 << 20, native=True):
        self.cache, self.native = Cache(), native
        self.cache.open(size, 1)

    @property
    def bytes(self):
        return self.cache.store.used()

    def __call__(self, call, *arguments):
        """A word for each file that was looked up: hit or miss."""
        theirs = outcome(lambda: call(*arguments))
        fast_paths.take()
        with Scope(self.native, None, self.cache).enter():
            self.result = outcome(lambda: call(*arguments))
        counts = fast_paths.take() or {}
        assert (detail := difference(theirs, self.result)) is None, detail
        assert not {DIFFERS, CRASHED} & {reason for _, reason in counts}, counts
        report = self.cache.report(fast_paths.tallies(counts))
        return " ".join(["hit"] * report["hits"] + ["miss"] * report["misses"])
