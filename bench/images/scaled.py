"""What `scaled_decode=True` gains and costs on camera-sized JPEGs, on one core.

The test images are 12-megapixel mosaics of the folder's photographs.
"""

import argparse
import io
import itertools
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from bench.images.pictures import mosaic
from bench.rounds import medians, ratio, take_turns
from shmloader.vision import Decode


def camera_file(paths: Iterator[Path]) -> bytes:
    stream = io.BytesIO()
    mosaic(paths, 4000, 3000).save(stream, "JPEG", quality=90)
    return stream.getvalue()


def decode_all(files: list[bytes], decode: Decode, pixels: list[np.ndarray]) -> float:
    """Milliseconds a file. Both settings draw the same crops."""
    np.random.seed(len(pixels))
    start = time.perf_counter()
    pixels += map(decode, files)
    return 1000 * (time.perf_counter() - start) / len(files)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders of JPEGs")
    paths = itertools.cycle(sorted(parser.parse_args().folder.glob("*/*.[jJ][pP]*[gG]")))
    files = [camera_file(paths) for _ in range(4)]
    for crop in ("random", "center"):
        pixels = {False: [], True: []}
        make = partial(Decode, 224, crop=crop, dtype="uint8")
        sides = {s: partial(decode_all, files, make(scaled_decode=s), pixels[s]) for s in pixels}
        times = take_turns(sides, 7)
        (exact, fast), gain = medians(times).values(), ratio(*times.values())
        error = np.abs(np.array(pixels[True], int) - pixels[False])
        print(
            f"{crop} crop: {exact:.1f} ms exact, {fast:.1f} ms scaled, {gain:.2f}x; levels "
            f"off: mean {error.mean():.2f}, 99% within {np.percentile(error, 99):.0f}, "
            f"worst {error.max()}"
        )


if __name__ == "__main__":
    main()
