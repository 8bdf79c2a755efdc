"""Which GPU is used. The stand-in's have 5 GiB, an unknown amount, 1 GiB and 9 GiB free."""

import multiprocessing
import os

import pytest
import torch

import shmloader
from shmloader import _nvml
from tests.device.cuda.common import contexts, on_device, on_host
from tests.support import Rows, assert_rows


def automatic():
    return str(shmloader.DataLoader([1], device="auto").device)


@pytest.mark.parametrize(
    ("visible", "variables", "expected"),
    [
        ("", {}, "cpu"),
        ("3,1,2", {}, "cuda:0"),
        ("1,2,0", {}, "cuda:2"),
        ("2", {"LOCAL_RANK": "3"}, "cuda:0"),
        ("0,1,3", {"LOCAL_RANK": "1", "SLURM_LOCALID": "0"}, "cuda:1"),
        ("0,1,3", {"SLURM_LOCALID": "1"}, "cuda:1"),
        ("0,1,3", {"OMPI_COMM_WORLD_LOCAL_RANK": "0"}, "cuda:0"),
        ("2,3", {"SLURM_LOCALID": "2"}, "cuda:1"),
    ],
)
def test_auto(cuda, visible, variables, expected):
    os.environ.update(variables, CUDA_VISIBLE_DEVICES=visible)
    assert (automatic(), contexts()) == (expected, [])


@pytest.mark.parametrize("index", [0, 2])
def test_auto_follows_set_device(cuda, index):
    loader = shmloader.DataLoader([1], device="auto")
    torch.cuda.set_device(index)
    assert loader.device.index == index


def test_loaders_agree_on_auto(cuda):
    assert automatic() == "cuda:3"
    torch.ones(1).to("cuda:0")
    assert automatic() == "cuda:3"


@pytest.mark.filterwarnings("ignore:CUDA initialization")
def test_auto_takes_the_cpu_where_cuda_cannot_start(cuda):
    cuda.driver_too_old = True
    assert (torch.cuda.device_count(), automatic()) == (4, "cpu")


def test_auto_refuses_a_local_rank_without_a_gpu(cuda):
    os.environ["LOCAL_RANK"] = "4"
    with pytest.raises(ValueError, match="LOCAL_RANK=4"):
        automatic()


@pytest.mark.parametrize("device", ["cuda:3", 3, torch.device("cuda", 3)])
def test_a_wrong_index_lists_the_devices(cuda, device):
    os.environ["CUDA_VISIBLE_DEVICES"] = "2,3"
    listed = r"cuda:0 \(Stand-in 2\), cuda:1 \(Stand-in 3\).*'2,3'.*renumbered"
    with pytest.raises(ValueError, match=listed):
        shmloader.DataLoader([1], device=device)


@pytest.mark.parametrize("device", ["auto", "cuda", "cuda:0"])
def test_a_launcher_can_fork_after_the_constructor(device):
    loader = on_device(Rows(4), device=device)
    rank = multiprocessing.get_context("fork").Process(
        target=lambda: assert_rows(on_host(loader), 2, 2)
    )
    rank.start()
    rank.join()
    assert rank.exitcode == 0


def test_without_nvml_the_index_is_checked_at_iter(cuda, monkeypatch):
    monkeypatch.setattr(_nvml, "gpus", list)
    monkeypatch.setattr(torch.cuda, "_device_count_nvml", lambda: -1)
    loader = on_device(Rows(4), device="cuda:4")
    assert not cuda.started
    with pytest.raises(ValueError, match="asks for GPU 4"):
        iter(loader)


@pytest.mark.parametrize("workers", [0, 1])
def test_no_context_is_made_on_another_gpu(workers):
    last = torch.cuda.device_count() - 1
    with on_device(Rows(8), device=last, num_workers=workers) as loader:
        assert_rows(on_host(loader), 4, 2)
    assert (contexts(), torch.cuda.current_device()) == ([last], 0)


def test_pinning_makes_no_context_on_another_gpu():
    last = torch.cuda.device_count() - 1
    torch.cuda.set_device(last)
    assert_rows(shmloader.DataLoader(Rows(8), 2, num_workers=1, pin_memory=True), 4, 2)
    assert contexts() == [last]


def test_nvml_and_torch_name_a_gpu_alike():
    properties = torch.cuda.get_device_properties(0)
    assert (properties.name, str(properties.uuid)) in [gpu[:2] for gpu in _nvml.gpus()]
