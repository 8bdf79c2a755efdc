import functools
import multiprocessing
import os
import random
import types

import numpy as np
import pytest
import torch
from torch.utils.data import Subset, TensorDataset
from torch.utils.data.datapipes.iter import IterableWrapper

import shmloader
from shmloader.timeseries import Windows
from tests.mistakes.common import told
from tests.support import Computed

CONFIG = {"noise": 0}


class Scale:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, value):
        return value * self.factor


class Staged:
    epoch = 0

    def __init__(self):
        self.steps = [Scale(1), functools.partial(max, 0)]
        self.config = types.SimpleNamespace(strong=False, log_every=1)
        self.order, self.offsets, self.names = np.arange(4), torch.zeros(4), ["a", "b"]
        self.shared, self.value = torch.zeros(1).share_memory_(), multiprocessing.Value("i", 0)
        self.cache, self.slots, self.calls, self.handle = {}, [None] * 4, 0, None
        self.labels, self.table = np.zeros(10_000), torch.zeros(2000, 8, dtype=torch.bfloat16)
        self.paths = [str(number) for number in range(1000)]
        self.sampler_weights, self.last_was_odd = [1] * 4, 1

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.calls += 1
        self.last_was_odd = index % 2
        self.handle = self.handle or object()
        self.slots[index] = self.cache.setdefault(index, index)
        value = self.order[index] + self.offsets[index] + self.shared[0] + self.value.value
        for step in self.steps:
            value = step(value)
        return float(value + self._extra())

    def _extra(self):
        assert len(self.labels) + len(self.table) + len(self.paths) + CONFIG["noise"]
        return self.epoch + self.config.strong + len(self.names)


def load(dataset, **options):
    return shmloader.DataLoader(
        dataset, 2, num_workers=1, **{"persistent_workers": True, **options}
    )


def between_epochs(change, dataset):
    return lambda epoch: epoch and change(dataset)


LOST = {
    "epoch": lambda d: setattr(d, "epoch", 1),
    "steps[0].factor": lambda d: setattr(d.steps[0], "factor", 2),
    "steps[1].args[0]": lambda d: d.steps.__setitem__(1, functools.partial(max, 1)),
    "config.strong": lambda d: setattr(d.config, "strong", True),
    "order": lambda d: d.order.fill(0),
    "offsets": lambda d: setattr(d, "offsets", torch.ones(4)),
    "labels": lambda d: d.labels.__setitem__(slice(5000, 5100), 1),
    "table": lambda d: d.table[:, 5].fill_(1),
    "paths": lambda d: d.paths.__setitem__(700, "new"),
    "<global CONFIG>['noise']": lambda d: CONFIG.update(noise=CONFIG["noise"] + 1),
    "names": lambda d: d.names.append("c"),
}
RECORD = "a record that the worker has set back, as albumentations' params"
HARMLESS = {
    "shared tensor": lambda d: d.shared.add_(1),
    "shared value": lambda d: setattr(d.value, "value", 3),
    "caches and counters": lambda d: d[3],
    RECORD: lambda d: d[2],
    "never read in workers": lambda d: d.sampler_weights.append(2),
    "a setting of the trainer": lambda d: setattr(d.config, "log_every", 5),
    "replaced by its equal": lambda d: d.steps.__setitem__(0, Scale(1)),
}


@pytest.mark.parametrize("path", LOST)
def test_it_is_told_once(path):
    dataset = Staged()
    (text,) = told(load(Subset(dataset, range(4))), 3, between_epochs(LOST[path], dataset))
    assert text.startswith(f"dataset.dataset.{path} has changed since the persistent workers")


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_changes(name):
    dataset = Staged()
    assert not told(load(dataset), 3, between_epochs(HARMLESS[name], dataset))


@pytest.mark.parametrize(
    "name", [*LOST, *sorted(HARMLESS.keys() - {"caches and counters", RECORD})]
)
def test_a_numpy_loader_replaces_its_workers_instead(name):
    dataset = Staged()
    options = {"num_workers": 1, "persistent_workers": True, "collate_fn": lambda _: os.getpid()}
    with shmloader.Loader(dataset, 4, **options) as loader:
        (first,) = loader
        (LOST | HARMLESS)[name](dataset)
        (second,), (third,) = loader, loader
    assert (first != second, second) == (name in LOST, third)


@pytest.mark.parametrize("make", [np.zeros, lambda size: [0] * size])
def test_also_for_one_label_among_many(make):
    labels = make(100_000)
    dataset = Computed(1, lambda _: labels[54_321])
    with shmloader.Loader(dataset, None, num_workers=1, persistent_workers=True) as loader:
        assert [list(loader) for labels[54_321] in range(2)] == [[0], [1]]


@pytest.mark.parametrize("generator", [None, random.Random()], ids=["the same", "another"])
def test_replaced_workers_go_on_drawing(generator):
    def second_epoch(change):
        config = types.SimpleNamespace(offset=0, rng=np.random.default_rng(0))
        dataset = Computed(4, lambda _: (config.offset, config.rng.random(), np.random.rand()))
        with shmloader.Loader(
            dataset, None, num_workers=1, persistent_workers=True, seed=0
        ) as made:
            first = list(made)
            vars(config).update(change, rng=generator or config.rng)
            second = list(made)
        assert len({draw for _, draw, _ in first + second}) == 8
        return second

    assert second_epoch({"offset": 1}) == [(1, *draws) for _, *draws in second_epoch({})]


def test_the_librarys_own_datasets_keep_their_workers():
    windows = Windows(np.arange(50.0), context=4, horizon=2).scaled("standard")
    for dataset in windows, shmloader.SharedList(range(8)), TensorDataset(torch.ones(8)):
        with shmloader.Loader(dataset, 4, True, num_workers=1, persistent_workers=True) as loader:
            pids = [(list(loader), dataset[0], loader._engine.worker_pids())[2] for _ in range(2)]
        assert pids[0] == pids[1]


def test_a_streams_next_pass_sees_the_change():
    config = {"epoch": 0}
    with shmloader.Stream(lambda: [config["epoch"]], num_workers=1) as stream:
        assert [list(stream) for config["epoch"] in range(3)] == [[0], [1], [2]]


def test_a_datapipe_is_reseeded_in_its_workers_too():
    assert not told(load(IterableWrapper(range(8)).shuffle().sharding_filter()), 3)


@pytest.mark.parametrize("persistent", [True, False])
def test_both_cures_work(persistent):
    dataset = Staged()
    loader = load(dataset, persistent_workers=persistent)
    for epoch in 0, 1, 1:
        if epoch != dataset.epoch:
            dataset.epoch = epoch
            loader.close()
        assert torch.cat(list(loader)).tolist() == [2 + epoch + n for n in range(4)]
