"""The data behind generated datasets: every dtype and layout, with edge values among them."""

import collections
import math

import numpy as np
import pandas as pd

from shmloader._transport.plain import DTYPE_NAMES

ROWS = 12
LAYOUTS = {
    "contiguous": lambda array: array,
    "fortran": np.asfortranarray,
    "gaps": lambda array: np.repeat(array, 2, -1)[..., ::2],
    "backwards": lambda array: array[::-1].copy()[::-1],
    "mirrored": lambda array: array[..., ::-1].copy()[..., ::-1],
    "broadcast": lambda array: np.broadcast_to(array[:1], array.shape),
    "swapped": lambda array: array.astype(array.dtype.newbyteorder()),
}
SHAPES = [(4,), (2, 3), (3, 1, 2), (2, 3, 2, 2)]
Pair = collections.namedtuple("Pair", "first second")
_FLOAT_EDGES = [0.0, -0.0, math.inf, -math.inf, math.nan, 1e-46, 1e39, 2.0**63, 65520.0, -0.5]
_INTEGER_EDGES = [0, -1, 2**24 + 1, 2**53 + 2**29 + 1, 2**60 + 2**36 + 1]


def numbers(rng, shape, dtype, edgy):
    dtype = np.dtype(dtype)
    if dtype.kind in "fc":
        values, edges = rng.uniform(0.1, 90, shape), _FLOAT_EDGES
    elif dtype.kind == "b":
        values, edges = rng.integers(2, size=shape), [0]
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = rng.integers(1, 100, shape)
        edges = [low, high, *[edge for edge in _INTEGER_EDGES if low <= edge <= high]]
    array = values.astype(dtype)
    with np.errstate(all="ignore"):
        for _ in range(3 if edgy else 0):
            array.flat[rng.integers(array.size)] = edges[rng.integers(len(edges))]
    return array


def write_file(path):
    import h5py

    rng = np.random.default_rng(0)
    with h5py.File(path, "w", userblock_size=512) as file:
        for name in DTYPE_NAMES:
            file[f"{name}/plain"] = numbers(rng, (ROWS, 2, 3), name, True)
            file[f"{name}/flat"] = numbers(rng, ROWS, name, True)
            file[f"{name}/swapped"] = LAYOUTS["swapped"](numbers(rng, (ROWS, 3), name, False))
            packed = numbers(rng, (ROWS, 4), name, False)
            file.create_dataset(f"{name}/packed", data=packed, chunks=(5, 2), compression="gzip")


class Data:
    """Makes each attribute when a body first names it, and alike for the same arguments."""

    def __init__(self, seed, dtypes, layout, shape, edgy, file, torch):
        self._seed, self._dtypes, self._layout, self._shape = seed, dtypes, layout, shape
        self._edgy, self._file, self._torch = edgy, file, torch

    def make(self, name):
        self._rng = np.random.default_rng([self._seed, *name.encode()])
        return getattr(self, name)()

    def _numbers(self, shape, which=0):
        return numbers(self._rng, shape, self._dtypes[which], self._edgy)

    def _real(self, shape, which):
        array = self._numbers(shape, which)
        return array.real.copy() if array.dtype.kind == "c" else array

    def x(self):
        return LAYOUTS[self._layout](self._numbers((ROWS, *self._shape)))

    def y(self):
        return self._numbers(ROWS, 1)

    def long(self):
        return LAYOUTS[self._layout](self._numbers((4 * ROWS, 3), 2))

    def mean(self):
        return self._numbers(self._shape[-1], 2)

    def scale(self):
        return self._numbers(1, 1)[0]

    def t(self):
        tensor = self._torch.from_numpy(self._numbers((ROWS, *self._shape))).clone()
        if self._layout == "fortran":
            return tensor.movedim(1, -1).contiguous().movedim(-1, 1)
        return tensor.repeat_interleave(2, 0)[::2] if self._layout == "gaps" else tensor

    def u(self):
        return self._torch.from_numpy(self._numbers(ROWS, 1))

    def tensors(self):
        return list(self.t())

    def order(self):
        kind = np.dtype(self._dtypes[2])
        return self._rng.permutation(ROWS).astype(kind if kind.kind in "iu" else int)

    def groups(self):
        return self._rng.integers(-ROWS, ROWS, (ROWS, 3))

    def pairs(self):
        return [(int(k), int(s)) for k, s in self._rng.integers(3, size=(ROWS, 2))]

    def series(self):
        return [self._numbers((length, 2)) for length in (6, 9, 5)]

    def arrays(self):
        return list(self.x())

    def labels(self):
        labels = self._real(ROWS, 1).tolist()
        if self._edgy:
            labels[self._rng.integers(ROWS)] = [True, 2**70, 0.5, 3, None][self._rng.integers(5)]
        return labels

    def scalars(self):
        return list(self.y())

    def lists(self):
        rows = self._real((ROWS, 4), 0).tolist()
        if self._edgy:
            rows[self._rng.integers(ROWS)][:2] = [[1], [1, 2], [0.5, 1]][self._rng.integers(3)]
        return rows

    def tokens(self):
        return self._rng.integers(99, size=4 * ROWS).tolist()

    def names(self):
        return [f"n{k}" for k in self._rng.integers(3, size=ROWS)]

    def codes(self):
        return {"n0": 4, "n1": 5, "n2": 6}

    def records(self):
        return [{"a": a, "b": b} for a, b in zip(self.labels(), self.lists(), strict=True)]

    def named(self):
        return list(map(Pair, self.labels(), self.y()))

    def columns(self):
        return {"x": self.x(), "y": self.y(), "lists": self.lists()}

    def frame(self):
        kinds = dict(zip("abcde", (0, 1, 0, 2, 0), strict=True))
        frame = pd.DataFrame({name: self._real(ROWS, which) for name, which in kinds.items()})
        if self._layout in ("gaps", "backwards"):
            frame["name"] = self.names()
        if self._layout in ("fortran", "gaps"):
            frame.index = self._rng.permutation(ROWS)
        return frame.iloc[::-1] if self._layout == "mirrored" else frame

    def features(self):
        return ["e", "a", "b"]

    def group(self):
        return self._file[self._dtypes[0]]

    log, count, transform = list, int, type(None)

    def width(self):
        return 3
