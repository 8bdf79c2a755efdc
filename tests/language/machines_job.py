"""What each rank of test_machines.py runs: the example, with a record of what it saw."""

import json
import os
import signal
import socket
from pathlib import Path

import torch.distributed as dist

import shmloader
from examples import train_language_model as example
from tests.cache.photos import COUNT, Photos

RANKS_AT_FIRST = 3
LAST_STEP_AT_FIRST = example.SAVE_EVERY + 2


def record(kind, **values):
    ranks = {"rank": dist.get_rank(), "ranks": dist.get_world_size()}
    with open(f"{kind}-{ranks['ranks']}-{ranks['rank']}.jsonl", "a") as file:
        print(json.dumps(ranks | values), file=file)


def try_sharing():
    """For each thing that ranks share: its values here, and which memory holds them."""
    name = socket.gethostname()
    shared = {
        "SharedList": shmloader.SharedList([name], across_ranks=True),
        "cache": shmloader.cache([name], across_ranks=True),
    }
    for what, items in shared.items():
        memory = os.fstat(items._data.fd).st_ino
        record("shared", what=what, machine=name, made_on=items[0], memory=memory)


def try_image_cache():
    """In turn, each rank loads the same images. Only a machine's first must decode them."""
    name, hits = socket.gethostname(), None
    loader = shmloader.Loader(Photos(), COUNT, cache="auto")
    for rank in range(dist.get_world_size()):
        if rank == dist.get_rank():
            list(loader)
            hits = loader.stats()["cache"]["hits"]
        dist.barrier()
    record("image cache", machine=name, hits=hits)


def main():
    dist.init_process_group("gloo")
    try_sharing()
    try_image_cache()
    for step, batch, loss in example.train(example.make_rows(), Path("checkpoints")):
        record("steps", step=step, rows=batch["input_ids"].tolist(), loss=loss)
        if (dist.get_world_size(), step) == (RANKS_AT_FIRST, LAST_STEP_AT_FIRST):
            dist.barrier()
            if dist.get_rank() == RANKS_AT_FIRST - 1:
                Path("ready to be killed").touch()
                signal.pause()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
