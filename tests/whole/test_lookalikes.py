"""Datasets of known types whose samples are not what a reader would make of them."""

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from torch.utils.data import Subset, TensorDataset
from torchvision import datasets, transforms

import shmloader


def first_batches(dataset, **options):
    loaders = torch.utils.data.DataLoader, shmloader.DataLoader
    return [next(iter(loader(dataset, **options)))[0] for loader in loaders]


@pytest.mark.parametrize(("owner", "name"), [(Image, "open"), (Image.Image, "convert")])
def test_a_folder_calls_a_patched_pillow(tmp_path, monkeypatch, owner, name):
    (tmp_path / "cats").mkdir()
    pixels = np.random.default_rng(0).integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "cats" / "one.jpg")
    dataset = datasets.ImageFolder(tmp_path, transforms.ToTensor())
    unpatched, _ = first_batches(dataset, batch_size=4)
    stock = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: ImageOps.mirror(stock(*arguments)))
    theirs, ours = first_batches(dataset, batch_size=4)
    assert torch.equal(ours, theirs)
    assert torch.equal(ours, unpatched.flip(-1))


@pytest.mark.filterwarnings("ignore:indexing with dtype torch.uint8")
def test_byte_indices_of_a_subset_are_masks():
    dataset = Subset(TensorDataset(torch.arange(5)), torch.ones(64, dtype=torch.uint8))
    theirs, ours = first_batches(dataset, batch_size=64)
    assert torch.equal(ours, theirs)
