"""Programs that make CUDA the default. `set_default_tensor_type` does so without a torch mode."""

import io
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import transforms
from torchvision.io import decode_image

import shmloader
from shmloader._adapters.torch_tensors import INTERCEPTED
from tests.support import Computed, assert_same

PIXELS = np.random.default_rng(0).integers(256, size=(90, 120, 3), dtype=np.uint8)
Image.fromarray(PIXELS).save(FILE := io.BytesIO(), "JPEG")


def by_pillow(_):
    steps = transforms.Compose([transforms.Resize(40), transforms.PILToTensor()])
    return steps(Image.open(io.BytesIO(FILE.getvalue())))


def by_torchvision(_):
    return decode_image(torch.frombuffer(bytearray(FILE.getvalue()), dtype=torch.uint8))


@pytest.mark.parametrize(
    ("load", "step"), [(by_pillow, "Compose"), (by_torchvision, "decode_image")]
)
def test_images_are_as_under_torchs_loader(load, step):
    warnings.simplefilter("ignore")
    list(shmloader.DataLoader(Computed(2, load), None))  # so that the self-checks have passed
    torch.set_default_tensor_type(torch.cuda.FloatTensor)
    options = {"batch_size": None, "generator": torch.Generator("cuda")}
    loader = shmloader.DataLoader(Computed(2, load), **options)
    ours, theirs = list(loader), list(torch.utils.data.DataLoader(Computed(2, load), **options))
    torch.set_default_tensor_type(torch.FloatTensor)
    assert_same(ours, theirs)
    assert INTERCEPTED in loader.stats()["fast_paths"][step]["declined"]


@pytest.mark.parametrize("how", ["device", "type"])
def test_workers_that_cannot_use_the_default_gpu_collate_in_main_memory(how):
    warnings.simplefilter("ignore")
    torch.cuda.init()
    if how == "device":
        torch.set_default_device("cuda")
    else:
        torch.set_default_tensor_type(torch.cuda.FloatTensor)
    options = {"num_workers": 1, "generator": torch.Generator("cuda")}
    ((pixels, labels),) = shmloader.DataLoader([(PIXELS, 7)] * 2, 2, **options)
    assert (pixels.numpy() == PIXELS).all() and labels.tolist() == [7, 7]
