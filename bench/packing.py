"""Tokens a second of packed rows from a memory map, beside Grain and packers written in Python.

Every contender shuffles the same documents, and delivers batches with tokens and positions. Each
runs without workers and with them, and is compared at its faster setting.
"""

import argparse
import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import grain
import numpy as np
import torch
from absl import flags

import shmloader
from bench import rounds

BINS = 1000  # rows that Grain's best fit keeps open; fewer leave more padding


class Documents:
    """As a user would write it."""

    def __init__(self, path: Path, lengths: np.ndarray) -> None:
        self.path, self.lengths = path, lengths
        self.starts = np.concatenate([[0], lengths.cumsum()])
        self.tokens = np.memmap(path, np.uint16, "r")

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, index: int) -> np.ndarray:
        return self.tokens[self.starts[index] : self.starts[index + 1]]

    def __reduce__(self) -> tuple[Any, ...]:
        return Documents, (self.path, self.lengths)


class ListPacker(torch.utils.data.IterableDataset):
    """The usual packer: it extends a list, and cuts rows off its front."""

    def __init__(self, documents: Documents, length: int) -> None:
        self.documents, self.length = documents, length

    def shuffled(self) -> Iterator[np.ndarray]:
        info = torch.utils.data.get_worker_info()
        order = np.random.default_rng(0).permutation(len(self.documents))
        return (self.documents[i] for i in (order[info.id :: info.num_workers] if info else order))

    def __iter__(self) -> Iterator[dict[str, Any]]:
        tokens, positions, length = [], [], self.length
        for document in self.shuffled():
            tokens += document.tolist()
            positions += range(len(document))
            while len(tokens) >= length:
                row = {"input_ids": tokens[:length], "position_ids": positions[:length]}
                yield {name: torch.tensor(values) for name, values in row.items()}
                del tokens[:length], positions[:length]


class ArrayPacker(ListPacker):
    """A tuned one: it copies slices into the row's arrays."""

    def __iter__(self) -> Iterator[dict[str, Any]]:
        steps, used = np.arange(self.length), 0
        tokens, positions = np.empty_like(steps), np.empty_like(steps)
        for document in map(np.asarray, self.shuffled()):
            while count := min(len(document), self.length - used):
                tokens[used : used + count] = document[:count]
                positions[used : used + count] = steps[:count]
                document, used = document[count:], used + count
                if used == self.length:
                    yield {"input_ids": tokens, "position_ids": positions}
                    tokens, positions, used = np.empty_like(steps), np.empty_like(steps), 0


class Epochs:
    """Stretches of one endless iterator, since Grain would start its processes for each anew."""

    def __init__(self, endless: Iterator[Any], batches: int) -> None:
        self.endless, self.batches = endless, batches

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(self.endless, self.batches)


def as_fields(tokens: np.ndarray) -> dict[str, np.ndarray]:
    return {"input_ids": np.asarray(tokens)}


def with_grain(
    documents: Documents, length: int, batch_size: int, workers: int, *, split: bool
) -> Iterable[Any]:
    source = grain.MapDataset.source(documents).shuffle(seed=0).map(as_fields)
    source = source.repeat() if workers else source
    # Threads only slow it down where the data is in memory.
    stream = source.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    shape = {"input_ids": length}
    if split:
        rows = grain.experimental.ConcatThenSplitIterDataset(stream, length_struct=shape)
    else:
        rows = grain.experimental.BestFitPackIterDataset(
            stream, length_struct=shape, num_packing_bins=BINS
        )
    batches = rows.batch(batch_size)
    if not workers:
        return batches
    endless = iter(batches.mp_prefetch(grain.MultiprocessingOptions(workers)))
    return Epochs(endless, int(documents.lengths.sum()) // (length * batch_size))


def contenders(documents: Documents, length: int, size: int) -> dict[str, Callable[[int], Any]]:
    """Each makes the batches for a number of workers."""

    def load(kind: type, dataset: Any, workers: int, **options: Any) -> Any:
        return kind(dataset, size, num_workers=workers, persistent_workers=workers > 0, **options)

    def ours(source: Any, split: bool, workers: int) -> Any:
        rows = shmloader.Packed(source, length, lengths=documents.lengths, split=split)
        return load(shmloader.DataLoader, rows, workers, shuffle=True)

    stock = partial(load, torch.utils.data.DataLoader)
    return {
        "Packed": partial(ours, documents.tokens, True),
        "Packed, whole": partial(ours, documents.tokens, False),
        "Packed, user's class": partial(ours, documents, True),
        "Packed, user's class, whole": partial(ours, documents, False),
        "Grain, split": partial(with_grain, documents, length, size, split=True),
        "Grain, best fit": partial(with_grain, documents, length, size, split=False),
        "lists, torch's loader": partial(stock, ListPacker(documents, length)),
        "numpy, torch's loader": partial(stock, ArrayPacker(documents, length)),
    }


def padding(batches: Iterable[Any], tokens: int) -> float:
    """No real token is 0. The Python packers drop each worker's last, unfinished row."""
    counts = [(np.count_nonzero(b["input_ids"]), np.prod(b["input_ids"].shape)) for b in batches]
    real, places = np.sum(counts, axis=0)
    assert 0.99 * tokens < real <= tokens
    return 1 - real / places


def rate(batches: Iterable[Any], tokens: int, clock: Callable[[], float]) -> float:
    start = clock()
    for _ in batches:
        pass
    return tokens / (clock() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--documents", type=int, default=40_000)
    parser.add_argument("--median", type=int, default=300, help="of the log-normal lengths")
    parser.add_argument("--length", type=int, default=2048)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--cpu-time", action="store_true", help="no workers, on the CPU's clock")
    options = parser.parse_args()
    flags.FLAGS.mark_as_parsed()  # Grain reads its flags when it starts processes
    torch.set_num_threads(1)
    counts = [0] if options.cpu_time else sorted({0, options.workers})
    clock = time.process_time if options.cpu_time else time.perf_counter

    random = np.random.default_rng(0)
    lengths = random.lognormal(np.log(options.median), 1, options.documents)
    lengths = lengths.clip(1, options.length).astype(np.int64)
    tokens = int(lengths.sum())
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tokens")
        random.integers(1, 50_000, tokens, np.uint16).tofile(path)
        makers = contenders(Documents(path, lengths), options.length, options.batch_size)
        loaders = {(name, count): make(count) for name, make in makers.items() for count in counts}
        paddings = {name: padding(loaders[name, 0], tokens) for name in makers}
        for batches in loaders.values() if any(counts) else ():
            next(iter(batches))  # starts the workers
        epochs = {key: partial(rate, batches, tokens, clock) for key, batches in loaders.items()}
        rates = rounds.medians(rounds.take_turns(epochs, options.rounds))

    best = {name: max(rates[name, count] for count in counts) for name in makers}
    usual = max(best["Grain, split"], best["Grain, best fit"], best["lists, torch's loader"])
    print(f"{tokens:,} tokens in {len(lengths):,} documents; millions of tokens a second")
    heads = "".join(f"{f'{count} workers':>12}" for count in counts)
    print(f"{'':28}{heads}{'padding':>10}{'to Grain or lists':>20}{'to numpy':>10}")
    for name in makers:
        cells = "".join(f"{rates[name, count] / 1e6:12.1f}" for count in counts)
        to_numpy = best[name] / best["numpy, torch's loader"]
        print(f"{name:28}{cells}{paddings[name]:10.3%}{best[name] / usual:19.1f}x{to_numpy:9.1f}x")


if __name__ == "__main__":
    main()
