"""`Packed`: documents of any lengths as rows of one length."""

from __future__ import annotations

import multiprocessing
import operator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.fast_paths import Reason
from shmloader._fetch import readers
from shmloader._packing.documents import Documents, documents_of
from shmloader._packing.layouts import SplitLayout, WholeLayout
from shmloader._packing.lengths import checked_lengths
from shmloader._packing.rows import RowBatch, RowFormat
from shmloader._transport.memory.machine import cores_for_this_rank
from shmloader.caching import _progress_bar
from shmloader.loader import Loader

__all__ = ["Packed"]

UNREADABLE = Reason("a document of the batch cannot be read")
_MEASURED_AT_A_TIME = 256
_MOST_WORKERS = 32


class Packed:
    """A map-style dataset of rows of `length` tokens, in which every token comes once.

    A row is a dict of arrays: `input_ids`, `position_ids`, which start at 0 in each document or
    part of one and are 0 in padding, and the documents' other per-token fields. `labels` are -100
    in padding and at each first token, which a model would predict from another document.

    Args:
        documents: a map-style dataset of token sequences, or of dicts with `input_ids`. With
            `lengths` it may be one array or memory map of all tokens, end to end.
        lengths: of each document. By default they are read once, in parallel.
        split: whether a document may go on in the next row. Otherwise rows are filled by best fit.
        pad: the token that fills the rest of a row.
    """

    def __init__(
        self,
        documents: Any,
        length: int,
        *,
        lengths: Any = None,
        split: bool = True,
        pad: int = 0,
        seed: int = 0,
    ) -> None:
        length, pad, seed = operator.index(length), operator.index(pad), operator.index(seed)
        if length < 1:
            raise ValueError(f"length must be positive, not {length}")
        lengths = None if lengths is None else checked_lengths(lengths)
        corpus = documents_of(documents, lengths)
        if lengths is None:
            lengths = checked_lengths(_measure(corpus))
        if len(lengths) != len(corpus):
            raise ValueError(f"there are {len(lengths)} lengths for {len(corpus)} documents")
        self._layout = (SplitLayout if split else WholeLayout)(lengths, length, seed)
        self._format = None
        if self._layout.rows:
            first = next(number for number, each in enumerate(lengths) if each)
            self._format = RowFormat(corpus, first, length, pad)

    @property
    def epoch(self) -> int:
        return self._layout.epoch

    def set_epoch(self, epoch: int) -> None:
        """Pack anew, into as many rows. Workers that are running see it at once."""
        self._layout.set_epoch(operator.index(epoch))

    def __len__(self) -> int:
        return self._layout.rows

    def __getitem__(self, index: int) -> dict[str, NDArray[Any]]:
        row, rows = operator.index(index), self._layout.rows
        if not -rows <= row < rows:
            raise IndexError(f"index {index} is out of range for {rows} rows")
        batch = self._batch([row % rows])
        batch.read(1)
        return {name: column.array()[0] for name, column in batch.columns().items()}

    def _batch(self, rows: list[int]) -> RowBatch:
        assert self._format is not None
        return RowBatch(self._format, self._layout.pieces(rows))


def _read_rows(packed: Packed, indices: readers.Indices) -> readers.Rows:
    batch = packed._batch(readers.in_range(indices, packed._layout.rows).tolist())

    # The documents' own code may draw random numbers, so it runs where a reader's draws do.
    def read(count: int) -> None:
        try:
            batch.read(count)
        except Exception as error:
            # Row by row, the loader meets the error again, and names or skips that row alone.
            raise readers.Declined(UNREADABLE) from error

    return readers.Rows(batch.columns(), draw=read)


class _Lengths:
    """Sample k is the lengths of the k-th run of documents."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents

    def __len__(self) -> int:
        return -(-len(self._documents) // _MEASURED_AT_A_TIME)

    def __getitem__(self, run: int) -> NDArray[np.int64]:
        first = run * _MEASURED_AT_A_TIME
        numbers = range(len(self._documents))[first : first + _MEASURED_AT_A_TIME]
        return np.array([self._documents.length_of(number) for number in numbers], np.int64)


def _measure(documents: Documents) -> NDArray[Any]:
    if (known := documents.known_lengths()) is not None:
        return known
    runs, lengths = _Lengths(documents), np.empty(len(documents), np.int64)
    workers = min(int(cores_for_this_rank()), len(runs), _MOST_WORKERS)
    if workers < 2 or multiprocessing.current_process().daemon:
        workers = 0
    # Forked, since a constructor may run while the main module is being imported.
    context = "fork" if workers else None
    loader = Loader(runs, None, num_workers=workers, multiprocessing_context=context, seed=0)
    with loader, _progress_bar("reading lengths", len(documents), None) as advance:
        for run, measured in enumerate(loader):
            lengths[run * _MEASURED_AT_A_TIME :][: len(measured)] = measured
            advance(len(measured))
    return lengths


readers.register(Packed, _read_rows)
