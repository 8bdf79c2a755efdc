import itertools
import os
import random
import signal
import time
import warnings

import numpy as np
import psutil
import pytest
import torch

from shmloader import Stream, worker_info

pytestmark = pytest.mark.filterwarnings("error:Workers . and . of this Stream")


def counting():
    return worker_info().shard(itertools.count())


def seven():
    return worker_info().shard(range(7))


def draws():
    while True:
        yield random.random(), np.random.random(), torch.rand(()).item()


def test_an_endless_stream_continues_across_epochs():
    with Stream(counting, num_workers=3, batches_per_epoch=4) as stream:
        assert len(stream) == 4
        assert [list(stream), list(stream)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
        assert next(iter(stream)) == 8
        assert list(stream) == [9, 10, 11, 12]


def test_a_stream_without_a_length_continues_too():
    with Stream(counting, num_workers=2) as stream:
        assert [list(itertools.islice(stream, 2)) for _ in range(2)] == [[0, 1], [2, 3]]
        assert stream
        with pytest.raises(TypeError, match="batches_per_epoch"):
            len(stream)


def test_a_finite_stream_makes_one_pass_an_epoch():
    with Stream(seven, num_workers=2) as stream:
        assert list(stream) == list(stream) == list(range(7))


def test_epochs_keep_their_length_when_the_iterators_end():
    with Stream(seven, num_workers=2, batches_per_epoch=5) as stream:
        assert [list(stream), list(stream)] == [[0, 1, 2, 3, 4], [5, 6, 0, 1, 2]]
    with pytest.raises(RuntimeError, match="gave no batches"):
        list(Stream(list, num_workers=2, batches_per_epoch=5))


def test_without_workers_the_iterator_runs_here():
    stream = Stream(lambda: [os.getpid(), worker_info()], num_workers=0)
    assert list(stream) == [os.getpid(), None]


def drawn(seed):
    with Stream(draws, num_workers=2, batches_per_epoch=6, seed=seed) as stream:
        return [number for batch in stream for number in batch]


def test_a_seed_fixes_the_stream_and_each_worker_draws_its_own():
    assert drawn(1) == drawn(1)
    assert len({*drawn(1), *drawn(2), *drawn(None), *drawn(None)}) == 4 * 18


def test_ranks_share_the_data_and_draw_their_own(monkeypatch):
    items, numbers = [], []
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        with Stream(seven, num_workers=2) as stream:
            items += stream
        numbers += drawn(1)
    assert sorted(items) == list(range(7))
    assert len(set(numbers)) == len(numbers)


@pytest.mark.parametrize(
    "batch",
    [lambda n: n, lambda n: {"x": np.full(9000, n)}, lambda n: torch.full((3,), n).bfloat16()],
)
@pytest.mark.parametrize("length", [1, 9])
def test_identical_workers_are_warned_of_once(batch, length):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with Stream(lambda: map(batch, range(length)), num_workers=3) as stream:
            assert len([*stream, *stream]) == 6 * length
    [message] = [str(w.message) for w in caught if "identical" in str(w.message)]
    assert "worker_info().shard" in message


def test_batches_keep_their_types_and_their_values():
    def batches():
        for n in counting():
            yield {"array": np.full(50_000, n), "tensor": torch.full((50_000,), n), "name": str(n)}

    with Stream(batches, num_workers=2, batches_per_epoch=30) as stream:
        kept = list(stream)
        assert stream.stats()["batches"] == 30
    for n, batch in enumerate(kept):
        assert isinstance(batch["array"], np.ndarray)
        assert isinstance(batch["tensor"], torch.Tensor)
        assert (batch["array"] == n).all()
        assert (batch["tensor"] == n).all()
        assert batch["name"] == str(n)


def test_after_an_error_no_shard_goes_missing(tmp_path):
    def batches():
        for n in seven():
            if n == 3 and not (tmp_path / "mended").exists():
                raise KeyError("no such series")
            yield n

    with Stream(batches, num_workers=2) as stream:
        with pytest.raises(KeyError, match="no such series"):
            list(stream)
        (tmp_path / "mended").touch()
        assert list(stream) == list(range(7))


def test_a_late_batch_comes_after_its_timeout(tmp_path):
    def batches():
        yield 0
        while not (tmp_path / "go").exists():
            time.sleep(0.01)
        yield 1

    with Stream(batches, num_workers=1, timeout=1) as stream:
        assert next(iter(stream)) == 0
        with pytest.raises(Exception, match="timed out"):
            list(stream)
        (tmp_path / "go").touch()
        assert list(stream) == [1]


class Resumable:
    count = 0

    def __iter__(self):
        return self

    def __next__(self):
        self.count += 1
        return os.getpid(), (self.count, np.random.random())

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_killed_worker_is_an_error_without_a_state():
    with Stream(lambda: itertools.repeat(os.getpid()), num_workers=1, batches_per_epoch=9) as s:
        os.kill(next(iter(s)), signal.SIGKILL)
        with pytest.raises(RuntimeError, match="SIGKILL"):
            list(s)
        assert len(list(s)) == 9


@pytest.mark.filterwarnings("ignore:.*SIGKILL")
def test_a_killed_worker_does_not_change_a_stream_that_has_a_state():
    with Stream(Resumable, num_workers=2, batches_per_epoch=10, seed=0) as stream:
        expected = [numbers for _, numbers in [*stream, *stream]]
    with Stream(Resumable, num_workers=2, batches_per_epoch=10, seed=0) as stream:
        first = list(stream)
        os.kill(first[0][0], signal.SIGKILL)
        assert [numbers for _, numbers in [*first, *stream]] == expected


def test_closing_stops_the_workers():
    with Stream(lambda: itertools.repeat(os.getpid()), num_workers=2, batches_per_epoch=2) as s:
        workers = list(s)
    assert not any(map(psutil.pid_exists, workers))
    with s:
        assert not set(s) & set(workers)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="must be a function"):
        Stream(iter([1]), num_workers=1)
    with pytest.raises(ValueError, match="batches_per_epoch"):
        Stream(seven, num_workers=1, batches_per_epoch=0)
    with pytest.raises(ValueError, match="num_workers"):
        Stream(seven, num_workers=-1)
    with pytest.raises(TypeError, match="must return an iterable"):
        list(Stream(lambda: None, num_workers=1))
