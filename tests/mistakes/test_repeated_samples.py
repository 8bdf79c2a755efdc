import itertools
import random
import threading

import numpy as np
import pytest
import torch

import shmloader
from tests.mistakes.common import told
from tests.support import row


class Made(torch.utils.data.IterableDataset):
    def __init__(self, make):
        self.make = make
        self.rng = random.Random(0)

    def __iter__(self):
        return iter(self.make(self))


def load(make, batch_size=4, **options):
    return shmloader.DataLoader(Made(make), batch_size, **{"num_workers": 2, **options})


REPEATED = {
    "numbers": lambda _: np.arange(40),
    "a few": lambda _: "abcd",
    "tensors": lambda _: ({"x": row(n).bfloat16(), "name": str(n)} for n in range(20)),
    "shuffled by each": lambda _: random.sample(range(40), 40),
    "from a held generator": lambda self: (self.rng.random() for _ in range(20)),
}
CORRECT = {
    "sharded": lambda _: shmloader.shard(range(40)),
    "shuffled alike, then sharded": lambda self: shmloader.shard(self.rng.sample(range(40), 40)),
    "random": lambda _: (torch.rand(2) for _ in range(20)),
    "dummy data": lambda _: [torch.zeros(2)] * 20,
    "periodic": lambda _: shmloader.shard(n // 2 % 3 for n in range(60)),
    "one item for each": lambda _: shmloader.shard([7, 7]),
    "empty": lambda _: [],
}


@pytest.mark.parametrize("batch_size", [4, None])
@pytest.mark.parametrize("name", REPEATED)
def test_it_is_told_once(name, batch_size):
    (text,) = told(load(REPEATED[name], batch_size), epochs=2)
    assert "Workers 0 and 1 yield the same samples" in text


def test_a_numpy_loader_raises_in_each_epoch():
    loader = shmloader.Loader(Made(REPEATED["numbers"]), 4, num_workers=2)
    for _ in range(4):
        with pytest.raises(RuntimeError, match="Workers 0 and 1 yield the same samples"):
            list(loader)


def test_an_endless_dataset_is_told_at_its_start():
    with pytest.warns(shmloader.DataWarning, match="shmloader.shard"):
        list(itertools.islice(load(lambda _: itertools.count()), 10))


def test_it_is_told_after_a_look_at_the_first_batch():
    loader = load(REPEATED["numbers"], 1, persistent_workers=True)
    next(iter(loader))
    assert len(told(loader)) == 1


@pytest.mark.parametrize("name", CORRECT)
def test_correct_datasets(name):
    assert not told(load(CORRECT[name]))


def test_samples_need_not_be_picklable():
    loader = load(lambda _: [threading.Lock()] * 8, collate_fn=len)
    assert list(loader) == [4] * 4


def test_the_warning_of_shard_reaches_the_trainer_and_loses_no_batch():
    batches = iter(load(lambda _: shmloader.shard(range(9), rank=0, world_size=2), 8))
    with pytest.raises(shmloader.DataWarning, match="uneven shares of 9 items"):
        next(batches)
    assert [batch.tolist() for batch in batches] == [[0, 4, 8], [2, 6]]
