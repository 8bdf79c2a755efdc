"""The most memory that a trainer and two workers hold on each image recipe, without a cache."""

import tempfile
import warnings
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from bench.against_release.revision import CHECKOUT, import_from
from bench.images.__main__ import copy_epoch
from bench.images.catalogue import RECIPES
from bench.rounds import ratio, take_turns
from shmloader.cli._measuring.images import generate_images
from shmloader.cli._measuring.isolate import isolated

EPOCHS = 2
_COUNTED = "Pss_Anon:", "Pss_Shmem:"  # the libraries' files are the same on both sides


def mebibytes() -> float:
    trainer = psutil.Process()
    processes = trainer, *trainer.children(recursive=True)
    texts = (Path(f"/proc/{each.pid}/smaps_rollup").read_text() for each in processes)
    lines = [line for text in texts for line in text.splitlines() if line.startswith(_COUNTED)]
    return sum(int(line.split()[1]) for line in lines) / 1024


def peak(root: Path, name: str, dataset: object) -> float:
    package, recipe = import_from(root), RECIPES[name]
    options = {"num_workers": 2, "persistent_workers": True, "collate_fn": recipe.collate_fn}
    warnings.simplefilter("ignore", package.DataWarning)  # albumentations' workers draw alike
    with package.DataLoader(dataset, recipe.batch_size, True, **options) as loader:
        steps = (number for _ in range(EPOCHS) for number, _ in enumerate(loader))
        return max(mebibytes() for number in steps if number % 2)


def row(name: str, photographs: list[Path], scratch: Path, other: Path, rounds: int) -> str:
    recipe = RECIPES[name]
    dataset = recipe.make(copy_epoch(photographs, scratch / name, recipe.samples))
    sides = {
        root: partial(isolated, partial(peak, root, name, dataset)) for root in (other, CHECKOUT)
    }
    before, now = take_turns(sides, rounds).values()
    return f"  {recipe.title:36}{median(before):9.0f}{median(now):9.0f}{ratio(now, before):7.2f}x"


def compare(other: Path, rounds: int) -> None:
    print(f"{'Image recipes: private and shared MiB':38} revision checkout")
    with tempfile.TemporaryDirectory() as scratch:
        photographs = sorted(generate_images(Path(scratch)).rglob("*.jpg"))
        for name in (name for name, recipe in RECIPES.items() if not recipe.in_memory):
            measure = partial(row, name, photographs, Path(scratch), other, rounds)
            print(isolated(measure), flush=True)
