"""What each rank of test_torchrun.py runs, in a folder where it leaves its findings."""

import json
import os
import signal
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.data import TensorDataset

import shmloader

KILL_AT_STEP = 7


def train(batch_size, wrap=lambda model: model, after_step=None, checkpoint=None):
    torch.manual_seed(0)
    dataset = TensorDataset(torch.randn(40, 3).double(), torch.randn(40, 1).double())
    model = torch.nn.Linear(3, 1).double()
    sampler = shmloader.ShardedSampler(dataset)
    loader = shmloader.DataLoader(dataset, batch_size, sampler=sampler, num_workers=1)
    first_epoch = step = 0
    if checkpoint:
        model.load_state_dict(checkpoint["model"])
        loader.load_state_dict(checkpoint["loader"])
        first_epoch, step = checkpoint["epoch"], checkpoint["step"]
    wrapped, optimizer = wrap(model), torch.optim.SGD(model.parameters(), 0.1)
    for epoch in range(first_epoch, 3):
        sampler.set_epoch(epoch)
        for inputs, targets in loader:
            optimizer.zero_grad()
            torch.nn.functional.mse_loss(wrapped(inputs), targets).backward()
            optimizer.step()
            step += 1
            if after_step:
                state = {"model": model.state_dict(), "loader": loader.state_dict()}
                after_step({**state, "epoch": epoch, "step": step})
    return model.weight.tolist()


def save_and_maybe_die(checkpoint):
    if dist.get_rank() == 0:
        torch.save(checkpoint, "checkpoint.pt")
    dist.barrier()
    if checkpoint["step"] == KILL_AT_STEP and dist.get_rank() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    dist.barrier()


def error_of(call):
    try:
        call()
    except Exception as error:
        return f"{type(error).__name__}: {error}"
    return None


def share_data(rank):
    read = []
    items = shmloader.SharedList((read.append(n) or n for n in range(5)), across_ranks=True)
    cached = shmloader.cache(range(6), num_workers=1, across_ranks=True)
    sampler = torch.utils.data.DistributedSampler(cached, shuffle=False)
    return {
        "items": list(items),
        "read": len(read),
        "memory": [os.fstat(each._data.fd).st_ino for each in (items, cached)],
        "sharded": list(shmloader.DataLoader(cached, None, sampler=sampler, num_workers=1)),
        "unsharded": list(shmloader.DataLoader(cached, None, num_workers=1)),
        "agreed": shmloader.check_same_length(items),
        "lengths": error_of(lambda: shmloader.check_same_length(range(5 + rank))),
        "cache lengths": error_of(lambda: shmloader.cache(range(5 + rank), across_ranks=True)),
        "build": error_of(lambda: shmloader.SharedList((1 / 0 for _ in "a"), across_ranks=True)),
    }


def main():
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    checkpoint = torch.load("checkpoint.pt") if Path("checkpoint.pt").exists() else None
    weights = train(4, torch.nn.parallel.DistributedDataParallel, save_and_maybe_die, checkpoint)
    findings = {"weights": weights, "resumed at": checkpoint["step"], **share_data(rank)}
    Path(f"rank{rank}.json").write_text(json.dumps(findings))
    if rank == 1:
        dist.barrier()
        os._exit(0)
    dist.barrier()
    if error_of(lambda: shmloader.SharedList([1], across_ranks=True)):
        Path("noticed the lost rank").touch()
    os._exit(0)


if __name__ == "__main__":
    main()
