"""What `scaled_decode=True` gains and costs on camera-sized JPEGs, on one core.

The test images are 12-megapixel mosaics of the folder's photographs. Enlarged photographs would be
smoother than a camera's, and flatter both figures.
"""

import argparse
import io
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from shmloader.vision import Decode

WIDTH, HEIGHT, TILE = 4000, 3000, 250


def mosaic(paths: Iterator[Path]) -> bytes:
    canvas, stream = Image.new("RGB", (WIDTH, HEIGHT)), io.BytesIO()
    for corner in itertools.product(range(0, WIDTH, TILE), range(0, HEIGHT, TILE)):
        with Image.open(next(paths)) as image:
            canvas.paste(image.crop((0, 0, TILE, TILE)), corner)
    canvas.save(stream, "JPEG", quality=90)
    return stream.getvalue()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders of JPEGs")
    paths = itertools.cycle(sorted(parser.parse_args().folder.glob("*/*.[jJ][pP]*[gG]")))
    files = [mosaic(paths) for _ in range(4)]
    for crop in ("random", "center"):
        seconds, pixels = {False: [], True: []}, {False: [], True: []}
        for seed, scaled in itertools.product(range(7), (False, True)):
            decode = Decode(224, crop=crop, dtype="uint8", scaled_decode=scaled)
            np.random.seed(seed)
            start = time.perf_counter()
            pixels[scaled] += map(decode, files)
            seconds[scaled].append((time.perf_counter() - start) / len(files))
        exact, fast = (1000 * statistics.median(each) for each in seconds.values())
        error = np.abs(np.array(pixels[True], int) - pixels[False])
        print(
            f"{crop} crop: {exact:.1f} ms exact, {fast:.1f} ms scaled, {exact / fast:.2f}x; levels "
            f"off: mean {error.mean():.2f}, 99% within {np.percentile(error, 99):.0f}, "
            f"worst {error.max()}"
        )


if __name__ == "__main__":
    main()
