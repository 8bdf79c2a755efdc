"""Trains a tiny transformer on two packed corpora, mixed, on any number of ranks and machines.

When a machine is lost, the others go on from the last checkpoint, and no row is lost or repeated.
On each machine, with a folder that all of them can reach:

    export TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1  # so that no restart reads old addresses
    torchrun --nnodes 1:2 --nproc-per-node 2 --max-restarts 3 --rdzv-backend c10d \\
        --rdzv-endpoint HOST:29400 examples/train_language_model.py FOLDER
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.utils.data import ConcatDataset

import shmloader

VOCABULARY, LENGTH, WIDTH, HEADS = 256, 64, 32, 2
WEIGHTS = 0.75, 0.25
EPOCHS, ROWS_AN_EPOCH, BATCH_SIZE, SAVE_EVERY = 2, 150, 4, 4


def documents(count: int, stride: int) -> Iterator[dict[str, np.ndarray]]:
    """In place of tokenised text: runs of numbers that go up by `stride`."""
    random = np.random.default_rng(stride)
    for length in random.integers(2, LENGTH, count):
        tokens = (random.integers(VOCABULARY) + stride * np.arange(length)) % VOCABULARY
        yield {"input_ids": tokens, "labels": tokens}


def make_rows() -> ConcatDataset:
    # One rank on each machine makes a corpus, and the others there share its memory.
    prose = shmloader.SharedList(documents(600, 1), across_ranks=True)
    code = shmloader.SharedList(documents(200, 3), across_ranks=True)
    return ConcatDataset(
        [shmloader.Packed(prose, LENGTH), shmloader.Packed(code, LENGTH, split=False)]
    )


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, 0.0, batch_first=True)
        self.head = nn.Linear(WIDTH, VOCABULARY)

    def forward(
        self, input_ids: torch.Tensor, position_ids: torch.Tensor, labels: torch.Tensor
    ) -> torch.Tensor:
        # A token sees itself and the earlier tokens of its own document.
        distance = torch.arange(LENGTH)[:, None] - torch.arange(LENGTH)
        hidden = (distance < 0) | (distance > position_ids[:, :, None])
        states = self.tokens(input_ids) + self.positions(position_ids)
        logits = self.head(self.layer(states, hidden.repeat_interleave(HEADS, 0)))
        return nn.functional.cross_entropy(logits[:, :-1].transpose(1, 2), labels[:, 1:])


def train(rows: ConcatDataset, folder: Path) -> Iterator[tuple[int, dict, float]]:
    """Yields each step's number, batch and loss."""
    sampler = shmloader.MixedSampler(rows, WEIGHTS, num_samples=ROWS_AN_EPOCH)
    loader = shmloader.DataLoader(rows, BATCH_SIZE, sampler=sampler, num_workers=1)
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Transformer())
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)

    def state(step: int) -> dict:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "loader": loader, "step": step}

    step = 0
    if whole := sorted(folder.glob("step-*/.metadata")):  # that file is written last
        loaded, planner = state(0), dcp.DefaultLoadPlanner(allow_partial_load=True)
        dcp.load(loaded, checkpoint_id=whole[-1].parent, planner=planner)
        weights, moments, step = loaded["model"], loaded["optimizer"], loaded["step"]
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)

    for epoch in range(sampler.epoch, EPOCHS):
        sampler.set_epoch(epoch)
        for batch in loader:
            loss = model(**batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0:
                dcp.save(state(step), checkpoint_id=folder / f"step-{step:09}")
            yield step, batch, loss.item()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the checkpoints")
    folder = parser.parse_args().folder
    dist.init_process_group("gloo")
    for step, _, loss in train(make_rows(), folder):
        if dist.get_rank() == 0:
            print(f"step {step} on {dist.get_world_size()} ranks: loss {loss:.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
