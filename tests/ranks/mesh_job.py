"""One of four ranks, in two data-parallel groups of two tensor-parallel ranks."""

import json
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh

import shmloader


def batches():
    for item in shmloader.shard(range(9), remainder="pad"):
        yield item, torch.rand(()).item()


def main():
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))
    place = {"rank": mesh["dp"].get_local_rank(), "world_size": mesh["dp"].size()}
    seen = []
    with shmloader.Stream(batches, num_workers=2, seed=0, **place) as stream:
        for batch in stream:
            dist.all_reduce(torch.ones(1))  # would hang or fail if a rank took another step
            seen.append(batch)
    Path(f"rank{dist.get_rank()}.json").write_text(json.dumps(seen))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
