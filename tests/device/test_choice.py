import os

import pytest
import torch

import shmloader
from shmloader.torch import _cuda, _device_choice
from tests.support import Rows, assert_rows


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """Shows torch the given ones of four GPUs, of which the driver says that 0 is emptiest."""
    tool = tmp_path / "nvidia-smi"
    tool.write_text("#!/bin/sh\nprintf 'GPU-0, 900\\nGPU-1, [N/A]\\nGPU-2, 100\\nGPU-3, 500\\n'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("LOCAL_RANK", raising=False)

    def show(*visible):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", ",".join(map(str, visible)))
        monkeypatch.setattr(_cuda, "visible_devices", lambda: len(visible))
        monkeypatch.setattr(_cuda, "describe", lambda n: (f"Model {visible[n]}", str(visible[n])))
        _device_choice._roomiest.cache_clear()

    yield show
    _device_choice._roomiest.cache_clear()


def chosen(device):
    return str(shmloader.DataLoader([1], device=device).device)


@pytest.mark.parametrize(("visible", "expected"), [((), "cpu"), ((1, 2, 3), "cuda:2")])
def test_auto_takes_the_visible_gpu_with_most_room(gpus, visible, expected):
    gpus(*visible)
    assert chosen("auto") == expected


def test_auto_follows_the_local_rank(gpus, monkeypatch):
    gpus(0, 2)
    monkeypatch.setenv("LOCAL_RANK", "1")
    assert chosen("auto") == "cuda:1"
    monkeypatch.setenv("LOCAL_RANK", "2")
    with pytest.raises(ValueError, match="LOCAL_RANK=2"):
        chosen("auto")


@pytest.mark.parametrize("device", ["cuda:3", 3, torch.device("cuda", 3)])
def test_a_wrong_index_lists_the_devices(gpus, device):
    gpus(2, 3)
    with pytest.raises(
        ValueError, match=r"cuda:0 \(Model 2\), cuda:1 \(Model 3\).*'2,3'.*renumbered"
    ):
        chosen(device)


def test_cpu():
    assert_rows(shmloader.DataLoader(Rows(4), 2, num_workers=1, device="cpu"), 2, 2)
