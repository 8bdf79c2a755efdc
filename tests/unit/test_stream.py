import itertools
import os
import random
import signal
import time

import numpy as np
import psutil
import pytest
import torch

from shmloader import Stream, shard, worker_info
from tests.support import ROOT


def counting():
    return worker_info().shard(itertools.count())


def seven():
    return worker_info().shard(range(7), remainder="keep")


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
def test_identical_workers_are_an_error_each_time(batch, length):
    with Stream(lambda: map(batch, range(length)), num_workers=3) as stream:
        for _ in range(2):
            with pytest.raises(ValueError, match=r"identical batches.*shmloader.shard\(items\)"):
                list(stream)


def test_dummy_data_is_no_mistake():
    with Stream(lambda: itertools.repeat(0, 9), num_workers=2) as stream:
        assert list(stream) == [0] * 18
        assert "18 batches" in stream.explain()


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
        return self.count, np.random.random()

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]


def test_a_killed_worker_is_an_error_if_its_batches_cannot_be_made_again():
    with Stream(lambda: itertools.repeat(os.getpid()), num_workers=1, batches_per_epoch=9) as s:
        os.kill(next(iter(s)), signal.SIGKILL)
        with pytest.raises(RuntimeError, match="SIGKILL"):
            list(s)
        assert len(list(s)) == 9


@pytest.mark.filterwarnings("ignore:.*SIGKILL")
@pytest.mark.parametrize("make", [Resumable, draws])
def test_and_otherwise_does_not_change_the_stream(make):
    with Stream(make, num_workers=2, batches_per_epoch=10, seed=0) as stream:
        expected = [*stream, *stream]
    with Stream(make, num_workers=2, batches_per_epoch=10, seed=0) as stream:
        first = list(stream)
        os.kill(stream._loader._engine.worker_pids()[0], signal.SIGKILL)
        assert [*first, *stream] == expected
        assert stream.stats()["restarts"] == 1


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


def sharded_draws():
    for item in shard(range(12)):
        yield item, random.random()


@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_follows_its_own_rank_and_not_the_jobs(monkeypatch, workers):
    monkeypatch.setenv("WORLD_SIZE", "4")
    found = []
    for rank in range(4):
        monkeypatch.setenv("RANK", str(rank))
        options = {"num_workers": workers, "seed": 0, "rank": rank // 2, "world_size": 2}
        with Stream(sharded_draws, **options) as stream:
            found.append([])
            for batch in stream:
                found[-1].append(batch if workers else batch[:1])
                assert list(shard(range(4))) == [rank]
    assert found[0] == found[1] and found[2] == found[3]
    assert [batch[0] for batch in found[0] + found[2]] == [*range(0, 12, 2), *range(1, 12, 2)]
    assert not workers or len({draw for _, draw in found[0] + found[2]}) == 12


class Countdown(Resumable):
    def __next__(self):
        if self.count == 4:
            raise StopIteration
        return super().__next__()


def epochs_of(stream, count):
    return [list(stream) for _ in range(count)]


@pytest.mark.filterwarnings("ignore:shmloader replays")
@pytest.mark.parametrize("make", [Countdown, sharded_draws])
@pytest.mark.parametrize(("workers", "length"), [(0, 5), (2, 5), (2, None)])
@pytest.mark.parametrize("stop", [0, 3, 5, 8, 14])
def test_a_resumed_stream_goes_on_as_if_uninterrupted(tmp_path, make, workers, length, stop):
    def stream():
        return Stream(make, num_workers=workers, batches_per_epoch=length, seed=1)

    random.seed(0), np.random.seed(0)
    with stream() as original:
        epochs = []
        for _ in range(6):
            epochs.append([])
            for batch in itertools.chain([None] * (len(epochs) == 1), original):
                epochs[-1] += [batch] * (batch is not None)
                if sum(map(len, epochs)) == stop:
                    torch.save(original.state_dict(), tmp_path / "state")
                    epoch, taken = len(epochs) - 1, len(epochs[-1])
    expected = [epochs[epoch][taken:], *epochs[epoch + 1 :]][taken == length :]
    with stream() as resumed:
        resumed.load_state_dict(torch.load(tmp_path / "state", weights_only=True))
        assert epochs_of(resumed, len(expected)) == expected


@pytest.mark.filterwarnings("ignore:shmloader replays")
def test_a_running_stream_can_be_rewound_or_reset():
    with Stream(counting, num_workers=2, batches_per_epoch=4) as stream:
        assert next(iter(stream)) == 0
        state = stream.state_dict()
        assert list(stream) == [1, 2, 3, 4]
        stream.load_state_dict(state)
        assert stream.state_dict()["taken"] == 1
        assert epochs_of(stream, 2) == [[1, 2, 3], [4, 5, 6, 7]]
        stream.load_state_dict({})
        assert list(stream) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": "shmloader"}, "not a Stream's state"),
        ({"version": 2}, "upgrade"),
        ({"taken": -1}, "damaged"),
        ({"loader": None}, "damaged"),
        ({"taken": 4}, "batches_per_epoch is now 4"),
    ],
)
def test_a_state_that_does_not_fit_is_refused(change, message):
    stream = Stream(counting, num_workers=2, batches_per_epoch=4)
    with pytest.raises(ValueError, match=message):
        stream.load_state_dict(stream.state_dict() | change)


def test_a_state_of_version_1_goes_on():
    """The file is never written again: it stands for the states that users have stored."""
    stored = torch.load(ROOT / "tests/resume/stream-state-v1.pt", weights_only=True)
    with Stream(Countdown, num_workers=2, batches_per_epoch=5, seed=1) as stream:
        stream.load_state_dict(stored["state"])
        assert epochs_of(stream, 2) == stored["next epochs"]
