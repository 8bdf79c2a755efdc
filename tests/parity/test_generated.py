"""Generated samples and arguments, with torch's loader as the oracle."""

import collections
import itertools

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import shmloader
from tests.support import Computed, Streamed, assert_same, draws, seed_everything, unchanged

# Some generated loaders have these mistakes, and must give torch's batches all the same.
pytestmark = pytest.mark.filterwarnings(
    "ignore:This epoch has no batch", "ignore:Worker . draws the same random numbers in each epoch"
)

Pair = collections.namedtuple("Pair", "left right")
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "dict": lambda items: {f"k{n}": item for n, item in enumerate(items)},
    "ordered": lambda items: collections.OrderedDict(enumerate(items)),
    "named": lambda items: Pair(items[0], items[-1]),
    "deque": collections.deque,
}
SCALARS = {
    "int": int,
    "float": lambda i: i / 3,
    "bool": lambda i: i % 2 == 0,
    "str": str,
    "bytes": lambda i: bytes(i),
    "np.float32": np.float32,
    "np.int16": np.int16,
    "np.bool": np.bool_,
    "int or float": lambda i: i if i % 3 else i / 2,
    "random": lambda _: draws(),
}
LAYOUTS = {
    "contiguous": lambda x: x,
    "transposed": lambda x: x.swapaxes(0, -1) if x.ndim else x,
    "stepped": lambda x: x[..., ::2] if x.ndim else x,
}
shapes = st.lists(st.integers(0, 4), max_size=3) | st.just([70, 40])
dtypes = st.sampled_from(["float32", "float64", "float16", "int64", "int32", "uint8", "bool"])
leaves = st.tuples(st.just("scalar"), st.sampled_from(list(SCALARS))) | st.tuples(
    st.sampled_from(["tensor", "array"]),
    st.lists(dtypes, min_size=1, max_size=1) | st.just(["float32", "float64"]),
    shapes,
    st.sampled_from(list(LAYOUTS)),
)
structures = st.recursive(
    leaves,
    lambda inner: st.tuples(
        st.sampled_from(list(CONTAINERS)), st.lists(inner, min_size=1, max_size=3)
    ),
    max_leaves=6,
)


def build(structure, index):
    kind, *details = structure
    if kind == "scalar":
        return SCALARS[details[0]](index)
    if kind in CONTAINERS:
        return CONTAINERS[kind]([build(child, index) for child in details[0]])
    names, shape, layout = details
    array = np.asarray(np.random.rand(*shape) * 3 + index % 2).astype(names[index % len(names)])
    return LAYOUTS[layout](torch.from_numpy(array) if kind == "tensor" else array)


def noisy_collate(samples):
    return torch.utils.data.default_collate(samples), draws()


def reseed(worker):
    np.random.seed(worker + 7)


@st.composite
def arguments(draw):
    workers = draw(st.integers(0, 3))
    options = {"num_workers": workers, "batch_size": draw(st.none() | st.integers(1, 5))}
    if options["batch_size"]:
        options["drop_last"] = draw(st.booleans())
        options["collate_fn"] = draw(st.sampled_from([None, None, unchanged, noisy_collate]))
    if workers:
        options["persistent_workers"] = draw(st.booleans())
        options["prefetch_factor"] = draw(st.sampled_from([None, 1, 3]))
        options["worker_init_fn"] = draw(st.sampled_from([None, reseed]))
    return options


def plain(batch):
    if isinstance(batch, collections.deque):
        return ["deque", *map(plain, batch)]
    if isinstance(batch, dict):
        return [type(batch).__name__, *((key, plain(value)) for key, value in batch.items())]
    if isinstance(batch, list | tuple):
        return [type(batch).__name__, *map(plain, batch)]
    return batch


def history(kind, dataset, options, own_generator, lengths):
    """The batches of some epochs, with the trainer drawing random numbers in between."""
    seed_everything(5)
    generator = torch.Generator().manual_seed(9) if own_generator else None
    loader = kind(dataset, generator=generator, **options)
    events = []
    for length in lengths:
        for batch in itertools.islice(loader, length):
            events += [plain(batch), draws()]
        events.append(draws())
    return events, torch.get_rng_state(), generator.get_state() if generator else None


def assert_like_torch(*case):
    assert_same(history(shmloader.DataLoader, *case), history(torch.utils.data.DataLoader, *case))


@settings(max_examples=40)
@given(structures, st.integers(1, 14), arguments(), st.booleans(), st.booleans())
def test_map_style_epochs_equal_torchs(structure, length, options, shuffle, own_generator):
    dataset = Computed(length, lambda index: build(structure, index))
    assert_like_torch(dataset, {**options, "shuffle": shuffle}, own_generator, [None, None])


@settings(max_examples=20)
@given(st.integers(0, 7), arguments(), st.booleans())
def test_iterable_epochs_equal_torchs(length, options, own_generator):
    assert_like_torch(Streamed(length), options, own_generator, [None, None])


@settings(max_examples=15)
@given(arguments(), st.integers(0, 4))
def test_an_abandoned_epoch_uses_up_the_same_random_numbers(options, taken):
    dataset = Computed(40, lambda index: (index, draws()))
    assert_like_torch(dataset, {**options, "shuffle": True}, False, [taken, None])
