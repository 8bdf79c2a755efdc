"""Follows each piece of `explain()`'s advice that needs free cores: python -m bench.advice

A case is a loader that must draw the advice, and the loader after following it. That must be
faster and give the same data. tests/analysis follows the advice that sleeping samples can show.
"""

import argparse
import io
import sys
import zlib
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from PIL import Image

import shmloader
from bench.rounds import epoch_rate, ratio, take_turns
from shmloader._transport.memory.machine import usable_cores
from shmloader.timeseries import Windows

CORES = usable_cores()
TURN_SECONDS = 0.25
LEAST_GAIN = 1.1
NOISE = np.random.default_rng(0).integers(0, 256, (512, 512, 3), dtype=np.uint8)
PACKED = zlib.compress((NOISE // 64).tobytes())
SERIES = pd.Series(np.arange(2000, dtype=np.float32))


class Samples:
    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self.count, self.make = count, make

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Any:
        return self.make(index)


class Case(NamedTuple):
    advice: str
    before: Callable[[], Any]
    after: Callable[[], Any]
    values: Callable[[Any], Any] = np.ravel  # a batch's data, in a form that both sides share


def loader(dataset: Any, batch_size: int = 8, num_workers: Any = CORES, **options: Any) -> Any:
    workers = {"num_workers": num_workers, "persistent_workers": bool(num_workers)}
    return shmloader.Loader(dataset, batch_size, profile=True, **workers, **options)


def summed_in_python(index: int) -> int:
    total = 0
    for number in range(20_000):
        total += number
    return total + index


def unpacked(index: int) -> int:
    return zlib.decompress(PACKED)[index]


def window(index: int) -> np.ndarray:
    return SERIES.shift(-index).head(24).to_numpy()


def thumbnail(data: bytes, index: int) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(data)).crop((0, 0, 64, 64)))


def reduced(data: bytes, index: int) -> np.ndarray:
    return np.asarray(Image.open(io.BytesIO(data)).resize((64, 64)))


def jpeg() -> bytes:
    stream = io.BytesIO()
    Image.fromarray(NOISE).save(stream, "JPEG")
    return stream.getvalue()


def first_values(batch: Any) -> Any:
    return np.ravel(batch[0] if isinstance(batch, tuple | list) else batch)


def cases() -> dict[str, Case]:
    loops, packed = Samples(256, summed_in_python), Samples(128, unpacked)
    images, floats = Samples(128, partial(thumbnail, jpeg())), NOISE.astype(np.float32)
    photos = Samples(128, partial(reduced, jpeg()))
    cheap = Samples(4096, lambda index: -index if index % 2 else index)
    return {
        "a loop in Python": Case(
            "Make summed_in_python",
            partial(loader, loops),
            partial(loader, Samples(256, lambda index: int(np.arange(20_000).sum()) + index)),
        ),
        '"auto"': Case(
            'num_workers="auto"', partial(loader, loops, 8, 1), partial(loader, loops, 8, "auto")
        ),
        "a library's call": Case(
            "shmloader.cache(dataset)",
            partial(loader, packed),
            lambda: loader(shmloader.cache(packed, num_workers=CORES, progress=False)),
        ),
        "windows in pandas": Case(
            "Windows",
            partial(loader, Samples(1976, window), 32),
            partial(loader, Windows([SERIES.to_numpy()], 24, 1), 32),
            first_values,
        ),
        "native=False": Case(
            "native=True", partial(loader, images, native=False), partial(loader, images)
        ),
        "decoding": Case(
            'cache="auto"', partial(loader, photos), partial(loader, photos, cache="auto")
        ),
        "large samples": Case(
            "smaller samples",
            partial(loader, [floats] * 256),
            partial(loader, [NOISE] * 256),
            lambda batch: np.ravel(batch[:, 0, 0]),
        ),
        "a memory limit": Case(
            "memory_limit=None",
            partial(loader, [floats] * 256, memory_limit="50MiB"),
            partial(loader, [floats] * 256),
            lambda batch: np.ravel(batch[:, 0, 0]),
        ),
        "small batches": Case(
            "larger batches", partial(loader, cheap, 2, 0), partial(loader, cheap, 64, 0)
        ),
    }


def follow(case: Case, rounds: int) -> tuple[float, list[str]]:
    """The gain, and what does not hold."""
    with case.before() as before, case.after() as after:
        data = [np.concatenate([case.values(batch) for batch in each]) for each in (before, after)]
        sides = {each: partial(epoch_rate, each, 1, TURN_SECONDS) for each in (after, before)}
        gain = ratio(*take_turns(sides, rounds).values())
    with case.before() as alone:  # so that the other loader's turns do not count as training
        epoch_rate(alone, 1, 4 * TURN_SECONDS)
        said = alone.explain().split("\n\n")[-1]
    faults = [f"it says instead: {said}"] * (case.advice not in said)
    faults += ["the data differs"] * (not np.array_equal(*data))
    return gain, faults + ["it is no faster"] * (gain < LEAST_GAIN)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds, failed = parser.parse_args().rounds, False
    for name, case in cases().items():
        gain, faults = follow(case, rounds)
        print(f"{name:22}{gain:7.1f}x  {'; '.join(faults) or 'the same data'}", flush=True)
        failed |= bool(faults)
    sys.exit(failed)


if __name__ == "__main__":
    main()
