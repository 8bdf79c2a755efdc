"""The store: its limit, its index, and writers that race or are killed."""

import os
import resource
import signal
import time

import numpy as np
import pytest

from shmloader._image.cache import store as store_module
from shmloader._image.cache.cache import key_of
from shmloader._image.cache.opening import open_store
from shmloader._transport.memory.limits import available_memory


def key(number):
    return key_of(b"", number)


def payload(number):
    return np.full(1 + number * 37 % 3000, number % 251, np.uint8)


def holds(store, number):
    """Whether it has the entry. If so, the entry must be whole."""
    if (entry := store.find(key(number))) is not None:
        assert entry.note == number
        assert np.array_equal(store.array(entry, (entry.size,), "u1"), payload(number))
    return entry is not None


def in_child(work):
    if not (pid := os.fork()):
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return pid


def test_the_index_grows_and_takes_no_descriptors():
    store, before = open_store(1 << 30, 1), len(os.listdir("/proc/self/fd"))
    assert store.used() == 0
    assert all(store.add(key(number), number) for number in range(20_000))
    assert [store.find(key(number)).note for number in range(20_000)] == list(range(20_000))
    assert store.find(key(-1)) is None
    assert store.used() < 20_000 * 100
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.parametrize("limit", [1, 4096, 9000, 1 << 20])
def test_it_fills_to_its_limit_and_stops(limit):
    store = open_store(limit, 1)
    added = [store.add(key(number), number, payload(number)) for number in range(1500)]
    assert [holds(store, number) for number in range(1500)] == added
    assert limit - 12_000 < store.used() <= limit
    assert os.fstat(store.fd).st_blocks * 512 <= limit + 3 * 4096


def test_racing_writers_that_are_killed_corrupt_nothing():
    store, count = open_store(1 << 28, 1), 6000

    def fill(first):
        for number in range(count):
            store.add(key(each := (first + number) % count), each, payload(each))

    for turn in range(12):
        used = store.used()
        writers = [in_child(lambda: fill(turn * 500 + shift)) for shift in (0, 0, 250)]  # noqa: B023
        deadline = time.monotonic() + 0.5
        while store.used() == used and time.monotonic() < deadline:
            time.sleep(0.0005)
        for pid in writers:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    assert sum(holds(store, number) for number in range(count))
    fill(0)
    assert all(holds(store, number) for number in range(count))


def test_it_stops_while_memory_is_short(monkeypatch):
    store = open_store("auto", 1)
    assert 0.4 < store.limit / available_memory() < 0.6
    monkeypatch.setattr(store_module, "_PAUSE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(store_module, "available_memory", lambda: store.limit // 4)
        assert not store.add(key(1), 1, payload(1))
    assert store.add(key(1), 1, payload(1))


def test_a_write_that_the_system_refuses_loses_only_that_entry():
    store = open_store(1 << 20, 1)

    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, ((2 << 20) + 50_000,) * 2)
        added = [store.add(key(number), number, payload(number)) for number in range(200)]
        assert added[0] and not added[-1]
        assert [holds(store, number) for number in range(200)] == added

    assert os.waitpid(in_child(fill), 0)[1] == 0


def test_entries_are_read_without_a_mapping_where_address_space_is_limited():
    store = open_store(1 << 20, 1)
    store.add(key(9), 9, payload(9))

    def read(is_mapped):
        view = store.view(store.find(key(9)).offset, payload(9).shape)
        assert np.array_equal(view, payload(9)) and view.flags.writeable != is_mapped

    limited = in_child(
        lambda: resource.setrlimit(resource.RLIMIT_AS, (1 << 46,) * 2) or read(False)
    )
    assert os.waitpid(limited, 0)[1] == 0
    read(True)


def test_a_large_array_is_mapped_and_is_like_any_other():
    store, pixels = open_store(1 << 24, 1), np.arange(1 << 20, dtype="<u2").reshape(1024, -1)
    store.add(key(0), None, pixels)
    first, second = (store.array(store.find(key(0)), pixels.shape, "<u2") for _ in range(2))

    def mappings():
        with open("/proc/self/maps") as file:
            return sum("rw-p" in line and "memfd:shmloader" in line for line in file)

    before = mappings()
    assert before >= 2 and first.flags.owndata and first.base is None
    first[:] = 0
    assert np.array_equal(second, pixels)
    assert np.array_equal(store.array(store.find(key(0)), pixels.shape, "<u2"), pixels)
    del store, first
    second.resize((2048, 1024), refcheck=False)
    assert np.array_equal(second[:1024], pixels) and not second[1024:].any()
    assert mappings() == before - 2
