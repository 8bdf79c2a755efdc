"""Measures shmloader against torch's loader with `pin_memory`, on a GPU. See CONTRIBUTING.md.

Each experiment runs in a process of its own and within its share of the time. The results are
saved after every round, so that a crash or a hang loses nothing else.
"""

from __future__ import annotations

import argparse
import json
import multiprocessing
import os
import platform
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import psutil
import torch

from bench import gpu_loading, gpu_training
from bench.gpu_common import Experiment, Setting
from bench.gpu_report import report
from bench.rounds import each_round
from shmloader import _nvml
from shmloader.cli._measuring.images import generate_images

# Each with its share of the time.
EXPERIMENTS: dict[str, tuple[Callable[[Setting], Experiment], int]] = {
    "transfer": (gpu_loading.transfer, 1),
    "resnet18": (partial(gpu_training.resnet, "resnet18"), 2),
    "resnet50": (partial(gpu_training.resnet, "resnet50"), 2),
    "cifar": (gpu_training.cifar, 1),
    "scaling": (gpu_loading.scaling, 3),
}
MAX_ROUNDS = 5


def save(folder: Path, name: str, fields: dict[str, Any]) -> None:
    path, draft = folder / "results.json", folder / "results.draft"
    results = json.loads(path.read_text()) if path.exists() else {"version": 1}
    results[name] = results.get(name, {}) | fields
    draft.write_text(json.dumps(results, indent=1))
    draft.replace(path)
    (folder / "report.txt").write_text(report(results))


def measure(name: str, setting: Setting, seconds: float, rounds: int, folder: Path) -> None:
    """One round to warm up, then at least one more, and as many as fit."""
    deadline = time.monotonic() + seconds
    if setting.small:
        torch.set_num_threads(1)  # or the model's threads would spin on the workers' cores
    experiment = EXPERIMENTS[name][0](setting)
    measured, started = [], time.monotonic()
    for figures in each_round(experiment, rounds + 1):
        measured.append(figures)
        if len(measured) > 1:
            save(folder, name, {"rounds": measured[1:]})
            if 2 * time.monotonic() - started > deadline:
                break
        started = time.monotonic()


def in_own_process(work: Callable[[], None], seconds: float) -> str | None:
    """What went wrong, if anything."""
    process = multiprocessing.get_context("fork").Process(target=work)
    process.start()
    # Not join(seconds): that waits on a pipe, which the loaders' workers hold open too.
    deadline = time.monotonic() + seconds
    while process.is_alive() and time.monotonic() < deadline:
        time.sleep(0.1)
    if not process.is_alive():
        return f"failed with exit code {process.exitcode}" if process.exitcode else None
    stuck = psutil.Process(process.pid)
    for each in [*stuck.children(recursive=True), stuck]:
        each.kill()
    return f"stopped after {seconds:.0f} s"


def describe_machine(setting: Setting) -> dict[str, Any]:
    return {
        "device": setting.device,
        "rehearsal": setting.small,
        "gpus": [gpu.name for gpu in _nvml.gpus()],
        "cores": setting.cores,
        "physical cores of the machine": psutil.cpu_count(logical=False),
        "workers": setting.workers,
        "/dev/shm GiB": round(shutil.disk_usage("/dev/shm").total / 2**30, 1),
        "python": platform.python_version(),
        "torch": torch.__version__,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(EXPERIMENTS)}; by default all")
    parser.add_argument("--device", default="cuda", help='"cpu" rehearses at a tiny scale')
    parser.add_argument("--seconds", type=float, default=320, help="for all experiments together")
    parser.add_argument("--photos", type=Path, help="class folders, in place of generated JPEGs")
    parser.add_argument("--results", type=Path, default=Path("build/gpu-results"))
    arguments = parser.parse_args()
    names = arguments.names or list(EXPERIMENTS)
    if unknown := set(names) - set(EXPERIMENTS):
        parser.error(f"there is no experiment {min(unknown)}")
    if arguments.photos and not arguments.photos.is_dir():
        parser.error(f"{arguments.photos} is not a folder")
    folder, deadline = arguments.results, time.monotonic() + arguments.seconds
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").unlink(missing_ok=True)

    failed = False
    with TemporaryDirectory() as scratch:
        photos = arguments.photos or generate_images(Path(scratch))
        setting = Setting(arguments.device, len(os.sched_getaffinity(0)), photos)
        rounds = 1 if setting.small else MAX_ROUNDS
        save(folder, "machine", describe_machine(setting))
        for number, name in enumerate(names):
            left = deadline - time.monotonic()
            share = left * EXPERIMENTS[name][1] / sum(EXPERIMENTS[n][1] for n in names[number:])
            print(f"{name}: up to {share:.0f} s", flush=True)
            # It plans for less than its share, and is stopped only well beyond it.
            work = partial(measure, name, setting, 0.9 * share, rounds, folder)
            if error := in_own_process(work, min(2 * share, left)):
                save(folder, name, {"error": error})
                failed = True
    print((folder / "report.txt").read_text())
    sys.exit(failed)


if __name__ == "__main__":
    main()
