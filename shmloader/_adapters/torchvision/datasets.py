"""The little that `ImageFolder` needs from torch's datasets."""

from typing import Any

import torch


def concatenate(*datasets: Any) -> Any:
    """What `+` makes of torch's datasets."""
    return torch.utils.data.ConcatDataset(datasets)
