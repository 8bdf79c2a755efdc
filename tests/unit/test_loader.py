"""`Loader`, the engine without torch."""

import collections

import numpy as np
import pytest
import torch

import shmloader
from tests.support import Computed, assert_same, run_script

Point = collections.namedtuple("Point", "x y")


def test_it_never_imports_torch_and_dataloader_says_how_to_get_it(tmp_path):
    source = """
        import sys, shmloader
        from shmloader import *
        assert [b.tolist() for b in Loader(range(4), 2, num_workers=2)] == [[0, 1], [2, 3]]
        assert "torch" not in sys.modules
        sys.modules["torch"] = None
        try:
            shmloader.DataLoader
        except ImportError as error:
            print(error)
    """
    assert "pip install torch" in run_script(tmp_path, source)


@pytest.mark.parametrize("workers", [0, 1])
def test_default_collation(workers):
    def sample(i):
        return {
            "array": np.full((2, 3), i, "f4").T,
            "widening": np.full(2, i + 0.5, "f8" if i else "f4"),
            "numbers": (i, i / 2, i > 0, np.int8(i), i or 0.5),
            "text": [str(i), np.array(["x" * (i + 1)])],
            "point": Point(i, torch.ones(2)),
        }

    expected = {
        "array": np.stack([np.full((3, 2), i, "f4") for i in range(2)]),
        "widening": np.array([[0.5, 0.5], [1.5, 1.5]]),
        "numbers": tuple(
            map(np.array, [[0, 1], [0, 0.5], [False, True], np.int8([0, 1]), [0.5, 1.0]])
        ),
        "text": [["0", "1"], np.array([["x"], ["xx"]])],
        "point": Point(np.array([0, 1]), np.ones((2, 2), "f4")),
    }
    assert_same(list(shmloader.Loader(Computed(2, sample), 2, num_workers=workers)), [expected])


@pytest.mark.parametrize("odd", [np.ones(4), None, "text"])
def test_an_unlike_sample_is_named(odd):
    with pytest.raises((ValueError, TypeError), match=r"In dataset\[1\], sample\['x'\] is"):
        list(shmloader.Loader([{"x": np.ones(3)}, {"x": odd}], 2, num_workers=1))


def test_integers_never_lose_digits():
    with pytest.raises(TypeError, match="no exact common dtype"):
        list(shmloader.Loader([-1, 2**63 + 1], 2, num_workers=1))


def test_the_seed_fixes_order_and_augmentation_and_epochs_differ():
    def two_epochs(seed):
        dataset = Computed(20, lambda i: (i, np.random.rand(), torch.rand(()).item()))
        loader = shmloader.Loader(dataset, 5, shuffle=True, num_workers=2, seed=seed)
        return np.array([np.hstack(list(loader)) for _ in range(2)])

    epochs = two_epochs(1)
    assert np.array_equal(epochs, two_epochs(1))
    assert not np.array_equal(epochs, two_epochs(2))
    assert sorted(epochs[0, 0]) == sorted(epochs[1, 0]) == list(range(20))
    assert not np.array_equal(epochs[0, 0], epochs[1, 0])
    assert len(np.unique(epochs[:, 1:])) == 80


def test_an_iterable_shards_across_workers_and_ranks(monkeypatch):
    class Numbers:
        def __iter__(self):
            return shmloader.worker_info().shard(range(23), remainder="keep")

    seen = []
    monkeypatch.setenv("WORLD_SIZE", "3")
    for rank in range(3):
        monkeypatch.setenv("RANK", str(rank))
        seen += np.concatenate(list(shmloader.Loader(Numbers(), 2, num_workers=2))).tolist()
    assert sorted(seen) == list(range(23))


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({"batch_size": 2}, [[0, 1], [2, 3], [4]]),
        ({"batch_size": 2, "drop_last": True}, [[0, 1], [2, 3]]),
        ({"batch_size": None}, [0, 1, 2, 3, 4]),
        ({"batch_size": 2, "sampler": [4, 2, 0]}, [[4, 2], [0]]),
        ({"batch_sampler": [[1], [3, 2]]}, [[1], [3, 2]]),
    ],
)
def test_batching(options, batches):
    loader = shmloader.Loader(range(5), num_workers=1, **options)
    assert [np.asarray(batch).tolist() for batch in loader] == batches
    assert len(loader) == len(batches)


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"num_workers": -1},
        {"timeout": 1},
        {"persistent_workers": True},
        {"prefetch_factor": 0, "num_workers": 1},
        {"shuffle": True, "sampler": [0]},
        {"drop_last": True, "batch_size": None},
        {"seed": -1},
        {"memory_limit": 0},
    ],
)
def test_wrong_arguments_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        shmloader.Loader(range(4), **options)
