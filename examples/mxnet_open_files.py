"""One MXNet training loop under a low limit on open files, fed in two ways.

GluonTS's loader has no workers. Wrapped in multiprocessing, each array of each waiting batch holds
a descriptor, and MXNet fails with "Too many open files". shmloader needs a few for each worker.

    python examples/mxnet_open_files.py    # needs requirements/mxnet.txt
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from typing import Any

WORKERS, OPEN_FILES, STEPS = 8, 128, 60
AHEAD = 16  # batches that each worker may have waiting
SYMPTOM = "Too many open files"


def make_estimator() -> tuple[Any, Any]:
    import numpy as np
    from gluonts.dataset.common import ListDataset
    from gluonts.mx import DeepAREstimator

    wave = np.sin(np.arange(500) * 2 * np.pi / 24)
    data = ListDataset([{"start": "2024", "target": 9 + n * wave} for n in range(8)], freq="h")
    estimator = DeepAREstimator(freq="h", prediction_length=24, lags_seq=[1, 24])
    return estimator, list(estimator.create_transformation().apply(data))


def through_multiprocessing(estimator: Any, data: Any) -> Iterator[Any]:
    import mxnet as mx
    import numpy as np

    queue: Any = multiprocessing.Queue(AHEAD * WORKERS)

    def work(seed: int) -> None:
        np.random.seed(seed)
        estimator.trainer.ctx = mx.Context("cpu_shared")  # as Gluon's own workers make batches
        for batch in estimator.create_training_data_loader(data):
            queue.put(batch)

    for seed in range(WORKERS):
        multiprocessing.Process(target=work, args=(seed,), daemon=True).start()
    while True:
        yield queue.get(timeout=60)


def through_shmloader(estimator: Any, data: Any) -> Iterable[Any]:
    from shmloader.timeseries.gluonts import parallelize

    parallel = parallelize(estimator, WORKERS, prefetch_factor=AHEAD)
    return parallel.create_training_data_loader(data)


FEEDS = {"multiprocessing": through_multiprocessing, "shmloader": through_shmloader}


def train(feed: str) -> None:
    import mxnet as mx

    resource.setrlimit(resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
    estimator, data = make_estimator()
    network = estimator.create_training_network()
    network.initialize()
    trainer = mx.gluon.Trainer(network.collect_params(), "adam")
    losses = []
    for batch in itertools.islice(FEEDS[feed](estimator, data), STEPS):
        with mx.autograd.record():
            loss = network(*batch.values())[0]
        loss.backward()
        trainer.step(estimator.batch_size)
        losses.append(loss.mean().asscalar())
    print(f"finished {len(losses)} steps, loss {losses[0]:.2f} -> {losses[-1]:.2f}")


def outcome(feed: str) -> str:
    """Train in a process of its own, and stop it at the first sign of the failure."""
    command = [sys.executable, __file__, "--feed", feed]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, process_group=0
    ) as run:
        assert run.stdout is not None
        lines = []
        try:
            for line in run.stdout:
                if SYMPTOM in line:
                    return f"FAILED: {line.strip()}"
                lines.append(line.strip())
        finally:
            os.killpg(run.pid, signal.SIGKILL)
    return next((line for line in lines if line.startswith("finished")), "\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--feed", choices=FEEDS, help="run only this one, with its own output")
    if chosen := parser.parse_args().feed:
        train(chosen)
    else:
        print(f"{WORKERS} workers, each {AHEAD} batches ahead, ulimit -n {OPEN_FILES}")
        for name in FEEDS:
            print(f"{name}: {outcome(name)}", flush=True)
