"""Races this checkout with another git revision, on the built-in workloads of `shmloader bench`.

    python -m bench.against_release REVISION [--rounds N]

The revision is built in a temporary folder. The checkout must be built already. Both load the same
dataset objects with two persistent workers, and take turns, each time in a new process.
"""

from __future__ import annotations

import argparse
import importlib
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.table import Table

from bench.rounds import ratio, take_turns
from shmloader._diagnostics.explain.text import duration, number, times
from shmloader.cli._measuring.built_in import built_in_workload
from shmloader.cli._measuring.isolate import isolated
from shmloader.cli._measuring.measure import become_trainer, epoch_length, time_epoch, warm_up
from shmloader.cli._measuring.workload import Epochs, Workload
from shmloader.torch import _bench as torch_bench

CHECKOUT = Path(__file__).resolve().parents[1]
WORKLOADS = ("large", "small", "tokens")
WORKERS = 2


def build(revision: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", revision], cwd=CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"git cannot export {revision!r}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    # Compiled beforehand, or each round would do it again.
    for step in (["setup.py", "build_ext", "--inplace"], ["-m", "compileall", "shmloader"]):
        done = subprocess.run([sys.executable, *step], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{revision} does not build:\n{done.stdout}{done.stderr}")


def one_round(root: Path, workload: Workload, seconds: float) -> tuple[float, float]:
    """Samples a second and the trainer's CPU seconds a batch, with the shmloader under `root`."""
    become_trainer()
    for name in [name for name in sys.modules if name.partition(".")[0] == "shmloader"]:
        del sys.modules[name]
    sys.path.insert(0, str(root))
    package = importlib.import_module("shmloader")
    if not Path(package.__file__).is_relative_to(root):
        raise RuntimeError(f"imported {package.__file__}, and not the shmloader in {root}")
    epochs = Epochs(workload, "shmloader", WORKERS, package.DataLoader, persistent_workers=True)
    with closing(epochs):
        in_flight = WORKERS * workload.prefetch_factor
        time_epoch(epochs, in_flight + WORKERS)
        batch_seconds = warm_up(epochs, time_epoch(epochs, in_flight), seconds)
        timing = time_epoch(epochs, epoch_length(seconds, batch_seconds, WORKERS, in_flight))
    batches = len(timing.waits)
    return batches * workload.samples_per_batch / timing.seconds, timing.cpu_seconds / batches


def race(name: str, other: Path, rounds: int, seconds: float) -> list[str]:
    workload = built_in_workload(name, None, other)
    sides = {
        root: partial(isolated, partial(one_round, root, workload, seconds))
        for root in (other, CHECKOUT)
    }
    results = take_turns(sides, rounds)
    cells = [name]
    for figure, show in enumerate((number, duration)):
        before, now = ([each[figure] for each in results[root]] for root in (other, CHECKOUT))
        cells += [show(median(before)), show(median(now)), times(ratio(now, before))]
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("revision")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--seconds", type=float, default=0.4, help="of each timed epoch")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    arguments = parser.parse_args()
    if arguments.rounds < 1 or not arguments.seconds > 0:
        parser.error("--rounds and --seconds must be above 0")
    torch_bench.use_one_thread()
    table = Table(caption=f"Medians of {arguments.rounds} rounds; ratios are round by round.")
    table.add_column("workload")
    for figure in ("samples/s", "CPU/batch"):
        for title in (f"{figure}\nrevision", f"{figure}\ncheckout", "ratio"):
            table.add_column(title, justify="right")
    with TemporaryDirectory(prefix="shmloader-") as folder:
        build(arguments.revision, Path(folder))
        for name in arguments.workloads:
            row = isolated(partial(race, name, Path(folder), arguments.rounds, arguments.seconds))
            table.add_row(*row)
    Console().print(table)


if __name__ == "__main__":
    main()
