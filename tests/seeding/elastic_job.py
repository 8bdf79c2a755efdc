"""One rank of a job that stops after a few steps, and is started again with other settings."""

import json
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import shmloader
from tests.seeding.common import Draws, train

LENGTH, EPOCHS, STOP_AFTER = 50, 2, 3


def make_loader(batch_size, workers, rank):
    torch.manual_seed(100 + rank)  # as many scripts do, so that dropout differs between ranks
    sampler = shmloader.ShardedSampler(LENGTH, seed=3)
    return shmloader.DataLoader(
        Draws(LENGTH), batch_size, sampler=sampler, num_workers=workers, seeding="sample"
    )


def main():
    dist.init_process_group("gloo")
    rank, path = dist.get_rank(), Path("checkpoint.pt")
    checkpoint = torch.load(path, weights_only=True) if path.exists() else None
    seen, checkpoint = train(
        make_loader(*map(int, sys.argv[1:]), rank),
        EPOCHS,
        checkpoint,
        None if checkpoint else STOP_AFTER,
        lambda step, batch: dist.all_reduce(torch.rand(1)),
    )
    if checkpoint and rank == 0:
        torch.save(checkpoint, path)
    Path(f"rank{rank}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
