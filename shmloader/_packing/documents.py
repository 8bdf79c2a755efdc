"""The ways in which a corpus is stored, each read by the number of a document."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader._packing.lengths import write_starts
from shmloader._packing.shared_arrays import SharedArrays

TOKENS = "input_ids"


class Documents:
    """Any map-style dataset. A document is a sequence of tokens, or a mapping of fields."""

    def __init__(self, source: Any) -> None:
        self.source = source

    def __len__(self) -> int:
        return len(self.source)

    def known_lengths(self) -> NDArray[Any] | None:
        """None unless they can be had without the dataset's own code."""
        source = self.source
        if type(source) in (list, tuple):
            return np.fromiter(map(self.length_of, range(len(self))), np.int64, len(self))
        return None

    def get(self, number: int) -> Any:
        try:
            return self.source[number]
        except Exception as error:
            error.add_note(f"This happened while reading document {number}.")
            raise

    def length_of(self, number: int) -> int:
        return len(fields_of(self.get(number), number)[TOKENS])


def fields_of(document: Any, number: int) -> Mapping[str, Any]:
    fields = document if isinstance(document, Mapping) else {TOKENS: document}
    if TOKENS not in fields:
        raise KeyError(f"document {number} has no {TOKENS!r}, but only {list(fields)!r:.200}")
    tokens = fields[TOKENS]
    is_sized = hasattr(tokens, "__len__") and getattr(tokens, "ndim", None) != 0
    if isinstance(tokens, str) or not is_sized:
        raise TypeError(
            f"document {number} must be a sequence of tokens, or a dict with one under "
            f"{TOKENS!r}, and its tokens are {tokens!r:.60}"
        )
    return fields


class ArrayDocuments(Documents):
    """An array with a document in each row. A spawned worker maps the file of a memory map anew."""

    def __init__(self, source: NDArray[Any]) -> None:
        super().__init__(source)
        self._array = source.view(np.ndarray)  # slicing a memmap takes ten times as long

    def known_lengths(self) -> NDArray[Any]:
        return np.broadcast_to(self._array.shape[1], len(self))

    def get(self, number: int) -> Any:
        return self._array[number]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "source": _MappedFile.of(self.source), "_array": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._array = self.source.view(np.ndarray)


class FlatDocuments(ArrayDocuments):
    """One array of all tokens, in which the documents lie end to end."""

    def __init__(self, source: NDArray[Any], lengths: NDArray[Any]) -> None:
        super().__init__(source)
        self._tables = SharedArrays(starts=(np.int64, len(lengths) + 1))
        write_starts(lengths, None, self.starts)
        if (total := int(self.starts[-1])) != len(source):
            raise ValueError(f"lengths add up to {total} tokens, and the array has {len(source)}")

    @property
    def starts(self) -> NDArray[np.int64]:
        return self._tables["starts"]

    def __len__(self) -> int:
        return len(self.starts) - 1

    def get(self, number: int) -> Any:
        return self._array[self.starts[number] : self.starts[number + 1]]


class _MappedFile:
    """Unpickles as a memory map of the same bytes. numpy's own pickle holds a copy of them."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

    @classmethod
    def of(cls, array: Any) -> Any:
        """The array itself, unless it is a run of a file's own bytes."""
        whole = array
        while isinstance(whole.base, np.ndarray):
            whole = whole.base
        is_file = isinstance(whole, np.memmap) and whole.filename and whole.mode != "c"
        if not (is_file and array.flags.c_contiguous and array.size):
            return array
        offset = whole.offset + array.ctypes.data - whole.ctypes.data
        return cls(whole.filename, array.dtype, "r", offset, array.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return np.memmap, self._arguments


class ArrowDocuments(Documents):
    """A Hugging Face dataset without a transform. Its columns are read in place."""

    def __init__(self, source: Any) -> None:
        super().__init__(source)
        shown = source.column_names if source.format["output_all_columns"] else None
        names = shown or source.format["columns"]
        if TOKENS not in names:
            raise KeyError(f"the documents have no {TOKENS!r}, but only {names!r:.200}")
        columns = {name: source.data.column(name) for name in names}
        self._columns = {
            name: column
            for name, column in columns.items()
            if name == TOKENS or _holds_numbers(column.type)
        }
        # After select(), shuffle() or filter(), the dataset's rows are these rows of the table.
        self._rows = None if source._indices is None else source._indices.column(0)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowDocuments, (self.source,)  # which pickles as the names of its files

    def known_lengths(self) -> NDArray[Any]:
        from pyarrow import compute

        column = self._columns[TOKENS]
        if not _is_list_of_numbers(column.type):
            raise TypeError(f"{TOKENS!r} must be lists of tokens, and has the type {column.type}")
        lengths = compute.list_value_length(column)
        lengths = lengths if self._rows is None else lengths.take(self._rows)
        if lengths.null_count:
            number = compute.index(lengths.is_null(), True).as_py()
            raise TypeError(f"document {number} has None in place of its {TOKENS!r}")
        return np.asarray(lengths)

    def get(self, number: int) -> Any:
        row = number if self._rows is None else self._rows[number].as_py()
        return {name: _value(column[row]) for name, column in self._columns.items()}


def _is_list(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _is_list_of_numbers(kind: Any) -> bool:
    return _is_list(kind) and bool(sys.modules["pyarrow"].types.is_primitive(kind.value_type))


def _holds_numbers(kind: Any) -> bool:
    """Whether a column has lists of numbers, nested or not, and so may have a value a token."""
    kind = getattr(kind, "storage_type", kind)
    return _is_list_of_numbers(kind) or (_is_list(kind) and _holds_numbers(kind.value_type))


def _value(cell: Any) -> Any:
    if cell.is_valid and _is_list_of_numbers(cell.type) and not cell.values.null_count:
        return cell.values.to_numpy(zero_copy_only=False)
    return cell.as_py()


def documents_of(source: Any, lengths: NDArray[Any] | None) -> Documents:
    if type(source) in (np.ndarray, np.memmap) and source.dtype.kind in "iu":
        if source.ndim > 1:
            return ArrayDocuments(source)
        if lengths is None:
            raise ValueError(
                "one array of tokens needs `lengths`, to say where its documents end. If it is a "
                "single document, pass lengths=[len(tokens)]."
            )
        return FlatDocuments(source, lengths)
    hugging_face = sys.modules.get("datasets.arrow_dataset")
    if hugging_face and type(source) is hugging_face.Dataset and source.format["type"] != "custom":
        return ArrowDocuments(source)
    is_indexed = hasattr(source, "__getitem__") and hasattr(source, "__len__")
    if not is_indexed or isinstance(source, Mapping | str):
        raise TypeError(
            "documents must be a map-style dataset, with a length and a document at each index, "
            f"not {type(source).__name__}"
        )
    return Documents(source)
