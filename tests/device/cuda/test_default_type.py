"""Programs that make CUDA the default by `set_default_tensor_type`, which is no torch mode."""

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
