"""`explain()`, the exit lines and the trace, on real loaders."""

import copy
import ctypes
import functools
import gc
import json
import multiprocessing
import os
import pickle
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

import shmloader
from shmloader._diagnostics.explain import run_log, trace
from shmloader._fetch import runner
from tests.support import Computed, assert_same, draws, seed_everything


def fetch_from_storage(index):
    time.sleep(0.3 if index == 5 else 0.01)


class Photos:
    def __len__(self):
        return 24

    def __getitem__(self, index):
        fetch_from_storage(index)
        return draws()


class Labels(list):
    pass


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "trace.json"
    trace.create(path)
    run_log.start(path)
    yield path
    run_log.finish()


def spans(path):
    """The timed events, by process and the name of their track."""
    events = json.loads(path.read_text())
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = {}
    for event in events:
        if event["ph"] == "X":
            tracks.setdefault((event["pid"], names[event["pid"], event["tid"]]), []).append(event)
    return tracks


@pytest.mark.parametrize(
    "options",
    [{}, {"num_workers": 2}, {"num_workers": 1, "multiprocessing_context": "spawn"}],
    ids=["no workers", "fork", "spawn"],
)
def test_the_report_names_the_slow_function_and_sample(options):
    loader = shmloader.Loader(Photos(), batch_size=4, profile=True, **options)
    assert loader.explain() == "Photos (24 samples): no batch has been loaded yet."
    list(loader)
    report = loader.explain()
    assert report.startswith("Photos (24 samples): 6 batches in 1 epoch")
    assert (
        "% fetch_from_storage (test_explain.py:" in report.split("Slowest code")[1].split("\n")[1]
    )
    assert "Slowest samples: dataset[5] " in report


def test_a_wait_at_the_loaders_clock_is_not_taken_for_its_work(monkeypatch):
    # As on busy cores, where Linux lets the sampling thread run when the clock is read.
    yielding = functools.partial(ctypes.CDLL(None).usleep, 60_000)
    monkeypatch.setattr(runner, "time", SimpleNamespace(thread_time=yielding))
    list(loader := shmloader.Loader(Computed(10, lambda _: time.sleep(0.03) or 0), profile=True))
    assert "<lambda>" in loader.explain().split("Slowest code")[1].split("\n")[1]


@pytest.mark.parametrize("workers", [0, 2])
def test_profiling_changes_no_batch(workers):
    def epoch(profile):
        seed_everything(0)
        dataset = torch.utils.data.Subset(Photos(), range(6, 18))
        loader = shmloader.DataLoader(dataset, 2, True, num_workers=workers, profile=profile)
        batches = list(loader)
        assert loader.explain().startswith("Subset of Photos (12 samples)")
        assert ("lowest code" in loader.explain()) == profile
        return batches, draws()

    assert_same(epoch(True), epoch(False))


def test_each_kind_of_loader_is_known_for_the_options_that_it_takes():
    with shmloader.Stream(lambda: range(3), num_workers=0) as stream:
        list(stream)
        assert stream.explain().startswith("Stream: 3 batches")
        loaders = stream._loader, shmloader.Loader([1]), shmloader.DataLoader([1])
        kinds = [loader._analysis_inputs()[1].kind for loader in loaders]
    assert kinds == ["Stream", "Loader", "DataLoader"]


def test_a_profiled_loader_can_be_copied_and_pickled():
    loader = shmloader.Loader(range(4), profile=True)
    list(loader)
    for clone in (copy.copy(loader), copy.deepcopy(loader), pickle.loads(pickle.dumps(loader))):
        assert len(list(clone)) == 4
        assert "4 batches in 1 epoch" in clone.explain()


def test_the_exit_lines_outlive_loaders_and_merge_those_that_are_rebuilt(log):
    dataset = Photos()
    for _ in range(2):
        list(shmloader.Loader(dataset, batch_size=4))
    still_open = iter(shmloader.Loader(Labels([1, 2])))
    next(still_open)
    gone = weakref.ref(dataset)
    del dataset
    gc.collect()
    assert gone() is None
    first, code, change, other, *_ = run_log.finish()
    assert first.startswith("Photos (24 samples): training waited for data ")
    assert "fetch_from_storage" in code
    assert "Set num_workers=" in change and " Or " in change
    assert other.startswith("Labels (2 samples)")
    assert run_log.finish() == []


def test_the_trace_shows_each_wait_and_task_in_its_place(log):
    list(shmloader.Loader(Photos(), batch_size=4, num_workers=2))
    tracks = {name.split(": ")[1]: events for (_, name), events in spans(log).items()}
    assert set(tracks) == {"trainer", "worker 0", "worker 1"}
    waits = tracks["trainer"]
    assert [wait["args"]["batch"] for wait in waits] == list(range(6))
    tasks = [event for event in tracks["worker 1"] if event["name"] == "batch"]
    assert [task["args"]["batch"] for task in tasks] == [1, 3, 5]
    assert tasks[0]["args"]["slowest sample"] == "5"
    assert tasks[0]["dur"] >= 330_000
    for task in tasks:
        wait = waits[task["args"]["batch"]]
        assert task["ts"] + task["dur"] <= wait["ts"] + wait["dur"]


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("same_loader", [False, True])
def test_spans_nest_when_like_epochs_run_at_once(log, workers, same_loader):
    photos = torch.utils.data.Subset(Photos(), range(6, 22))
    first, second = (shmloader.Loader(photos, 2, num_workers=workers) for _ in range(2))
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(list, [iter(first), iter(first if same_loader else second)]))
    run_log.finish()
    tracks = spans(log).values()
    assert sum(event["name"] == "batch" for events in tracks for event in events) == 16
    for events in tracks:
        edges = [(event["ts"], event["ts"] + event["dur"]) for event in events]
        assert not [(a, b) for a in edges for b in edges if a[0] < b[0] < a[1] < b[1]]


def load_and_finish():
    list(shmloader.Loader(type('"]}\n', (list,), {})(range(1500))))
    os._exit(0 if len(run_log.finish()) >= 2 else 1)


def test_several_processes_write_one_trace_at_once(log):
    ranks = [multiprocessing.get_context("fork").Process(target=load_and_finish) for _ in range(3)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert rank.exitcode == 0
    tracks = spans(log)
    assert set(tracks) == {(rank.pid, '"]}\n (1,500 samples): trainer') for rank in ranks}
    assert [sum(e["name"] == "wait" for e in events) for events in tracks.values()] == [1500] * 3


def test_a_long_epoch_leaves_room_in_the_trace_for_the_next_loader(log, monkeypatch):
    monkeypatch.setattr(trace, "MAX_BATCHES_A_LOADER", 10)
    for length in (50, 3):
        list(shmloader.Loader(range(length)))
    waits = [sum(e["name"] == "wait" for e in events) for events in spans(log).values()]
    assert waits == [10, 3]


def test_a_full_trace_stays_whole_and_training_goes_on(log, monkeypatch):
    monkeypatch.setattr(trace, "MAX_BYTES", 300_000)
    with pytest.warns(RuntimeWarning, match="has reached its limit") as caught:
        assert len(list(shmloader.Loader(range(3000)))) == 3000
    assert len(caught) == 1
    assert spans(log)
    assert log.stat().st_size <= 300_000
