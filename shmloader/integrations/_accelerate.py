"""Has Accelerate build shmloader's loaders, and store their state.

Accelerate takes each loader apart and builds torch's own from the pieces, with no setting for
another class. So the names through which it builds them are replaced.
"""

from __future__ import annotations

import importlib
import logging
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

import accelerate
import torch
from accelerate import accelerator, data_loader

from shmloader._fetch.dataset_state import keeps_state, pickled_state
from shmloader._runtime.state import stored
from shmloader._runtime.state.values import LoaderState
from shmloader.integrations._accelerate_ranks import loading_by_rank, saving_by_rank
from shmloader.integrations._torchdata import is_torchdatas, position_for_torchdata
from shmloader.torch import _compat
from shmloader.torch._dataloader import DataLoader, own_options

_WITHOUT_WORKERS = {
    "multiprocessing_context": None,
    "persistent_workers": False,
    "prefetch_factor": None,
    "timeout": 0,
}
_EPOCH, _SHUFFLE = "accelerate_epoch", "accelerate_shuffle"
_HAS_TORCHDATA = find_spec("torchdata") is not None


def _needed(name: str, module: Any = data_loader) -> Any:
    if not hasattr(module, name):
        raise ImportError(
            f"shmloader relies on {module.__name__}.{name}, which Accelerate "
            f"{accelerate.__version__} does not have. Upgrade shmloader, or use Accelerate 1.16."
        )
    return getattr(module, name)


_StockLoader = _needed("DataLoader")
_COPIED_ARGUMENTS = _needed("_PYTORCH_DATALOADER_KWARGS")
_StockShard, _StockDispatcher = _needed("DataLoaderShard"), _needed("DataLoaderDispatcher")
_stock_save = _needed("save_accelerator_state", accelerator)
_stock_load = _needed("load_accelerator_state", accelerator)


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
    vars(accelerator).update(
        save_accelerator_state=saving_by_rank(_stock_save, _Resumable) if _holders else _stock_save,
        load_accelerator_state=loading_by_rank(_stock_load, _Resumable)
        if _holders
        else _stock_load,
    )


class _Captured(NamedTuple):
    """Accelerate asks for the state after every batch, so its dict is made only when it is read."""

    state: LoaderState
    added: dict[str, Any]
    dataset: bytes | None  # for torchdata


