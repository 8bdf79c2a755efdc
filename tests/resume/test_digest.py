"""Digests depend on values alone, tell batches apart, and never change."""

import collections
import dataclasses
import datetime

import numpy as np
import pytest
import torch
from PIL import Image

import shmloader
from shmloader._fetch.recovery.digest import WHOLE, Digester, chain

digest = Digester()
Pair = collections.namedtuple("Pair", "left right")


@dataclasses.dataclass
class Record:
    value: object


KINDS = {
    "int": lambda n: n,
    "huge int": lambda n: 2**80 + n,
    "float": lambda n: n / 3,
    "text": lambda n: "é" * 5000 + str(n),
    "surrogate": lambda n: "\udc80" + str(n),
    "bytes": lambda n: bytearray([n] * 3),
    "set": lambda n: {"a", "b", str(n)},
    "set of sets": lambda n: {frozenset({"a", n})},
    "mapping": lambda n: collections.UserDict(key=[n]),
    "named tuple": lambda n: Pair(0, n),
    "object": lambda n: Record(np.full(3, n)),
    "date": lambda n: datetime.date(2000, 1, n),
    "image": lambda n: Image.new("L", (9, 9), n),
    "long list": lambda n: list(range(n, 10_000 + n)),
    "array": lambda n: np.arange(100_000) + n,
    "shape": lambda n: np.zeros((n, 6 // n)),
    "scalar": lambda n: np.float32(n),
    "objects": lambda n: np.array([[n], None], object),
    "fields": lambda n: np.array([(1, n)], np.dtype("i1,i8", align=True)),
    "times": lambda n: np.full(3, n, "datetime64[s]"),
    "tensor": lambda n: torch.full((9, 9), n).T,
    "bfloat16": lambda n: torch.full((3,), n).bfloat16(),
    "gradient": lambda n: torch.full((3,), float(n), requires_grad=True),
    "sparse": lambda n: torch.full((3,), n).to_sparse(),
    "conjugate": lambda n: torch.full((3,), n * 1j).conj(),
}


@pytest.mark.parametrize("kind", KINDS)
def test_equal_values_agree_and_others_differ(kind):
    one, same, other = (KINDS[kind](n) for n in (1, 1, 2))
    assert Digester()(one) == digest(same) != digest(other)


def test_strides_and_the_order_of_keys_do_not_count():
    array = np.arange(3 * 50 * 70, dtype="u1").reshape(3, 50, 70).transpose(1, 2, 0)[::-1]
    assert digest(array) == digest(array.copy()) == digest(torch.from_numpy(array.copy("F")))
    assert digest({"a": 1, "b": 2}) == digest({"b": 2, "a": 1}) != digest({"a": 2, "b": 1})


def test_the_spread_does_not_fall_into_padding():
    rows = np.zeros((64, 2048), "i8")
    other = rows.copy()
    other[:, 200:500] = 1
    assert digest(rows) != digest(other)


def test_a_whole_digest_sees_every_byte():
    one, other = np.zeros(100_000, "u1"), np.zeros(100_000, "u1")
    other[54_321] = 1
    assert Digester(WHOLE)(one) != Digester(WHOLE)(other)


def test_a_batch_that_holds_itself_or_cannot_be_pickled_has_one_too():
    batch = [(n for n in ())]
    batch += [batch, batch]
    assert digest(batch) != digest([])


def test_so_has_a_graph_whose_nodes_hold_sets_of_each_other():
    class Node:
        pass

    def graph(size):
        nodes = {Node() for _ in range(size)}
        for node in nodes:
            node.neighbours = nodes - {node}
        return nodes

    assert digest(graph(6)) == digest(graph(6)) != digest(graph(7))


def test_stored_states_rely_on_these_values():
    batch = {"x": np.arange(5000, dtype="<i4"), "y": [1, 2.5, None, "text", {3}], "z": Record(7)}
    assert (digest(batch), chain(chain(0, 5), digest(batch))) == (
        1390915578983568781,
        1062193324112002238,
    )


@pytest.mark.parametrize("kind", [shmloader.DataLoader, shmloader.Loader])
@pytest.mark.parametrize("name", [str, np.float16, lambda n: str(n) * 20_000])
def test_a_batch_stacked_in_its_slot_has_the_digest_of_the_one_delivered(kind, name):
    class Samples(torch.utils.data.IterableDataset):
        def __iter__(self):
            for n in range(4):
                yield {"x": np.full((70, 90), n), "t": np.eye(3).T * n, "n": n, "name": name(n)}

    loader = kind(Samples(), 4, num_workers=1)
    batch = next(iter(loader))
    assert loader.stats()["fast_paths"]["stacking in shared memory"]["ran"]
    assert loader._engine._progress.workers[0].record.digest == chain(0, digest(batch))
