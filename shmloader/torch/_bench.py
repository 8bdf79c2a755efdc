"""All that `shmloader bench` and `shmloader doctor` need from torch and torchvision."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from numpy.typing import NDArray
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, IterableDataset, default_collate

import shmloader
from shmloader._tree import map_leaves
from shmloader.torch._collate import TorchCollator

_usual_threads = torch.get_num_threads()


def stock_loader() -> type[Any]:
    return DataLoader


def stock_loader_on(device: torch.device | str) -> Callable[..., Any]:
    """torch's loader as scripts use it with a device: pin each batch, and then move it."""
    device = torch.device(device)
    if device.type == "cpu":
        return DataLoader

    def move(leaf: Any) -> Any:
        return leaf.to(device, non_blocking=True) if isinstance(leaf, torch.Tensor) else leaf

    class Moving(DataLoader[Any]):
        """Yields its batches on `device`."""

        def __iter__(self) -> Any:
            return (map_leaves(move, batch) for batch in super().__iter__())

    return lambda dataset, **arguments: Moving(dataset, **{**arguments, "pin_memory": True})


def default_collation() -> tuple[TorchCollator, Any]:
    """shmloader's fast way, and the `collate_fn` that it stands in for."""
    return TorchCollator(), default_collate


def seed(value: int) -> None:
    torch.manual_seed(value)


def use_one_thread() -> None:
    """OpenMP hangs in the child of a process that has run it on several threads."""
    torch.set_num_threads(1)


def use_usual_threads() -> None:
    torch.set_num_threads(_usual_threads)


def stay_on_one_thread_if_overridden() -> None:
    """Call after a user's code, which may have started OpenMP's threads after all."""
    global _usual_threads
    if torch.get_num_threads() != 1:
        _usual_threads = 1
        torch.set_num_threads(1)


def tensor(array: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(array).clone()


def pad_tokens(sequences: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    lengths = torch.tensor([sequence.shape[0] for sequence in sequences])
    tokens = pad_sequence(list(sequences), batch_first=True)
    return tokens, torch.arange(tokens.shape[1]) < lengths[:, None], lengths


def tensor_contents(value: object) -> tuple[str, NDArray[Any]] | None:
    """A tensor's dtype and shape as text, and its bytes. None for anything else."""
    if not isinstance(value, torch.Tensor):
        return None
    if value.is_nested:
        value = value.to_padded_tensor(0)
    if value.is_quantized:
        value = value.int_repr()
    dense = value.detach().cpu().to_dense().resolve_conj().resolve_neg()
    flat = torch.empty(dense.numel(), dtype=dense.dtype).copy_(dense.reshape(-1))
    return f"{value.dtype} {tuple(value.shape)}", flat.view(torch.uint8).numpy()


def is_loader(value: object) -> bool:
    return isinstance(value, DataLoader)


def is_our_loader(value: object) -> bool:
    return isinstance(value, shmloader.DataLoader)


def device_of(loader: shmloader.DataLoader[Any]) -> Any:
    """None where `device` is a subclass's own attribute, and not the loader's argument."""
    return loader.device if loader._uses_device else None


def is_iterable_dataset(value: object) -> bool:
    return isinstance(value, IterableDataset)


def training_transform(size: int, mean: Sequence[float], std: Sequence[float]) -> Any:
    from torchvision import transforms

    return transforms.Compose(
        [
            transforms.RandomResizedCrop(size),
            transforms.RandomHorizontalFlip(),
            transforms.ToTensor(),
            transforms.Normalize(mean, std),
        ]
    )


def gpus() -> list[str]:
    """The names of the GPUs that torch can use."""
    if not torch.cuda.is_available():
        return []
    return [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
