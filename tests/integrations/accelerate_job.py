"""A loop under Accelerate that records its batches. As a program: one rank of two."""

import sys
from pathlib import Path

import torch
from accelerate import Accelerator, DataLoaderConfiguration
from torch.utils.data import IterableDataset

import shmloader
from shmloader.integrations.accelerate import enable
from tests.integrations.common import noisy, samples
from tests.support import seed_everything


class Counting(IterableDataset):
    def __iter__(self):
        return map(noisy, range(12))


def make_loader(source, **options):
    if source == "iterable":
        return shmloader.DataLoader(Counting(), 2, num_workers=1, **options)
    return shmloader.DataLoader(samples(), 2, shuffle=True, num_workers=1, **options)


def prepared(source, seed):
    seed_everything(seed)
    config = DataLoaderConfiguration(
        use_stateful_dataloader=True, use_seedable_sampler=source == "seedable", data_seed=3
    )
    accelerator = Accelerator(cpu=True, dataloader_config=config)
    return accelerator, accelerator.prepare(make_loader(source))


def run(loader, step=0, after_step=lambda step: None):
    """The batches from `step` to the end of the third epoch."""
    seen = []
    for _ in range(loader.iteration, 3):
        for batch in loader:
            seen.append(batch)
            after_step(step + len(seen))
    return seen


def resume(source, folder):
    accelerator, loader = prepared(source, 1)
    states = [None]

    def after_step(step):
        states.append(loader.state_dict())
        if step == 4:
            accelerator.save_state(folder)

    whole = run(loader, after_step=after_step)
    torch.distributed.broadcast_object_list(states)
    accelerator, loader = prepared(source, 2)
    accelerator.load_state(folder)
    runs = {0: whole, "saved": run(loader)}
    for step in (3, 4):
        _, loader = prepared(source, 2)
        loader.load_state_dict(states[step])
        runs[step] = run(loader)
    return accelerator.process_index, {"runs": runs, "stats": loader.stats()}


def main(folder):
    enable()
    results = {}
    for source in ("shuffled", "seedable", "iterable"):
        rank, results[source] = resume(source, folder / source)
    torch.save(results, folder / f"rank{rank}.pt")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
