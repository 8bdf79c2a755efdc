"""The C code for plain batches. `make sanitize` runs this file under the sanitizers too."""

import struct
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from shmloader._transport.plain import DTYPE_NAMES
from shmloader.torch._framework import TorchFramework
from tests.support import assert_same
from tests.unit.test_core import mappings

CODEC = TorchFramework().codec()
SHAPES = st.lists(st.integers(1, 3), max_size=4).map(tuple) | st.just((129, 128))


@st.composite
def leaves(draw):
    shape, dtype = draw(SHAPES), draw(st.sampled_from(DTYPE_NAMES))
    array = np.array(np.random.default_rng(draw(st.integers(0, 9))).integers(0, 99, shape), dtype)
    return torch.from_numpy(array) if draw(st.booleans()) else array


simple = st.none() | st.booleans() | st.integers() | st.text(max_size=3) | st.binary(max_size=3)
batches = st.recursive(
    simple | st.floats(allow_nan=False) | leaves(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, min_size=1, max_size=3).map(tuple)
        | st.dictionaries(simple, inner, max_size=3)
    ),
    max_leaves=8,
)


def is_plain(layout):
    return layout[1] is None


@given(batches, st.booleans())
def test_a_plain_batch_arrives_whole_and_holds_its_slot_by_large_leaves_alone(batch, lease):
    layout, arena = CODEC.encode(batch)
    assert is_plain(layout)
    (slot,) = mappings("write", size=max(1, arena.size))
    arena.write_to(slot)
    got = CODEC.decode(layout, slot, lease)
    assert_same(got, batch)
    assert slot.leases == (arena.large_leaves if lease else 0)
    del got
    assert slot.leases == 0


def twice(value):
    return [value, value]


def overlapping(values):
    return [values[:3], values[2:]]


def nested(depth):
    return [nested(depth - 1)] if depth else 0


@pytest.mark.parametrize(
    "batch",
    [
        twice([1]),
        twice(np.ones(2)),
        overlapping(torch.arange(5)),
        torch.ones(2, 3).t(),
        torch.ones(2, 1, 2, 2).to(memory_format=torch.channels_last),
        torch.ones(2, requires_grad=True),
        torch.ones(2, dtype=torch.bfloat16),
        (torch.ones(2) * 1j).conj(),
        torch.ones(2).to_sparse(),
        torch.ones(0),
        np.ones(4)[::2],
        np.ones(2, ">f4"),
        np.ones((1,) * 9),
        bytearray(24),
        {(1, 2): 3},
        "x" * 20_000,
        [np.ones(1) for _ in range(300)],
        nested(40),
    ],
    ids=lambda batch: type(batch).__name__,
)
def test_what_needs_more_care_goes_to_the_general_codec(batch):
    layout, buffer = CODEC.dumps(batch, "batch")
    assert not is_plain(layout)
    assert_same(CODEC.decode(layout, buffer, lease=False), batch)


def test_a_copied_array_owns_its_memory():
    assert CODEC.decode(*CODEC.dumps(np.ones(2), "batch"), lease=True).flags.owndata


def test_a_dtype_keeps_its_metadata():
    array = np.ones(2, np.dtype("i4", metadata={"enum": {"on": 1}}))
    got = CODEC.decode(*CODEC.dumps(array, "batch"), lease=False)
    assert got.dtype.metadata == array.dtype.metadata


numbers = st.integers(-2, 70) | st.sampled_from([-(2**63), 2**63 - 1])


@given(st.lists(numbers, max_size=12))
def test_no_description_of_a_leaf_reads_outside_the_slot(fields):
    description = bytearray(struct.pack(f"{len(fields)}q", *fields))
    try:
        leaf = CODEC.decode((description, None), bytes(64), lease=True)
    except (ValueError, IndexError, TypeError):
        return
    _, offset, size, *shape = fields
    assert 0 <= offset <= offset + size <= 64
    assert list(leaf.shape) == shape
    assert offset + leaf.nbytes <= 64
    assert not np.asarray(leaf).any()


def test_no_reference_is_left_behind():
    array, text = np.ones(2), "".join(["a", "key"])
    before = sys.getrefcount(array), sys.getrefcount(text)
    for last in (None, {1}):  # taken, and declined half-way
        CODEC.decode(*CODEC.dumps({text: (array, [text]), "last": last}, "batch"), lease=False)
    assert (sys.getrefcount(array), sys.getrefcount(text)) == before
