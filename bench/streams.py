"""What it costs to be able to recover a stream: its states, and the digests of its batches.

Run `python -m bench.streams`. It fails if the stream with the costly state runs under 0.95x
torch's loader, or if the digests take over 2% of any stream's time.
"""

from __future__ import annotations

import argparse
import itertools
import random
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import shmloader
from bench.rounds import medians, ratio, take_turns
from shmloader._fetch.recovery.digest import Digester

BATCH, ROW = 16, 512
LEAST_SPEED, MOST_SHARE = 0.95, 0.02


class Documents(torch.utils.data.IterableDataset[Any]):
    """Shuffles lists of tokens through a buffer, which its state holds, and packs them in rows."""

    def __init__(self, buffered: int) -> None:
        self.buffered = buffered
        self.buffer: list[list[int]] = []
        self.rest: list[int] = []
        self.read = 0

    def __iter__(self) -> Iterator[Any]:
        while True:
            while len(self.rest) < ROW:
                self.rest += self._next_document()
            row, self.rest = self.rest[:ROW], self.rest[ROW:]
            yield torch.tensor(row)

    def _next_document(self) -> list[int]:
        while len(self.buffer) <= self.buffered:
            self.read += 1
            first = self.read % 30_000
            self.buffer.append(list(range(first, first + random.randrange(100, 900))))
        return self.buffer.pop(random.randrange(len(self.buffer)))

    def state_dict(self) -> dict[str, Any]:
        return {"buffer": self.buffer, "rest": self.rest, "read": self.read}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Images(torch.utils.data.IterableDataset[Any]):
    """Has no state, and next to no work for each byte."""

    def __iter__(self) -> Iterator[Any]:
        pixels = np.random.default_rng(0).integers(0, 255, (3, 64, 64), "u1")
        for label in itertools.count():
            yield {"image": torch.from_numpy(pixels).float(), "label": label}


COSTLY = "a buffer of 1,000 documents"
STREAMS: dict[str, Callable[[], Any]] = {
    COSTLY: partial(Documents, 1000),
    "no buffer": partial(Documents, 0),
    "small images, no state": Images,
}


def seconds_per_batch(kind: Any, make: Callable[[], Any], workers: int, args: Any) -> float:
    """From `iter()` on, so the first state and the start of the workers count."""
    clock = time.thread_time if args.cpu else time.perf_counter
    started, count = clock(), 0
    for count, _ in enumerate(kind(make(), BATCH, num_workers=workers), 1):  # noqa: B007
        if clock() - started > args.seconds:
            break
    return (clock() - started) / count


def seconds_per_digest(make: Callable[[], Any]) -> float:
    """Of batches that have just been made, as in a loader."""
    digest, spent = Digester(), []
    for batch in itertools.islice(torch.utils.data.DataLoader(make(), BATCH), 200):
        started = time.perf_counter()
        digest(batch)
        spent.append(time.perf_counter() - started)
    return float(np.median(spent))


def main() -> bool:
    parser = argparse.ArgumentParser(prog="python -m bench.streams", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each measurement")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--cpu", action="store_true", help="by CPU time, and without workers")
    args = parser.parse_args()
    torch.set_num_threads(1)
    kinds = {"torch": torch.utils.data.DataLoader, "shmloader": shmloader.DataLoader}
    holds = True
    print("| stream | workers | batches/s | against torch | digests |\n|---|---|---|---|---|")
    for (name, make), workers in itertools.product(STREAMS.items(), [0] if args.cpu else [0, 1]):
        measure = {n: partial(seconds_per_batch, k, make, workers, args) for n, k in kinds.items()}
        seconds = take_turns(measure, args.rounds)
        speed, ours = ratio(seconds["torch"], seconds["shmloader"]), medians(seconds)["shmloader"]
        share = seconds_per_digest(make) / ours
        holds &= (speed >= LEAST_SPEED or name != COSTLY) and share <= MOST_SHARE
        print(f"| {name} | {workers} | {1 / ours:,.0f} | {speed:.2f}x | {share:.2%} |", flush=True)
    return holds


if __name__ == "__main__":
    sys.exit(not main())
