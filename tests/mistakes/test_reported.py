"""Mistakes that are warned of by DataLoader and are errors in Loader, and their look-alikes."""

import copy
import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, IterableDataset, Subset, WeightedRandomSampler
from torchvision.datasets import ImageFolder

import shmloader
from tests.mistakes.common import told


def assert_reported(make, expected, epochs=1):
    """`make` takes the class of the loader."""
    (text,) = told(make(shmloader.DataLoader), epochs + 1)
    assert expected in text
    with make(shmloader.Loader) as loader, pytest.raises(RuntimeError) as caught:
        for _ in range(epochs):
            list(loader)
    assert expected in str(caught.value)


def test_a_weight_for_each_class():
    def load(kind, weights=(0.1, 0.9)):
        return kind(range(40), 8, sampler=WeightedRandomSampler(weights, 40))

    assert_reported(load, "has 2 weights and the dataset has 40 samples")
    for weights in torch.tensor([0.1, 0.9])[torch.arange(40) % 2], [1] * 32:
        assert not told(load(shmloader.DataLoader, weights))


def test_weights_for_a_good_part_of_the_samples_may_be_meant():
    def load(draws):
        return shmloader.Loader(range(40), 8, sampler=WeightedRandomSampler([1] * 20, draws))

    assert not told(load(20))
    assert len(told(load(40))) == 1


class Items(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        return shmloader.shard(self.items)


class Spent:
    def __init__(self):
        self.indices = iter(range(4))

    def __iter__(self):
        return self.indices


EMPTY = {
    "the sampler is an iterator": lambda kind: kind(range(4), batch_sampler=iter([[0], [1]])),
    "the Spent yields no index": lambda kind: kind(range(4), sampler=Spent()),
    "dropped all 20 samples, which": lambda kind: kind(range(20), 32, drop_last=True),
    "dropped all 20 samples, as each worker": lambda kind: kind(
        Items(range(20)), 16, drop_last=True, num_workers=2
    ),
    "dataset.items can be run through only once": lambda kind: kind(Items(iter([1, 2]))),
}


@pytest.mark.parametrize("cause", EMPTY)
def test_an_empty_epoch(cause):
    assert_reported(EMPTY[cause], cause, epochs=2)


def test_epochs_that_are_rightly_empty():
    loader = shmloader.DataLoader(range(4), 2)
    batches = iter(loader)
    next(batches), next(batches)
    loader.load_state_dict(loader.state_dict())
    assert not told(loader, 2)
    assert not told(shmloader.DataLoader([], 2, drop_last=True))
    assert not told(shmloader.DataLoader(range(4), sampler=[]))
    assert not told(shmloader.DataLoader(Items([]), num_workers=2), 2)
    assert not told(shmloader.DataLoader(Items(range(3)), 2, drop_last=True, num_workers=2))


def test_an_inbox_may_be_empty_whatever_other_iterators_it_uses(tmp_path):
    class Inbox:
        def __init__(self, log):
            self.new, self.log = [1, 2], log
            self.ids, self.names = itertools.count(), (name for name in "abc")

        def __iter__(self):
            while self.new:
                print(next(self.ids), next(self.names), file=self.log)
                yield self.new.pop()

    with open(tmp_path / "log", "w") as log:
        assert not told(shmloader.Loader(Inbox(log)), 2)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("wrap", "path"),
    [(lambda one: one, "sample['boxes']"), (lambda one: (0, {"y": one}), "['boxes']")],
)
def test_a_key_that_the_first_sample_lacks(workers, wrap, path):
    samples = [wrap({"x": n}) for n in range(99)] + [wrap({"x": 0, "boxes": 5})]
    assert_reported(lambda kind: kind(samples, 4, num_workers=workers), f"{path} is left out")
    assert not told(shmloader.DataLoader(samples, 4, num_workers=workers, collate_fn=len))


class Stored:
    def __init__(self, rows, get):
        self.rows, self.get = rows, get

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        self.get(self.rows, index)
        return 0


def scale(rows, index):
    row = rows[index]
    row /= 255


def ones():
    return np.ones((24, 4), np.float32) * 200


def records():
    return [{"label": n + 1, "tokens": [1, 2], "boxes": np.ones(4)} for n in range(24)]


