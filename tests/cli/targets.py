"""What users might name as `module:callable`. Only the last few need torch."""

import asyncio
import os
import random
import signal
import time

import numpy as np

import shmloader

not_callable = [1, 2, 3]


class Samples:
    def __init__(self, make, length=64):
        self.make = make
        self.length = length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.make(index)


def slow():
    """Each sample takes 2 ms and is 400 bytes."""
    return Samples(lambda index: time.sleep(0.002) or np.full(100, index, np.float32))


def chatty():
    print("building")
    os.write(1, b"as a C library would\n")
    return Samples(np.float32)


def augmented():
    return Samples(lambda index: random.random())


def other_in_workers():
    return Samples(lambda index: {"x": index + (shmloader.worker_info() is not None)})


def only_in_workers_it_fails():
    return Samples(lambda index: index // (shmloader.worker_info() is None))


def stream():
    class Counting:
        def __iter__(self):
            return iter(range(10))

    return Counting()


def own_loader():
    return shmloader.Loader(Samples(np.float32), batch_size=5, drop_last=True, num_workers=3)


def skips_and_is_limited():
    """A batch is 1 MiB, and without the limit there would be six in memory."""
    dataset = Samples(lambda index: np.full(2**15, 1 // index, np.int64))
    return shmloader.Loader(dataset, batch_size=4, on_error="skip", memory_limit="3MiB")


def awaited_and_auto():
    class Awaited(Samples):
        async def __getitem__(self, index):
            await asyncio.sleep(0.001)
            return random.random()

    return shmloader.Loader(Awaited(None), 4, num_workers="auto", max_workers=2, concurrency=3)


def raises():
    raise ValueError("no such split\nand a second line")


def exits():
    raise SystemExit("usage: train.py")


def crashes():
    os.kill(os.getpid(), signal.SIGKILL)


def nothing():
    return None


def empty():
    return []


def empty_stream():
    class Empty:
        def __iter__(self):
            return iter(())

    return Empty()


def bad_sample():
    return Samples(lambda index: {}["image"])


def torch_loader():
    """Random augmentation, a sampler's own generator, a collate_fn and a worker_init_fn."""
    import torch

    torch.ones(1 << 22).sum()  # enough to start OpenMP's threads, which do not survive a fork
    return torch.utils.data.DataLoader(
        Samples(lambda index: torch.rand(1 << 15) + random.random(), length=60),
        batch_size=6,
        shuffle=True,
        generator=torch.Generator().manual_seed(1),
        collate_fn=lambda samples: {"x": torch.stack(samples).bfloat16()},
        worker_init_fn=lambda worker: random.seed(torch.initial_seed() + worker),
        num_workers=1,
    )
