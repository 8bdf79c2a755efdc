"""Has Accelerate build shmloader's loaders, and store their state.

Accelerate takes each loader apart and builds torch's own from the pieces, with no setting for
another class. So the names through which it builds them are replaced.
"""

from __future__ import annotations

from typing import Any

import accelerate
import torch
from accelerate import data_loader

from shmloader.torch._dataloader import DataLoader, own_options

_WITHOUT_WORKERS = {
    "multiprocessing_context": None,
    "persistent_workers": False,
    "prefetch_factor": None,
    "timeout": 0,
}
_EPOCH, _SHUFFLE = "accelerate_epoch", "accelerate_shuffle"


def _needed(name: str) -> Any:
    if not hasattr(data_loader, name):
        raise ImportError(
            f"shmloader relies on accelerate.data_loader.{name}, which Accelerate "
            f"{accelerate.__version__} does not have. Upgrade shmloader, or use Accelerate 1.16."
        )
    return getattr(data_loader, name)


_StockLoader = _needed("DataLoader")
_COPIED_ARGUMENTS = _needed("_PYTORCH_DATALOADER_KWARGS")
_StockShard, _StockDispatcher = _needed("DataLoaderShard"), _needed("DataLoaderDispatcher")


_STOCK_ARGUMENTS = dict(_COPIED_ARGUMENTS)
_holders: dict[object, Any] = {}  # each with the count of workers that it asks for, or None


def hold(holder: object, num_workers: Any = None) -> None:
    """Replace the names, for as long as anyone who has asked for that has not let go."""
    _holders[holder] = num_workers
    _apply()


def let_go(holder: object) -> None:
    _holders.pop(holder, None)
    _apply()


def _apply() -> None:
    # `device` is left out: Accelerate places batches itself, and has an argument of that name.
    options = {name: default for name, default in own_options().items() if name != "device"}
    _COPIED_ARGUMENTS.clear()
    _COPIED_ARGUMENTS.update(_STOCK_ARGUMENTS, **options if _holders else {})
    vars(data_loader).update(
        DataLoader=DataLoader if _holders else _StockLoader,
        DataLoaderShard=_Shard if _holders else _StockShard,
        DataLoaderDispatcher=_Dispatcher if _holders else _StockDispatcher,
    )


class _Resumable:
    """With `use_stateful_dataloader`, shmloader's state takes the place of torchdata's."""

    iteration: int
    end_of_dataloader: bool
    dl_state_dict: dict[str, Any]

    def __init__(
        self, dataset: Any, *args: Any, use_stateful_dataloader: bool = False, **options: Any
    ) -> None:
        counts = [count for count in _holders.values() if count is not None]
        if isinstance(dataset, torch.utils.data.IterableDataset):
            options["seeding"] = "worker"  # whatever the process's default is
        elif counts:
            options.update({} if counts[0] else _WITHOUT_WORKERS, num_workers=counts[0])
        super().__init__(dataset, *args, **options)  # type: ignore[call-arg]
        self.use_stateful_dataloader = use_stateful_dataloader

    def _update_state_dict(self) -> None:
        super()._update_state_dict()  # type: ignore[misc]
        # Accelerate sets the sampler's epoch from this count, and does not store it.
        self.dl_state_dict[_EPOCH] = self.iteration + self.end_of_dataloader

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)  # type: ignore[misc]
        self.iteration = state_dict.get(_EPOCH, self.iteration)
        self.dl_state_dict = dict(state_dict)

    def set_sampler(self, sampler: Any) -> None:
        # The seedable sampler makes its generator on first use, too late for a state to fit.
        if isinstance(sampler, data_loader.SeedableRandomSampler) and sampler.generator is None:
            sampler.generator = torch.Generator(device=torch.get_default_device())
        super().set_sampler(sampler)  # type: ignore[misc]


class _Shard(_Resumable, _StockShard):  # type: ignore[misc, valid-type]
    """Each rank loads its share of one order, drawn from a generator that they keep alike.

    All ranks load the same stored state, so that generator is stored apart from a rank's own.
    """

    _shuffle_at_start: torch.Tensor | None = None

    def begin(self) -> None:
        super().begin()
        self._shuffle_at_start = self._shuffle_now()

    def _update_state_dict(self) -> None:
        super()._update_state_dict()
        ended = self.end_of_dataloader
        self.dl_state_dict[_SHUFFLE] = self._shuffle_now() if ended else self._shuffle_at_start

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        if self.synchronized_generator is not None and state_dict.get(_SHUFFLE) is not None:
            self.synchronized_generator.set_state(state_dict[_SHUFFLE].cpu())

    def _shuffle_now(self) -> torch.Tensor | None:
        generator = self.synchronized_generator
        return None if generator is None else generator.get_state()


class _Dispatcher(_Resumable, _StockDispatcher):  # type: ignore[misc, valid-type]
    """Rank 0 loads a batch for every rank, one step ahead."""

    def _fetch_batches(self, iterator: Any) -> Any:
        self._update_state_dict()
        before_all = self.dl_state_dict
        fetched = super()._fetch_batches(iterator)
        self.dl_state_dict = before_all  # Accelerate keeps the state from before the last rank's
        return fetched
