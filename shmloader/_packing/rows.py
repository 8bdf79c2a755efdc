"""Reads the documents of packed rows, and writes the rows' fields."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._packing import _native
from shmloader._packing.documents import TOKENS, Documents, FlatDocuments, fields_of
from shmloader._packing.layouts import Piece
from shmloader._transport.deferred import Deferred

POSITIONS = "position_ids"
LABELS = "labels"
_SHIFTED_LABELS = "shift_labels"  # transformers' name for labels that are the next tokens already
IGNORED = -100  # the label that torch's and transformers' losses leave out
# Fields that say nothing of a single document but its length. Packed alike, they would tell a
# model that the row is one document, so they are checked and left out.
_IMPLIED: dict[str, Callable[[int, int], Any]] = {
    "attention_mask": lambda start, stop: 1,
    POSITIONS: np.arange,
}
_INT64 = np.dtype(np.int64)
_INTEGERS = frozenset(map(np.dtype, "?bBhHiIlLqQ"))  # what the C code widens
_ARRAYS = np.ndarray, np.memmap


class Field(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]  # of one token's value
    pad: int


class RowFormat:
    """The fields of a corpus's rows, as one of its documents shows them."""

    def __init__(self, documents: Documents, number: int, length: int, pad: int) -> None:
        self.documents, self.length = documents, length
        # Such tokens need no Python for each document.
        self.flat: FlatDocuments | None = None
        if isinstance(documents, FlatDocuments) and documents.source.dtype in _INTEGERS:
            self.flat = documents
        document = fields_of(documents.get(number), number)
        found = {
            name: array
            for name, value in document.items()
            if (array := _per_token(name, value, number)) is not None
        }
        self.names = [TOKENS, *(name for name in found if name != TOKENS)]  # those to read
        self.fields = {TOKENS: Field(_INT64, (), pad), POSITIONS: Field(_INT64, (), 0)}
        for name in self.names[1:]:
            if name not in _IMPLIED:
                array = found[name]
                dtype = _INT64 if array.dtype.kind in "iu" else np.dtype(array.dtype.type)
                self.fields[name] = Field(dtype, array.shape[1:], 0)
        for name in self.fields.keys() & {LABELS, _SHIFTED_LABELS}:
            self.fields[name] = Field(_INT64, (), IGNORED)
        if tokens := len(document[TOKENS]):
            self._parts(document, (number, tokens, 0, min(tokens, length)))  # for its errors

    def read(self, piece: Piece) -> dict[str, NDArray[Any]]:
        """The piece's part of each field."""
        number, length, start, stop = piece
        document = self.documents.get(number)
        if type(document) in _ARRAYS and len(self.names) == 1:
            tokens = np.asarray(document)
            if tokens.shape == (length,) and tokens.dtype in _INTEGERS:
                return {TOKENS: tokens[start:stop]}
        return self._parts(fields_of(document, number), piece)

    def _parts(self, document: Mapping[str, Any], piece: Piece) -> dict[str, NDArray[Any]]:
        number, length, start, stop = piece
        parts = {}
        for name in self.names:
            value = document.get(name)
            if type(value) is not np.ndarray or len(value) != length:
                value = _checked(value, name, number, length)
            part = np.asarray(value[start:stop])
            if name in _IMPLIED:
                _check_implied(part, name, piece)
                continue
            dtype, shape, _ = self.fields[name]
            fits = dtype == _INT64 and part.dtype in _INTEGERS
            if part.shape[1:] != shape or not (fits or np.can_cast(part.dtype, dtype, "same_kind")):
                raise TypeError(
                    f"the {name!r} of document {number} are {part.dtype} of the shape "
                    f"{(length, *part.shape[1:])}, and the rows need {dtype} of {(length, *shape)}"
                )
            parts[name] = part if fits else part.astype(dtype, copy=False)
        if len(document) > len(self.names):
            self._check_no_other(document, number)
        return parts

    def _check_no_other(self, document: Mapping[str, Any], number: int) -> None:
        for name in document.keys() - self.names:
            if name not in _IMPLIED and _per_token(name, document[name], number) is not None:
                raise ValueError(f"document {number} has {name!r}, which the first one lacks")


class RowBatch:
    """Some rows. `read` all of them before the columns are filled."""

    def __init__(self, format: RowFormat, rows: list[list[Piece]]) -> None:
        self._format, self._rows = format, rows
        self._parts: list[list[dict[str, NDArray[Any]]]] = []

    def read(self, count: int) -> None:
        """Read the documents of the next so many rows."""
        done, read = len(self._parts), self._format.read
        if self._format.flat is None:
            self._parts += [list(map(read, pieces)) for pieces in self._rows[done : done + count]]

    def columns(self) -> dict[str, Deferred]:
        count = len(self._rows)
        return {
            name: Deferred(
                (count, self._format.length, *field.shape),
                field.dtype,
                partial(self._fill, name, rows=range(count)),
                fill_rows=partial(self._fill, name),
            )
            for name, field in self._format.fields.items()
        }

    def _fill(self, name: str, out: NDArray[Any], rows: Iterable[Any]) -> None:
        (dtype, shape, pad), flat = self._format.fields[name], self._format.flat
        for number, (row, pieces) in enumerate(zip(rows, self._rows, strict=True)):
            if name == POSITIONS:
                _native.write_positions(out[row], pieces)
            elif flat is not None:
                _native.write_from_flat(out[row], pieces, flat.source, flat.starts, pad)
            elif dtype == _INT64 and not shape:
                # A model predicts each label from the tokens before it: at a start, another's.
                parts = [each[name] for each in self._parts[number]]
                _native.write_parts(out[row], parts, pad, name == LABELS)
            else:
                parts = [each[name] for each in self._parts[number]]
                used = sum(map(len, parts))
                np.concatenate(parts, out=out[row, :used])
                out[row, used:] = pad


def _per_token(name: str, value: Any, number: int) -> NDArray[Any] | None:
    """A field as an array, or None unless it is a sequence of numbers."""
    if value is None and name == LABELS:
        raise TypeError(f"document {number} has None in place of its {name!r}")
    is_sequence = isinstance(value, Sequence) and not isinstance(value, str | bytes)
    if not is_sequence and not getattr(value, "ndim", 0):
        return None
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(
            f"the {name!r} of document {number} are not one value a token, all of one shape. "
            "Remove the field."
        ) from error
    is_numbers = array.dtype.kind in "biuf" and array.size > 0
    return array if is_numbers or name == LABELS else None


def _checked(value: Any, name: str, number: int, length: int) -> Any:
    if value is None:
        raise ValueError(f"document {number} has no {name!r}, which the first one has")
    if not hasattr(value, "__len__"):
        raise TypeError(f"the {name!r} of document {number} are {value!r:.60}, not a sequence")
    if len(value) == length:
        return np.frombuffer(value, np.uint8) if isinstance(value, bytes | bytearray) else value
    if name == TOKENS:
        raise ValueError(
            f"document {number} has {len(value)} tokens, and lengths says {length}. A document "
            "must have the same length each time that it is read."
        )
    raise ValueError(
        f"document {number} has {length} tokens and {len(value)} {name!r}. Every sequence of "
        "numbers in a document is packed, so remove those that are not one value a token."
    )


def _check_implied(part: NDArray[Any], name: str, piece: Piece) -> None:
    number, _, start, stop = piece
    if (part != _IMPLIED[name](start, stop)).any():
        raise ValueError(
            f"the {name!r} of document {number} show that it is padded or packed already. "
            f"Tokenise without padding, or remove {name!r} to pack its tokens as they are."
        )
