"""Hides the latency of remote storage with an async dataset.

    python examples/remote_storage.py [--latency 0.05] [--records 4096]

It starts an HTTP server on loopback that delays every reply, and reads from it through aiohttp:
first one record at a time in each of two workers, then many at once. The batches are the same.
"""

import argparse
import asyncio
import multiprocessing
import socket
import time

import aiohttp
import numpy as np
from aiohttp import web

import shmloader

BATCH_SIZE = 32


class RemoteRecords:
    def __init__(self, url: str, length: int) -> None:
        self.url, self.length = url, length
        self.session: aiohttp.ClientSession | None = None

    def __len__(self) -> int:
        return self.length

    async def __getitem__(self, index: int) -> np.ndarray:
        if self.session is None:  # made here, so that each worker has its own connections
            self.session = aiohttp.ClientSession(raise_for_status=True)
        async with self.session.get(f"{self.url}/{index}") as reply:
            record = np.frombuffer(await reply.read(), np.float32)
        return record + np.random.normal(0, 0.1, record.shape)


def serve(listener: socket.socket, latency: float) -> None:
    async def record(request: web.Request) -> web.Response:
        await asyncio.sleep(latency)
        return web.Response(body=np.full(256, int(request.match_info["index"]), "f4").tobytes())

    application = web.Application()
    application.router.add_get("/{index}", record)
    web.run_app(application, sock=listener, print=None, backlog=1024)


def read(dataset: RemoteRecords, title: str, **options: int) -> np.ndarray:
    start = time.perf_counter()
    with shmloader.Loader(
        dataset, BATCH_SIZE, num_workers=2, seeding="sample", seed=0, **options
    ) as loader:
        records = np.concatenate(list(loader))
    print(f"{title}: {len(records) / (time.perf_counter() - start):.0f} records a second")
    return records


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency", type=float, default=0.05, help="of each reply, in seconds")
    parser.add_argument("--records", type=int, default=4096)
    options = parser.parse_args()

    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        server = multiprocessing.Process(target=serve, args=(listener, options.latency))
        server.start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    try:
        few = min(options.records, 2 * BATCH_SIZE)
        in_turn = read(RemoteRecords(url, few), "one read at a time", concurrency=1)
        at_once = read(RemoteRecords(url, options.records), "many reads at once")
    finally:
        server.terminate()
        server.join()
    if not np.array_equal(in_turn, at_once[:few]):
        raise SystemExit("the records differ")
    print("the records and their noise are equal")


if __name__ == "__main__":
    main()
