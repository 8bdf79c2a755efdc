"""An async dataset that reads through aiohttp from a real server on loopback."""

import asyncio
import itertools
import json
import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import urllib.request

import aiohttp
import pytest
import torch
from aiohttp import web

import shmloader
from tests.seeding.common import Draws, samples_of, seeded_loader, train
from tests.support import ROOT, script_environment

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def serve(listener):
    counts = {"open": 0, "peak": 0}

    async def record(request):
        """Replies after `delay` seconds, or sooner once `until` reads were open at one time."""
        counts["open"] += 1
        counts["peak"] = max(counts.values())
        try:
            for _ in range(int(float(request.query["delay"]) / 0.005)):
                if counts["peak"] >= int(request.query.get("until", 1 << 30)):
                    break
                await asyncio.sleep(0.005)
            await asyncio.sleep(0.005)
        finally:
            counts["open"] -= 1
        return web.Response(text=request.match_info["index"], status=int(request.query["status"]))

    async def peak(request):
        return web.json_response(counts["peak"])

    application = web.Application()
    application.add_routes([web.get("/peak", peak), web.get("/{index}", record)])
    web.run_app(application, sock=listener, print=None, backlog=1024)


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = multiprocessing.get_context("fork").Process(target=serve, args=(listener,))
        server.start()
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
    yield address
    server.kill()
    server.join()


def peak_reads(url):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/peak") as reply:
        return json.load(reply)


class Local(Draws):
    def __getitem__(self, index):
        before = self.draw(index)
        return index, before + self.draw(index), os.getpid()


class Remote(Draws):
    """Draws before and after its read. Replies come out of order, unless `query` says otherwise."""

    session = None

    def __init__(self, length, url, query=lambda index: {}):
        super().__init__(length)
        self.url, self.query = url, query

    async def __getitem__(self, index):
        self.session = self.session or aiohttp.ClientSession(raise_for_status=True)
        before = self.draw(index)
        query = {"delay": index * 7 % 4 * 0.005, "status": 200, **self.query(index)}
        async with self.session.get(f"{self.url}/{index}", params=query) as reply:
            read = int(await reply.text())
        return read, before + self.draw(index), os.getpid()


@pytest.mark.parametrize(
    ("workers", "concurrency"), [(0, None), (1, 1), (2, 5), (2, None), ("auto", None)]
)
def test_concurrency_changes_no_sample(url, workers, concurrency):
    options = {"concurrency": concurrency} if concurrency else {}
    found = train(seeded_loader(Remote(30, url), 4, workers, shuffle=True, **options), 2)
    assert found == train(seeded_loader(Local(30), 4, 0, shuffle=True), 2)


@pytest.mark.parametrize(("workers", "concurrency"), [(0, 6), (2, 3), (2, 20)])
def test_each_worker_keeps_its_reads_in_flight_and_no_more(url, workers, concurrency):
    reads = max(1, workers) * concurrency
    dataset = Remote(160, url, lambda index: {"delay": 2, "until": reads})
    with seeded_loader(dataset, 8, workers, concurrency=concurrency) as loader:
        assert len(list(loader)) == 20
    assert peak_reads(url) == reads


def test_it_needs_no_seeding_argument(url):
    loader = shmloader.DataLoader(Remote(10, url), 4, num_workers=2)
    assert torch.cat([indices for indices, _, _ in loader]).tolist() == list(range(10))


def missing_5(index):
    return {"status": 404} if index == 5 else {}


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failed_read_fails_its_batch_alone(url, workers):
    batches = iter(seeded_loader(Remote(12, url, missing_5), 4, workers))
    assert next(batches)[0].tolist() == [0, 1, 2, 3]
    with pytest.raises(Exception, match="404"):
        next(batches)
    assert next(batches)[0].tolist() == [8, 9, 10, 11]


@pytest.mark.parametrize("workers", [0, 2])
def test_a_failed_read_can_be_skipped(url, workers):
    loader = seeded_loader(Remote(12, url, missing_5), 4, workers, on_error="skip")
    with pytest.warns(Warning, match="skip"):
        (found,), _ = train(loader, 1)
    (expected,), _ = train(seeded_loader(Local(12), 4, 0), 1)
    assert found == expected[:5] + expected[6:]


def test_a_late_read_times_out_and_then_arrives(url):
    dataset = Remote(8, url, lambda index: {"delay": 1.5} if index == 2 else {})
    batches, timeouts = iter(seeded_loader(dataset, 4, 1, timeout=0.5)), 0
    for timeouts in itertools.count():  # noqa: B007
        try:
            first = next(batches)
            break
        except RuntimeError as error:
            assert "timed out" in str(error)
    assert timeouts and first[0].tolist() == [0, 1, 2, 3]


@pytest.mark.filterwarnings("ignore:.*SIGKILL")
def test_a_worker_that_is_killed_with_reads_in_flight_loses_none(url):
    dataset = Remote(96, url, lambda index: {"delay": 0.05})
    with seeded_loader(dataset, 4, 2, concurrency=8) as loader:
        batches = iter(loader)
        first = next(batches)
        os.kill(int(first[2][0]), signal.SIGKILL)
        found = [sample for batch in [first, *batches] for sample in samples_of(batch)]
        assert loader.stats()["restarts"] == 1
    assert [found] == train(seeded_loader(Local(96), 4, 0), 1)[0]


def test_the_example():
    command = [
        sys.executable,
        ROOT / "examples/remote_storage.py",
        "--latency=0.01",
        "--records=99",
    ]
    done = subprocess.run(command, env=script_environment(), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "are equal" in done.stdout
