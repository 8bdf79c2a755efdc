"""Wrong arguments give torch's errors; failures in workers keep their type and name their cause."""

import json
import threading

import numpy as np
import pytest
import torch
from torch.utils import data

import shmloader
from tests.support import Computed, Rows, Streamed, unchanged

BAD = 987654321


@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Rows(4), {"num_workers": -1}),
        (Rows(4), {"timeout": -1}),
        (Rows(4), {"timeout": 1}),
        (Rows(4), {"prefetch_factor": 2}),
        (Rows(4), {"prefetch_factor": 0, "num_workers": 1}),
        (Rows(4), {"persistent_workers": True}),
        (Rows(4), {"batch_size": 0}),
        (Rows(4), {"batch_size": None, "drop_last": True}),
        (Rows(4), {"shuffle": True, "sampler": [0]}),
        (Rows(4), {"batch_sampler": [[0]], "batch_size": 2}),
        (Rows(4), {"multiprocessing_context": "spawn"}),
        (Rows(4), {"multiprocessing_context": "thread", "num_workers": 1}),
        (Rows(0), {"shuffle": True}),
        (Streamed(4), {"shuffle": True}),
        (Streamed(4), {"sampler": [0]}),
    ],
)
@pytest.mark.filterwarnings("ignore:Exception ignored in.*_MultiProcessingDataLoaderIter")
def test_wrong_arguments(dataset, options):
    errors = []
    for kind in (shmloader.DataLoader, data.DataLoader):
        with pytest.raises((ValueError, AssertionError)) as caught:
            iter(kind(dataset, **options))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


@pytest.mark.parametrize(
    "options",
    [{"max_restarts": -1}, {"on_error": "ignore"}, {"memory_limit": "lots"}, {"device": "tpu9"}],
)
def test_wrong_values_for_our_own_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        shmloader.DataLoader(Rows(4), **options)


def failing(error, **options):
    def load(index):
        if index == BAD:
            raise error
        return index

    options = {"batch_size": 2, "num_workers": 2, **options}
    return shmloader.DataLoader(Computed(BAD + 1, load), sampler=[0, 1, 2, BAD, 4, 5], **options)


class Picky(Exception):
    def __init__(self, code, reason):
        super().__init__(code, reason)
        self.code, self.lock = code, threading.Lock()