EDITS = {
    "an array": (ones, scale),
    "a tensor": (lambda: torch.from_numpy(ones()).bfloat16(), scale),
    "a window": (lambda: np.arange(1.0, 25), lambda rows, i: scale(rows, slice(i, i + 2))),
    "a field": (records, lambda rows, i: scale(rows[i], "boxes")),
    "tokens": (records, lambda rows, i: rows[i]["tokens"].append(0)),
}
HARMLESS = {
    "a copy": (records, lambda rows, i: scale(copy.deepcopy(rows[i]), "boxes")),
    "a cache": (lambda: [None] * 24, lambda rows, i: rows.__setitem__(i, np.random.rand(3))),
    "paths replaced by pixels": (lambda: ["a"] * 24, lambda rows, i: rows.__setitem__(i, ones())),
    "a counter": (lambda: np.zeros(24), lambda rows, i: np.add.at(rows, i, 1)),
    "a decaying weight": (lambda: np.ones(24), lambda rows, i: np.multiply.at(rows, i, 0.9)),
    "a scratch buffer": (ones, lambda rows, i: rows.fill(np.random.rand())),
    "a new field": (records, lambda rows, i: rows[i].update(image=np.random.rand(3))),
    "a shuffle": (lambda: np.random.rand(24, 9), lambda rows, i: np.random.shuffle(rows[i])),
    "clipping": (ones, lambda rows, i: rows[i].clip(0, 1, out=rows[i])),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_dataset_that_edits_its_samples(name):
    make, get = EDITS[name]
    assert_reported(lambda kind: kind(Stored(make(), get), 4), "samples: dataset.rows[", epochs=2)


def test_whole_numbers_that_move_may_be_cursors_and_are_only_warned_of():
    dataset = Stored(np.arange(1, 25), lambda rows, index: np.add.at(rows, index, 1))
    assert len(told(shmloader.Loader(dataset, 4), 2)) == 1


def test_so_is_a_field_that_is_replaced():
    dataset = Stored(records(), lambda rows, i: rows[i].update(boxes=rows[i]["boxes"] / 2))
    (text,) = told(shmloader.Loader(dataset, 4), 2)
    assert "dataset.rows[0]['boxes'] changes" in text


def test_a_new_field_is_no_edit_after_a_look_at_one_sample():
    dataset = Stored(records(), HARMLESS["a new field"][1])
    dataset[0]
    assert not told(shmloader.Loader(dataset, 4), 3)


def test_it_is_seen_in_persistent_workers_and_under_a_subset():
    options = {"num_workers": 1, "persistent_workers": True, "shuffle": True}
    make = lambda kind: kind(Subset(Stored(ones(), scale), range(8, 24)), 4, **options)  # noqa: E731
    assert_reported(make, "edits its stored samples: dataset.dataset.rows[", epochs=2)
    assert not told(shmloader.DataLoader(Stored(ones(), scale), 4, num_workers=1), 2)


@pytest.mark.parametrize("name", HARMLESS)
def test_what_only_looks_like_editing(name):
    make, get = HARMLESS[name]
    assert not told(shmloader.DataLoader(Stored(make(), get), 4), 3)


def folder(path, classes, **options):
    for name in classes:
        (path / name).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (2, 2)).save(path / name / "0.png")
    return ImageFolder(path, np.array, **options)


def test_two_folders_that_give_a_class_two_labels(tmp_path):
    train, val = folder(tmp_path / "train", "abc"), folder(tmp_path / "val", "ac")
    assert not told(shmloader.DataLoader(train))
    (text,) = told(shmloader.DataLoader(Subset(val, [0, 1])), 2)
    assert f"'c' has the label 2 in {tmp_path}/train and 1 in {tmp_path}/val" in text
    assert_reported(lambda kind: kind(ConcatDataset([train, val])), "'c' has the label 2")


def test_folders_that_rightly_differ(tmp_path):
    train = folder(tmp_path / "train", "abc")
    cured = folder(tmp_path / "val", "ac", target_transform=lambda n: train.class_to_idx["ac"[n]])
    elsewhere, other_task = folder(tmp_path / "x/val", "ac"), folder(tmp_path / "pets", "cde")
    for dataset in train, cured, elsewhere, other_task, ConcatDataset([train, cured]):
        assert not told(shmloader.DataLoader(dataset))
    assert [label.item() for _, label in shmloader.DataLoader(cured)] == [0, 2]
