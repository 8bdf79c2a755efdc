"""Interleaved rounds, and the medians and ratios that every benchmark reports from them."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

from shmloader.cli._measuring.turns import Name, turns

Figure = TypeVar("Figure")


def each_round(
    contenders: Mapping[Name, Callable[[], Figure]], rounds: int
) -> Iterator[dict[Name, Figure]]:
    """Call every contender once a round, and yield each round's figures as it ends."""
    figures = {}
    for _, name in turns(contenders, rounds):
        figures[name] = contenders[name]()
        if len(figures) == len(contenders):
            yield {name: figures.pop(name) for name in contenders}


def take_turns(
    contenders: Mapping[Name, Callable[[], Figure]], rounds: int
) -> dict[Name, list[Figure]]:
    """Each contender's figures, round by round."""
    measured = list(each_round(contenders, rounds))
    return {name: [figures[name] for figures in measured] for name in contenders}


def medians(figures: Mapping[Name, Sequence[float]]) -> dict[Name, float]:
    return {name: statistics.median(values) for name, values in figures.items()}


def ratio(first: Sequence[float], second: Sequence[float]) -> float:
    """The median of the ratios within rounds, so that a slow stretch of the machine cancels."""
    return statistics.median(a / b for a, b in zip(first, second, strict=True))


def epoch_rate(batches: Iterable[Any], samples: int, seconds: float = 0.0) -> float:
    """Samples a second over whole epochs of `samples` each, for at least `seconds`."""
    start, epochs = time.perf_counter(), 0
    while not epochs or time.perf_counter() - start < seconds:
        for _ in batches:
            pass
        epochs += 1
    return epochs * samples / (time.perf_counter() - start)
