"""`cache`: runs a dataset once, in parallel, into a `SharedList`."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from shmloader import _records
from shmloader._transport.memory.limits import available_memory, format_size
from shmloader._transport.memory.shared import SharedBytes, SharedWriter
from shmloader.loader import Loader, _is_iterable_style
from shmloader.ranks import _once_per_machine
from shmloader.shared_list import SharedList

__all__ = ["cache"]

# This many samples from all over the dataset are loaded first, to estimate the whole.
_PROBES = 64
_MAX_BATCH = 64


def cache(
    dataset: Any,
    *,
    num_workers: int = 0,
    progress: bool | None = None,
    across_ranks: bool = False,
    multiprocessing_context: Any = None,
) -> SharedList[Any]:
    """Every sample of `dataset`, computed once. Raises MemoryError early if they will not fit.

    `progress` shows a bar, by default on a terminal or in a notebook. With `across_ranks`, all
    ranks must make the call, and one on each machine does the work.
    """
    length = None if _is_iterable_style(dataset) else len(dataset)
    build = partial(_fill, dataset, length, num_workers, multiprocessing_context, progress)
    result: SharedList[Any] = SharedList.__new__(SharedList)
    result._attach(_once_per_machine(build, length) if across_ranks else build())
    return result


def _fill(
    dataset: Any, length: int | None, num_workers: int, context: Any, progress: bool | None
) -> SharedBytes:
    size = max(1, min(_MAX_BATCH, (length or 0) // 256))
    order = None if length is None else _ProbesFirst(length)
    loader = Loader(
        dataset if length is None else _OneByOne(dataset),
        batch_size=size,
        sampler=order,
        num_workers=num_workers,
        collate_fn=_encode,
        multiprocessing_context=context,
    )
    indices = itertools.repeat(None) if order is None else iter(order)
    room = available_memory()
    with loader, SharedWriter() as writer, _progress_bar("caching", length, progress) as advance:
        builder = _records.Builder(writer, length or 0)
        stored = 0
        for records in loader:
            for record in records:
                builder.add(record, next(indices))
                stored += 1
                if length and stored == min(_PROBES, length):
                    _check_estimate(writer.size * length // stored, room, length)
            advance(len(records))
        return builder.finish()


class _OneByOne:
    """Hides `__getitems__`, which may return a batch that is already collated."""

    def __init__(self, dataset: Any) -> None:
        self.dataset = dataset

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]


class _ProbesFirst:
    def __init__(self, length: int) -> None:
        self._length = length

    def __iter__(self) -> Iterator[int]:
        count = min(_PROBES, self._length)
        probes = {number * self._length // count for number in range(count)}
        yield from sorted(probes)
        yield from (index for index in range(self._length) if index not in probes)


def _encode(samples: list[Any]) -> list[_records.Record]:
    encoder = _records.Encoder()
    return [encoder.encode(sample, "sample") for sample in samples]


def _check_estimate(estimate: int, room: int, length: int) -> None:
    if estimate > room:
        raise MemoryError(
            f"caching {length} samples would take about {format_size(estimate)}, and "
            f"{format_size(room)} are available. Cache them smaller, for instance as uint8 or "
            "after a resize, or cache a part."
        )


@contextlib.contextmanager
def _progress_bar(
    title: str, total: int | None, shown: bool | None
) -> Iterator[Callable[[int], None]]:
    if shown is None:
        shown = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    if not shown:
        yield lambda count: None
        return
    from rich import console, progress  # slow to import, and rarely needed

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    # No thread and no redirection of output, either of which forked workers would inherit.
    bar = progress.Progress(
        *columns,
        console=console.Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task, drawn = bar.add_task(title, total=total), 0.0

    def advance(count: int) -> None:
        nonlocal drawn
        bar.advance(task, count)
        if bar.get_time() - drawn > 0.1:
            drawn = bar.get_time()
            bar.refresh()

    with bar:
        yield advance
