"""Kills and resumes awkward streams at random points, in real workers.

The one property: the samples equal the undisturbed run's, or an error came first.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import random
import signal
import time
import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import shmloader
from tests.model import awkward_streams as awkward

from .common import verdict

SECONDS = float(os.environ.get("SOAK_SECONDS", "120"))
EPOCHS = 3


def train(make: Callable[[], Any], seen: list[Any], fault: Callable[[], str | None]) -> None:
    random.seed(0)
    loader, batches = make(), None
    try:
        while seen.count("end") < EPOCHS:
            kind = fault()
            if kind == "resume":
                state, batches = pickle.dumps(loader.state_dict()), None
                loader.close()
                random.seed()
                loader = make()
                loader.load_state_dict(pickle.loads(state))
            batches = iter(loader) if batches is None else batches
            if kind == "kill" and (pids := batches.worker_pids()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pids[len(seen) % len(pids)], signal.SIGKILL)
            batch = next(batches, None)
            seen.append("end" if batch is None else batch.tolist())
            batches = None if batch is None else batches
    finally:
        loader.close()


def trial(chance: random.Random, counts: Counter[str]) -> None:
    source = chance.choice([*awkward.SOURCES, awkward.SeedsItself])
    # Nothing repeats a stream that seeds itself, so only its set of samples can be compared.
    repeats = source is not awkward.SeedsItself
    wrappers = chance.choices(awkward.WRAPPERS, k=chance.randrange(3) * repeats)
    workers, size = chance.randrange(3), chance.choice([1, 5, 16])
    options = {
        "num_workers": workers,
        "persistent_workers": workers > 0 and chance.random() < 0.5,
        "snapshot_every": chance.choice([None, 1, 9]),
    }

    def make() -> Any:
        dataset = awkward.stacked(source, wrappers)
        return shmloader.Loader(dataset, size, seed=0, max_restarts=99, **options)

    def fault() -> str | None:
        if chance.random() * len(expected) > 4:
            return None
        kind = chance.choice(["kill", "resume"] if workers else ["resume"])
        counts[kind] += 1
        return kind

    expected: list[Any] = []
    seen: list[Any] = []
    train(make, expected, lambda: None)
    outcome = "exact"
    try:
        train(make, seen, fault)
    except (ValueError, RuntimeError) as error:
        if not any(text in str(error) for text in awkward.REFUSALS):
            raise
        outcome, expected = "refused", expected[: len(seen)]
    if not (seen == expected if repeats else each_sample_once(seen)):
        outcome = "wrong"
        print(source.__name__, [each.__name__ for each in wrappers], size, options)
    counts[outcome] += 1


def each_sample_once(seen: list[Any]) -> bool:
    epoch: list[int] = []
    for batch in seen:
        if batch != "end":
            epoch += batch
        elif len(epoch) != awkward.LENGTH:
            return False
        if len(set(epoch)) < len(epoch):
            return False
        epoch = [] if batch == "end" else epoch
    return True


def run() -> bool:
    warnings.filterwarnings("ignore", "shmloader")
    counts: Counter[str] = Counter()
    chance, end = random.Random(0), time.monotonic() + SECONDS
    while time.monotonic() < end:
        trial(chance, counts)
    return verdict(
        counts["exact"] > 0 and not counts["wrong"],
        f"{counts['kill']} SIGKILLs and {counts['resume']} resumes of awkward streams: "
        f"{counts['exact']} runs were exact, {counts['refused']} ended in an error, "
        f"and {counts['wrong']} gave other samples",
    )
