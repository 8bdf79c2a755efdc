"""Arrays are contiguous, and int64 unless they say otherwise. The caller vouches for the tables."""

from typing import Any

from numpy.typing import NDArray

# A document's number and its length, and the start and the stop of the tokens that a row has of it.
_Piece = tuple[int, int, int, int]

def permute(key: int, length: int, places: NDArray[Any], /) -> None:
    """Replace each place by what stands there in the key's permutation of `range(length)`."""

def mixed_indices(
    forks: NDArray[Any], root: int, key: int, sources: NDArray[Any], places: NDArray[Any], /
) -> None:
    """Replace each place of a mixture's order by its index into the sources' concatenation.

    A row of `forks` is the lighter child's weight, that of both, by how many 1024ths of a sample
    the child may be off its share (513 to 1024), and the lighter and the heavier child. Those and
    `root` are rows of `forks`, or `~number` for a source. A row of `sources` is its first index,
    its length, and how many samples it had given before place 0.
    """

def mixed_counts(
    forks: NDArray[Any], root: int, key: int, places: int, counts: NDArray[Any], /
) -> None:
    """Add to each source's count how many of the first `places` are its own."""

def split_row(
    starts: NDArray[Any], order: NDArray[Any], length: int, key: int, row: int, /
) -> list[_Piece]:
    """`order` has the uint32 numbers of documents that are not empty. `starts` has the first
    token of each if they lie end to end in that order, and then the number of tokens.
    """

def whole_row(
    by_length: NDArray[Any], patterns: NDArray[Any], entries: NDArray[Any], key: int, row: int, /
) -> list[_Piece]:
    """`by_length` has `length << 32 | number` of each document, ascending, as uint64.

    A pattern stands for rows with the same lengths. It is its first row and its first entry, and a
    last one has the numbers of both. An entry is the first slot of a group of close lengths in
    `by_length`, the group's size, how many of it earlier patterns take, and how many each row does.
    """

def write_positions(row: NDArray[Any], pieces: list[_Piece], /) -> None:
    """Count from 0 in each piece, and write 0 after the last."""

def write_parts(
    row: NDArray[Any], parts: list[NDArray[Any]], pad: int, blank_starts: bool, /
) -> None:
    """Write the parts end to end, and then `pad`; with `blank_starts`, also over each one's first.

    They are one-dimensional, with any stride, of native integers or booleans of any width.
    """

def write_from_flat(
    row: NDArray[Any], pieces: list[_Piece], tokens: NDArray[Any], starts: NDArray[Any], pad: int, /
) -> None:
    """As `write_parts`, for documents that each begin at their entry of `starts` in `tokens`."""