class _Resumable:
    """With `use_stateful_dataloader`, shmloader's state takes the place of torchdata's."""

    iteration: int
    end_of_dataloader: bool
    base_dataloader: Any
    _latest: _Captured | dict[str, Any]
    _set_aside: Any = None  # our loader, while torchdata's goes on from a state of its own

    def __init__(
        self, dataset: Any, *args: Any, use_stateful_dataloader: bool = False, **options: Any
    ) -> None:
        self._stock_options = {n: value for n, value in options.items() if n in _STOCK_ARGUMENTS}
        counts = [count for count in _holders.values() if count is not None]
        if isinstance(dataset, torch.utils.data.IterableDataset):
            options["seeding"] = "worker"  # whatever the process's default is
        elif counts:
            options.update({} if counts[0] else _WITHOUT_WORKERS, num_workers=counts[0])
        super().__init__(dataset, *args, **options)  # type: ignore[call-arg]
        self.use_stateful_dataloader = use_stateful_dataloader

    @property
    def dl_state_dict(self) -> dict[str, Any]:
        if isinstance(self._latest, _Captured):
            state, added, dataset = self._latest
            self._latest = {**stored.write(state), **added}
            workers = self._stock_options.get("num_workers", 0)
            if self.use_stateful_dataloader and _HAS_TORCHDATA and isinstance(workers, int):
                loader = self.base_dataloader
                self._latest |= position_for_torchdata(
                    state,
                    int(workers),
                    dataset,
                    sampler_has_state=keeps_state(_compat.index_sampler(loader)),
                    is_iterator=isinstance(loader.dataset, Iterator),
                )
        return self._latest

    @dl_state_dict.setter
    def dl_state_dict(self, state: dict[str, Any]) -> None:
        self._latest = state

    def _update_state_dict(self) -> None:
        loader = self.base_dataloader
        if self._set_aside is not None:
            super()._update_state_dict()  # type: ignore[misc]
            self.dl_state_dict.update(self._added())
            return
        # Without workers, torchdata goes on only from the state of that very moment.
        crosses = self.use_stateful_dataloader and _HAS_TORCHDATA
        is_needed = crosses and not self._stock_options.get("num_workers")
        source = loader.dataset if is_needed and hasattr(loader.dataset, "state_dict") else None
        state = loader._engine.capture(loader._epoch_settings())
        self._latest = _Captured(state, self._added(), pickled_state(source, logging.INFO))

    def _added(self) -> dict[str, Any]:
        ended = self.end_of_dataloader
        # Accelerate sets the sampler's epoch from this count, and does not store it.
        return {"_iterator_finished": ended, _EPOCH: self.iteration + ended}

    def load_state_dict(self, state_dict: dict[str, Any], strict: bool = True) -> None:
        self._take_back()
        if is_torchdatas(state_dict) and _HAS_TORCHDATA:
            stateful = importlib.import_module("torchdata.stateful_dataloader")
            ours = self._set_aside = self.base_dataloader
            self.base_dataloader = stateful.StatefulDataLoader(ours.dataset, **self._stock_options)
            self.base_dataloader.load_state_dict(state_dict)
        else:
            self.base_dataloader.load_state_dict(state_dict if self._reads() else {}, strict)
        self.iteration = state_dict.get(_EPOCH, self.iteration)
        self.dl_state_dict = dict(state_dict)

    def end(self) -> None:
        super().end()  # type: ignore[misc]
        loader = self.base_dataloader
        # Its persistent workers alone know where such a dataset's next epoch begins.
        if not (loader.persistent_workers and keeps_state(loader.dataset)):
            self._take_back()

    def _reads(self) -> bool:
        """Whether this rank takes batches from its own loader."""
        return True

    def _take_back(self) -> None:
        if self._set_aside is not None:
            self.base_dataloader, self._set_aside = self._set_aside, None

    def set_sampler(self, sampler: Any) -> None:
        # The seedable sampler makes its generator on first use, too late for a state to fit.
        if isinstance(sampler, data_loader.SeedableRandomSampler) and sampler.generator is None:
            sampler.generator = torch.Generator(device=torch.get_default_device())
        super().set_sampler(sampler)  # type: ignore[misc]


class _Shard(_Resumable, _StockShard):  # type: ignore[misc, valid-type]
    """Each rank loads its share of one order, drawn from a generator that they keep alike.

    All ranks may load the same stored state, so that generator is stored apart from a rank's own.
    """

    _shuffle_at_start: torch.Tensor | None = None

    def begin(self) -> None:
        super().begin()
        self._shuffle_at_start = self._shuffle_now()

    def _added(self) -> dict[str, Any]:
        shuffle = self._shuffle_now() if self.end_of_dataloader else self._shuffle_at_start
        return {**super()._added(), _SHUFFLE: shuffle}

    def load_state_dict(self, state_dict: dict[str, Any], strict: bool = True) -> None:
        super().load_state_dict(state_dict, strict)
        if self.synchronized_generator is not None and state_dict.get(_SHUFFLE) is not None:
            self.synchronized_generator.set_state(state_dict[_SHUFFLE].cpu())

    def _shuffle_now(self) -> torch.Tensor | None:
        generator = self.synchronized_generator
        return None if generator is None else generator.get_state()


class _Dispatcher(_Resumable, _StockDispatcher):  # type: ignore[misc, valid-type]
    """Rank 0 loads a batch for every rank, one step ahead."""

    def _fetch_batches(self, iterator: Any) -> Any:
        if self._set_aside is not None:
            return super()._fetch_batches(iterator)
        self._update_state_dict()
        before_all = self._latest
        fetched = super()._fetch_batches(iterator)
        self._latest = before_all  # Accelerate keeps the state from before the last rank's
        return fetched

    def _reads(self) -> bool:
        return not self.state.process_index
