"""Float images that keep OpenCV's order in memory are stacked as torch stacks them."""

import pytest
import torch

from shmloader import DataLoader
from shmloader._batched import _gather


@pytest.mark.parametrize("odd_one", [False, True])
def test_images_with_their_channels_last(odd_one, monkeypatch, tmp_path):
    images = [torch.randn(70, 53, 3).permute(2, 0, 1) for _ in range(4)]
    if odd_one:
        images[2] = images[2].contiguous()
    split, marker = _gather.split_channels, tmp_path / "ran"
    monkeypatch.setattr(_gather, "split_channels", lambda *given: (marker.touch(), split(*given)))
    options = {"num_workers": 1, "multiprocessing_context": "fork", "native": False}
    (ours,) = DataLoader(images, 4, **options)
    (theirs,) = torch.utils.data.DataLoader(images, 4, num_workers=1)
    assert torch.equal(ours, theirs) and ours.stride() == theirs.stride()
    assert marker.exists() != odd_one