@pytest.mark.parametrize(
    "error",
    [
        ValueError("no"),
        KeyError("no"),
        FileNotFoundError(2, "no", "a.jpg"),
        json.JSONDecodeError("no", "{", 0),
        UnicodeDecodeError("utf-8", b"\xff", 0, 1, "no"),
        Picky(7, "no"),
        type("Local", (LookupError,), {})("no"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_exception_keeps_its_type_and_traceback_and_costs_one_batch(error):
    batches = iter(failing(error))
    next(batches)
    with pytest.raises(type(error)) as caught:
        next(batches)
    text = str(caught.value)
    assert text.startswith(f"Caught {type(error).__name__} in DataLoader worker process 1.\n")
    assert "in load\n" in text
    assert f"dataset[{BAD}]" in text
    assert getattr(caught.value, "code", None) == getattr(error, "code", None)
    assert [batch.tolist() for batch in batches] == [[4, 5]]


def test_without_workers_it_is_the_exception_itself():
    error = ValueError("no")
    with pytest.raises(ValueError, match=rf"dataset\[{BAD}\]") as caught:
        list(failing(error, num_workers=0))
    assert caught.value is error


@pytest.mark.parametrize("workers", [0, 1])
def test_stop_iteration_does_not_end_the_epoch_silently(workers):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(failing(StopIteration(), num_workers=workers))


def test_a_subset_names_the_sample():
    subset = data.Subset(failing(ValueError("no")).dataset, [0, 1, BAD])
    with pytest.raises(ValueError, match=r"loading dataset\[2\]"):
        list(shmloader.DataLoader(subset, 3, num_workers=1))


def test_a_failing_worker_init_fn():
    batches = iter(shmloader.DataLoader(Rows(4), num_workers=1, worker_init_fn=lambda _: 1 / 0))
    for _ in range(2):
        with pytest.raises(ZeroDivisionError, match="worker process 0"):
            next(batches)


def test_a_failing_iter():
    class Broken(data.IterableDataset):
        def __iter__(self):
            raise OSError("no shards")

    with pytest.raises(OSError, match="no shards"):
        list(shmloader.DataLoader(Broken(), num_workers=1))


def test_a_failing_sampler_loses_no_batch():
    def indices():
        yield from range(5)
        raise ValueError("sampler")

    class Sampler:
        __iter__ = staticmethod(indices)

    batches = iter(shmloader.DataLoader(range(9), None, sampler=Sampler(), num_workers=1))
    seen = [next(batches) for _ in range(3)]
    with pytest.raises(ValueError, match="sampler"):
        next(batches)
    assert seen + list(batches) == [0, 1, 2, 3, 4]


def torchs_error(samples, workers):
    batches = iter(data.DataLoader(samples, len(samples), num_workers=workers))
    try:
        next(batches)
    except Exception as error:
        assert list(batches) == []  # which stops its workers now, and not in some later test
        return type(error)
    pytest.fail("torch collates this")


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("good", "bad", "explanation"),
    [
        (
            torch.ones(2, 3),
            torch.ones(3, 2),
            r"\['x'\] is a torch.float32 Tensor of shape \(3, 2\)",
        ),
        (np.ones(3), np.ones(1), r"\['x'\] is a float64 ndarray of shape \(1,\)"),
        (np.ones(3), np.ones(3)[::-1], r"\['x'\] is a float64 ndarray"),
        (torch.ones(2), None, r"\['x'\] is None"),
        (1, "one", r"\['x'\] is the str 'one'"),
        (1, 1 << 70, r"\['x'\] is the int"),
        ([1, 2], [1], r"\['x'\] is a list of length 1"),
        ({"a": 1}, {"b": 1}, r"\['x'\] is a dict with keys \['b'\]"),
        ((1, np.ones(2)), (1, np.ones(5)), r"\['x'\]\[1\] is a float64 ndarray of shape \(5,\)"),
    ],
)
def test_collation_raises_as_torch_does_and_names_the_sample(good, bad, explanation, workers):
    dataset = [{"id": n, "x": bad if n == 2 else good} for n in range(4)]
    with pytest.raises(
        torchs_error(dataset, workers), match=r"In dataset\[2\], sample" + explanation
    ):
        list(shmloader.DataLoader(dataset, 4, num_workers=workers))


@pytest.mark.parametrize(
    "value",
    [None, np.array(["a"]), torch.ones(2, requires_grad=True), torch.ones(2).to_sparse(), object()],
)
def test_what_torchs_workers_cannot_collate(value):
    with pytest.raises(
        torchs_error([[value]] * 2, 1), match=r"sample\[0\] is .*cannot be collated"
    ):
        list(shmloader.DataLoader([[value]] * 2, 2, num_workers=1))


def first_batch(sample, **options):
    return next(
        iter(shmloader.DataLoader(Computed(2, lambda _: sample), 2, num_workers=1, **options))
    )


def test_an_unpicklable_batch_names_the_field():
    with pytest.raises(TypeError, match=r"batch\[0\]\['a'\]\[1\], of type lock, cannot be pickled"):
        first_batch({"ok": 1, "a": [2, threading.Lock()]}, collate_fn=unchanged)


def test_a_batch_that_cannot_be_unpickled_costs_one_batch():
    class Bomb:
        def __reduce__(self):
            return int, ("not a number",)

    batches = iter(shmloader.DataLoader([Bomb(), 5], None, num_workers=1))
    with pytest.raises(ValueError, match="unpickling a batch from worker 0"):
        next(batches)
    assert list(batches) == [5]


def test_an_unpicklable_index():
    with pytest.raises(TypeError, match=r"sampler's output\[0\], of type lock"):
        list(shmloader.DataLoader(Rows(4), sampler=[threading.Lock()], num_workers=1))


@pytest.mark.parametrize("part", ["dataset", "collate_fn", "worker_init_fn"])
def test_what_cannot_reach_a_spawned_worker(part):
    options = {"dataset": Rows(4), "num_workers": 1, "multiprocessing_context": "spawn"}
    options[part] = Computed(4, lambda i: i) if part == "dataset" else lambda x: x
    with pytest.raises(Exception, match=f"The {part} cannot be pickled"):
        iter(shmloader.DataLoader(**options))


def test_cyclic_and_absurdly_nested_samples():
    cycle, nest = [], []
    cycle.append(cycle)
    for _ in range(20_000):
        nest = [nest]
    with pytest.raises(RecursionError, match="cyclic or nested too deeply"):
        first_batch(cycle)
    with pytest.raises(RecursionError, match="nested too deeply"):
        first_batch(nest, collate_fn=unchanged)
