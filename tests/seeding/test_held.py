import collections
import dataclasses
import functools
import gc
import pickle
import random
import tempfile
import types
from tempfile import mkstemp

import numpy as np
import pytest
import torch

import shmloader
from shmloader._introspect import generators as held
from shmloader._introspect import walk
from shmloader.torch._framework import TorchFramework
from tests.seeding.kinds import KINDS

Holder = types.SimpleNamespace
MODULE_LEVEL = np.random.default_rng(0)


def paths(dataset):
    return [each.path for each in held.held_generators({"dataset": dataset}, TorchFramework())]


@dataclasses.dataclass(slots=True)
class Slotted:
    rng: object
    empty: object = dataclasses.field(init=False)

    def apply(self):
        return self.rng


class Record(dict):
    pass


def record_with(rng):
    record = Record()
    record.rng = rng
    return record


WAYS = {
    ".a.b": lambda rng: Holder(a=Holder(b=rng)),
    ".rng": Slotted,
    "[1][0]['k']": lambda rng: [0, (collections.OrderedDict(k=rng),)],
    "[200]": lambda rng: collections.deque([None] * 200 + [rng]),
    "[0].rng": lambda rng: [record_with(rng)],
    ".<closure rng>": lambda rng: lambda: rng,
    ".__defaults__[0]": lambda rng: lambda source=rng: source,
    ".keywords['k']": lambda rng: functools.partial(print, k=rng),
    ".__self__.rng": lambda rng: Slotted(rng).apply,
    ".dataset.rng": lambda rng: torch.utils.data.Subset(Holder(rng=rng), range(3)),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_kind_is_found_in_every_place(way):
    for make in KINDS.values():
        assert paths(WAYS[way](make(0))) == [f"dataset{way}"]


def test_a_generator_behind_its_own_method_or_in_a_module_is_found():
    module = torch.nn.Sequential(torch.nn.Identity())
    module[0].rng = torch.Generator()
    dataset = Holder(a=random.Random().random, b=np.random.default_rng().normal, c=module)
    assert paths(dataset) == [
        "dataset.a.__self__",
        "dataset.b.__self__",
        "dataset.c._modules['0'].rng",
    ]


def test_globals_and_class_attributes_that_the_code_names_come_last():
    class Dataset:
        shared, unused = random.Random(), random.Random()

        def __getitem__(self, index):
            return self.jitter() + self.shared.random()

        def jitter(self):
            return mkstemp and MODULE_LEVEL.random()

    assert tempfile._get_candidate_names().rng
    dataset = Dataset()
    dataset.deep = [[[random.Random()]]]
    assert paths(dataset) == [
        "dataset.deep[0][0][0]",
        "dataset.shared",
        "dataset.jitter.<global MODULE_LEVEL>",
    ]


def test_global_stateless_and_repeated_generators_are_left_out():
    bits = np.random.PCG64()
    dataset = Holder(
        modules=[random, np.random, torch],
        functions=[random.random, random.gauss, np.random.rand, torch.default_generator],
        over_global=np.random.Generator(np.random.get_bit_generator()),
        system=random.SystemRandom(),
        twice=[np.random.Generator(bits), np.random.Generator(bits), bits],
    )
    dataset.itself = dataset
    assert paths(dataset) == ["dataset.twice[0]"]


def test_no_user_code_runs():
    calls = []

    def spy(name):
        return lambda *arguments: calls.append(name)

    names = [
        "getattribute",
        "getattr",
        "iter",
        "len",
        "getitem",
        "hash",
        "eq",
        "bool",
        "repr",
        "instancecheck",
    ]
    hooks = {f"__{name}__": spy(name) for name in names}
    meta = type("Meta", (type,), hooks)
    traps = {name: property(spy(name)) for name in ("__class__", "items", "lazy")}
    spies = [meta("Spy", (base,), hooks | traps)() for base in (object, list, dict)]
    for each in spies:
        object.__setattr__(each, "rng", random.Random())
    proxy = type("Proxy", (), {"__dict__": property(spy("dict"))})()
    calls.clear()
    assert len(paths([*spies, proxy])) == 3
    assert calls == []


def test_equal_datasets_give_one_order():
    generators = {name: random.Random(name) for name in "abc"}
    one = Holder(**generators, more={"x": random.Random(1), "y": random.Random(2)})
    other = Holder(more=dict(reversed(one.more.items())), **dict(reversed(generators.items())))
    assert paths(one) == paths(other) == paths(pickle.loads(pickle.dumps(one)))


def test_large_data_neither_is_read_nor_hides_a_deep_generator(monkeypatch):
    deep = Holder(rng=random.Random())
    for _ in range(8):
        deep = Holder(transforms=[deep])
    tree = [[[[[0.5] for _ in range(20)] for _ in range(20)] for _ in range(20)] for _ in range(20)]
    read, entries = [], walk.entries
    monkeypatch.setattr(walk, "entries", lambda *a: read.extend(got := entries(*a)) or got)
    assert len(paths(Holder(a=[{"label": 0}] * 1_000_000, b=dict.fromkeys(range(10**5)), z=deep)))
    assert len(read) < 600
    assert len(paths(Holder(a=tree, z=deep))) == 1
    assert len(read) < 600 + walk.MOST_HELD_MEMBERS


def test_a_long_list_of_holders_is_read_to_its_end():
    assert len(paths([Holder(rng=np.random.default_rng(k)) for k in range(600)])) == 600


class Plain(torch.utils.data.Dataset):
    """Its samples say whether it has been given a `__dict__`, which slows it before Python 3.13."""

    cache = epoch = None

    def __init__(self):
        self.rng, self.cache = random.Random(0), []
        self.set_size(4)

    def set_epoch(self, epoch):
        self.epoch = epoch

    def set_size(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        return any(type(each) is dict for each in gc.get_referents(self))


@pytest.mark.parametrize("seeding", ["worker", "sample"])
@pytest.mark.parametrize("workers", [0, 2])
def test_loading_leaves_a_datasets_attributes_fast(workers, seeding):
    dataset = Plain()
    options = {"num_workers": workers, "persistent_workers": workers > 0, "seeding": seeding}
    with shmloader.DataLoader(dataset, batch_size=None, **options) as loader:
        assert [*loader, *loader] == [False] * 8
    assert paths(dataset) == ["dataset.rng"]
    assert not dataset[0]


def test_attributes_that_no_method_assigns_are_found_too():
    dataset = Plain()
    dataset.added = random.Random(1)
    copy = pickle.loads(pickle.dumps(Plain()))
    assert paths(dataset) == ["dataset.added", "dataset.rng"]
    assert paths(copy) == ["dataset.rng"]


def test_a_property_that_a_method_assigns_is_not_read():
    class Guarded:
        def __init__(self):
            self.rng = random.Random(0)

        @property
        def rng(self):
            pytest.fail("the search ran the property")

        @rng.setter
        def rng(self, value):
            self._rng = value

    assert paths(Guarded()) == ["dataset._rng"]
