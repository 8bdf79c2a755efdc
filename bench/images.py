"""Images a second: shmloader against torch, DALI, TurboLoader and bare region decoding.

Each contender first tries its settings and keeps the fastest. Then all take turns, one epoch a
round, and the medians are reported. Files come from the page cache and are decoded every epoch,
except in the "cached" pipeline.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.images_contenders import BATCH

CORES = len(os.sched_getaffinity(0))
WORKERS = [{"workers": CORES}, {"workers": 2 * CORES}]
SETTINGS: dict[str, list[dict[str, Any]]] = {
    "torch": [
        {**workers, "recipe": recipe}
        for workers in WORKERS
        for recipe in ("v1", "v2", "v2, decode_image")
    ],
    "torch_v1": [{"workers": CORES, "recipe": "v1"}],
    "dali": WORKERS,
    "turboloader": [{**workers, "antialias": on} for workers in WORKERS for on in (True, False)],
    "shmloader": WORKERS[:1],
    "floor": WORKERS[:1],
}
PEERS = ("dali", "turboloader")
# TurboLoader's fused path has no resize that keeps the shape.
PIPELINES = {
    "train": ["torch_v1", "torch", "dali", "turboloader", "shmloader", "floor"],
    "eval": ["torch_v1", "torch", "dali", "shmloader", "floor"],
    "cached": ["torch_v1", "torch", "shmloader"],
}


def link_epoch(source: Path, root: Path, count: int) -> None:
    """Fill `root` with class folders of `count` links that cycle through the source's JPEGs."""
    files = sorted(path for path in source.glob("*/*") if path.suffix.lower() in (".jpg", ".jpeg"))
    if not files:
        sys.exit(f"{source} has no class folders of JPEGs; name one: make bench IMAGES=folder")
    for index in range(count):
        file = files[index % len(files)]
        (root / file.parent.name).mkdir(parents=True, exist_ok=True)
        (root / file.parent.name / f"{index:07}.jpg").symlink_to(file.resolve())


@contextlib.contextmanager
def start(command: list[str], settings: dict[str, Any]) -> Iterator[Callable[[], float]]:
    """A warmed-up contender, as a function that times one epoch."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, json.dumps(settings)], text=True, **pipes) as process:

        def epoch() -> float:
            print(file=process.stdin, flush=True)
            return float(process.stdout.readline() or sys.exit(f"{command} failed"))

        epoch()
        yield epoch


def fastest(command: list[str], candidates: list[dict[str, Any]]) -> dict[str, Any]:
    def rate(settings: dict[str, Any]) -> float:
        with start(command, settings) as epoch:
            result = max(epoch(), epoch())
        print(f"  tried {command[3]} {settings}: {result:.0f}", flush=True)
        return result

    return candidates[0] if len(candidates) == 1 else max(candidates, key=rate)


def measure(pipeline: str, root: Path, options: argparse.Namespace, earlier: Any) -> dict[str, Any]:
    results, epochs = {}, {}
    with contextlib.ExitStack() as stack:
        for name in PIPELINES[pipeline]:
            python = options.peers if name in PEERS else sys.executable
            if python is None:
                continue
            module = ["-m", "bench.images_contenders", name.removesuffix("_v1")]
            command = [python, *module, str(root), pipeline]
            known = earlier.get(name, {}).get("settings")
            settings = known or fastest(command, SETTINGS[name])
            results[name] = {"settings": settings, "rounds": []}
            epochs[name] = stack.enter_context(start(command, settings))
        for _ in range(options.rounds):
            for name, epoch in epochs.items():
                results[name]["rounds"].append(round(epoch()))
    return results


def report(results: dict[str, Any]) -> None:
    ours = results["shmloader"]["rounds"]
    print(f"  {'':12} {'images/s':>8} {'range':>11} {'shmloader is':>13}")
    for name, result in results.items():
        rounds = result["rounds"]
        ratio = statistics.median(a / b for a, b in zip(ours, rounds, strict=True))
        spread = f"{min(rounds)}-{max(rounds)}"
        median = statistics.median(rounds)
        print(f"  {name:12} {median:8.0f} {spread:>11} {ratio:12.2f}x  {result['settings']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="class folders of colour JPEGs")
    parser.add_argument("--peers", help="a Python that has requirements/bench-images.txt")
    parser.add_argument("--pipelines", nargs="+", choices=PIPELINES, default=list(PIPELINES))
    parser.add_argument("--batches", type=int, default=30, help=f"of {BATCH} images, per epoch")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--save", type=Path, help="write the results here, as JSON")
    parser.add_argument("--settings", type=Path, help="saved results whose settings to use again")
    options = parser.parse_args()
    earlier = json.loads(options.settings.read_text())["pipelines"] if options.settings else {}
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, "images")
        link_epoch(options.folder, root, options.batches * BATCH)
        for pipeline in options.pipelines:
            print(pipeline, flush=True)
            results[pipeline] = measure(pipeline, root, options, earlier.get(pipeline, {}))
            report(results[pipeline])
    if options.save:
        options.save.parent.mkdir(parents=True, exist_ok=True)
        options.save.write_text(json.dumps({"cores": CORES, "pipelines": results}, indent=1))


if __name__ == "__main__":
    main()
