"""What `profile=True` costs, in interleaved rounds: python -m bench.profile_cost [--rounds N]"""

from __future__ import annotations

import argparse
from contextlib import closing
from functools import partial
from pathlib import Path
from statistics import median, quantiles
from tempfile import TemporaryDirectory

from bench.rounds import each_round
from shmloader._diagnostics.explain.text import duration
from shmloader.cli._measuring.built_in import built_in_workload
from shmloader.cli._measuring.isolate import isolated
from shmloader.cli._measuring.measure import epoch_length, time_epoch, warm_up
from shmloader.cli._measuring.workload import Epochs, Workload
from shmloader.torch import _bench as torch_bench

EPOCH_SECONDS = 0.15
# The profile samples more often at first, for about this long.
SETTLING_SECONDS = 0.8


def compare(workload: Workload, workers: int, rounds: int) -> str:
    make = partial(Epochs, workload, "shmloader", workers, persistent_workers=True)
    with closing(make(profile=False)) as plain, closing(make(profile=True)) as profiled:
        for epochs in (plain, profiled):
            time_epoch(epochs, 4)
            batch_seconds = warm_up(epochs, time_epoch(epochs, 4), EPOCH_SECONDS)
        time_epoch(profiled, epoch_length(SETTLING_SECONDS, batch_seconds, workers, 1))
        batches = epoch_length(EPOCH_SECONDS, batch_seconds, workers, 1)
        sides = {epochs: partial(time_epoch, epochs, batches) for epochs in (plain, profiled)}
        costs = [r[profiled].seconds / r[plain].seconds - 1 for r in each_round(sides, rounds)]
    low, _, high = quantiles(costs, n=4)
    return (
        f"{workload.name}, {workers} workers, {duration(batch_seconds)} a batch: "
        f"{median(costs):+.1%} (half of the rounds: {low:+.1%} to {high:+.1%})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=41)
    parser.add_argument("--workloads", nargs="+", default=["images", "small", "tokens"])
    arguments = parser.parse_args()
    torch_bench.use_one_thread()
    with TemporaryDirectory(prefix="shmloader-") as scratch:
        for name in arguments.workloads:
            workload = built_in_workload(name, None, Path(scratch))
            for workers in (0, 2):
                print(isolated(partial(compare, workload, workers, arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
