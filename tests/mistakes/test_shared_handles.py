import asyncio
import contextlib
import io
import logging.handlers
import multiprocessing as mp
import queue
import socket
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

import shmloader
from shmloader._introspect.shared_handles import shared_handles


def found(held):
    return shared_handles({"dataset": SimpleNamespace(held=held)})


def filled(made, item):
    made.put(item)
    return made


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (mp.Lock, " (a lock)"),
        (mp.Event, " (a lock)"),
        (lambda: mp.Value("q"), "._lock (a lock)"),
        (mp.SimpleQueue, " (a queue)"),
        (lambda: {"feed": mp.Queue()}, "['feed'] (a queue)"),
        (lambda: filled(queue.Queue(), 1), " (a queue)"),
        (lambda: filled(queue.SimpleQueue(), 1), " (a queue)"),
        (lambda: mp.Pipe(duplex=False), "[0] (a pipe)"),
        (lambda: mp.Pipe()[0], " (a socket)"),
    ],
)
def test_what_a_killed_worker_can_damage_is_named(make, expected):
    assert found(make()) == [f"dataset.held{expected}"]


def test_sockets_and_pipes_are_found_under_their_wrappers_until_they_are_closed():
    with socket.socket() as one, one.makefile("rb") as reader:
        assert found(lambda: reader) == ["dataset.held.<closure reader>.raw._sock (a socket)"]
    with subprocess.Popen(["true"], stdout=subprocess.PIPE) as child:
        assert found(child) == ["dataset.held.stdout.raw (a pipe)"]
    assert found([one, child]) == []


def test_of_a_managers_objects_only_plain_data_is_harmless():
    with mp.Manager() as manager:
        assert found([manager.dict(), manager.list(), manager.Queue(), manager.Lock()]) == [
            "dataset.held[2] (a proxy of a manager's object)",
            "dataset.held[3] (a lock)",
        ]


def test_a_progress_bar_is_harmless_unless_a_dead_process_has_its_lock(monkeypatch):
    tqdm = pytest.importorskip("tqdm")
    with tqdm.tqdm(file=io.StringIO()) as bar:
        assert found(bar) == []
    context = mp.get_context("fork")
    lock = context.RLock()
    monkeypatch.setattr(tqdm.std.TqdmDefaultWriteLock, "mp_lock", lock)
    child = context.Process(target=lock.acquire)
    child.start()
    child.join()
    assert found(None) == ["tqdm.get_lock() (a lock)"]


def test_what_ordinary_datasets_hold_is_harmless():
    class Asks(io.RawIOBase):
        def readable(self):
            return True

        def fileno(self):
            asked.append(self)

    asked = []
    loader = shmloader.Loader(range(4), num_workers=1, persistent_workers=True)
    with loader, open(__file__) as file, contextlib.closing(asyncio.new_event_loop()) as loop:
        held = [threading.Lock(), threading.Event(), mp.RawValue("q"), file, sys.__stdout__, loop]
        held += [queue.Queue(), filled(queue.LifoQueue(), None), io.BufferedReader(Asks())]
        held += [logging.getLogger(), logging.handlers.QueueHandler(mp.Queue()), iter(loader)]
        assert found(held) == asked == []
