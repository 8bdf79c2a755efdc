"""Tensors that spawned workers make on the GPU."""

import torch

import shmloader
from tests.device.cuda.common import on_host
from tests.support import assert_same, row, unchanged


class OnGpu:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        torch.cuda.ipc_collect()
        return row(index).cuda(), torch.cuda.memory_allocated() // row(0).nbytes


def test_abandoned_epochs_leave_no_memory_behind():
    options = {"multiprocessing_context": "spawn", "persistent_workers": True}
    with shmloader.DataLoader(
        OnGpu(), None, num_workers=1, collate_fn=unchanged, device="cuda", **options
    ) as loader:
        for device in ["cuda"] * 8 + [None] * 8:
            loader.device = device
            next(iter(loader))
        samples = [(on_host([tensor])[0], alive) for tensor, alive in loader]
    assert_same([tensor for tensor, _ in samples], [row(index) for index in range(8)])
    assert samples[0][1] <= 4, samples[0][1]
