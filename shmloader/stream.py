"""Runs any iterator of batches in workers, as one stream that goes on from epoch to epoch."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, Self, TypeVar

from shmloader._fetch.dataset_state import keeps_state
from shmloader._fetch.info import worker_info
from shmloader._fetch.recovery.digest import WHOLE, Digester
from shmloader._fetch.sharding import StreamSettings, checked_ranks, stream_settings
from shmloader._options import is_count
from shmloader._runtime.epoch.with_workers import TimedOut
from shmloader.loader import Loader

__all__ = ["Stream"]

T = TypeVar("T")

# Workers count as identical when this many first batches are; one could match by chance.
_BATCHES_COMPARED = 3
_DRY: Any = object()
_FORMAT = "shmloader.Stream"
_VERSION = 1


class Stream(Generic[T]):
    """The batches of `make_iterator()`, called once in each worker, taken from the workers in turn.

    Each `iter()` goes on where the last one stopped. An epoch is `batches_per_epoch` batches, or
    without that, lasts until every worker's iterator has ended. Iterators that have all ended are
    made anew, in the same workers.

    Each worker has its own seeds for `random`, `numpy.random` and torch. To divide fixed data among
    the workers, pass it through `shmloader.shard`. Both follow `rank` and `world_size`, which are
    by default the job's. The other arguments are those of `Loader`.
    """

    def __init__(
        self,
        make_iterator: Callable[[], Iterable[T]],
        *,
        num_workers: int,
        batches_per_epoch: int | None = None,
        seed: int | None = None,
        prefetch_factor: int | None = None,
        timeout: float = 0,
        multiprocessing_context: Any = None,
        max_restarts: int = 3,
        memory_limit: int | str | None = None,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        if not callable(make_iterator):
            raise TypeError(
                "make_iterator must be a function that returns the batches, so that each worker "
                f"can call it; found {type(make_iterator).__name__}"
            )
        if batches_per_epoch is not None and not is_count(batches_per_epoch, 1):
            raise ValueError(
                f"batches_per_epoch must be None or a positive integer, not {batches_per_epoch!r}"
            )
        self._batches_per_epoch = batches_per_epoch
        settings = StreamSettings(checked_ranks(rank, world_size), batches_per_epoch is not None)
        self._loader = Loader(
            _Source(make_iterator, settings),
            batch_size=None,
            num_workers=num_workers,
            persistent_workers=bool(num_workers),
            seed=seed,
            prefetch_factor=prefetch_factor,
            timeout=timeout,
            multiprocessing_context=multiprocessing_context,
            max_restarts=max_restarts,
            memory_limit=memory_limit,
        )
        self._loader._ranks = settings.ranks
        self._taken = 0  # batches of the latest epoch, if it is unfinished
        self._resuming = False
        self._pass: Iterator[Any] | None = None
        self._fingerprints: dict[int, list[int]] | None = {}  # None once compared

    def __iter__(self) -> Iterator[T]:
        if self._batches_per_epoch is None:
            while (batch := self._next()) is not _DRY:
                yield batch
            return
        self._taken, self._resuming = self._taken if self._resuming else 0, False
        for taken in range(self._taken + 1, self._batches_per_epoch + 1):
            if (batch := self._next()) is _DRY and (batch := self._next()) is _DRY:
                raise RuntimeError(
                    f"make_iterator() gave no batches, and an epoch needs {self._batches_per_epoch}"
                )
            self._taken = taken % self._batches_per_epoch
            yield batch

    def __len__(self) -> int:
        if self._batches_per_epoch is None:
            raise TypeError("a Stream has a length only with batches_per_epoch")
        return self._batches_per_epoch

    def __bool__(self) -> bool:
        return True

    def stats(self) -> dict[str, Any]:
        """The same as `Loader.stats`."""
        return self._loader.stats()

    def explain(self) -> str:
        """The same as `Loader.explain`."""
        return self._loader.explain()

    def state_dict(self) -> dict[str, Any]:
        """Where the stream stands after the last batch that it delivered. Starts no workers."""
        loader = self._loader.state_dict()
        return {"format": _FORMAT, "version": _VERSION, "taken": self._taken, "loader": loader}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        """Go on from there: the next `iter()` gives the rest of that epoch. `{}` starts afresh.

        `strict` is as in `Loader.load_state_dict`.
        """
        taken, loader = _read_state(state_dict)
        if taken and taken >= (self._batches_per_epoch or 0):
            raise ValueError(
                f"this state does not fit the Stream: it stopped after {taken} batches of an "
                f"epoch, and batches_per_epoch is now {self._batches_per_epoch}"
            )
        self._loader.load_state_dict(loader, strict)
        self._start_over()
        self._taken, self._resuming = taken, True
        if loader:
            self._fingerprints = None  # the first batches may be past

    def close(self) -> None:
        """Stop the workers. Batches stay valid, and iterating again starts new iterators."""
        self._start_over()
        self._loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _start_over(self) -> None:
        self._pass = None
        if self._fingerprints:
            self._fingerprints = {}

    def _next(self) -> Any:
        if self._pass is None:
            self._pass = iter(self._loader)
        try:
            mark, batch = self._pass.__next__()  # an interrupt could follow next()
        except StopIteration:
            self._pass = None
            self._compare_workers()
            return _DRY
        except Exception as error:
            # A generator that raised has ended, and going on would drop its shard in silence.
            # After a timeout or a warning, though, the batch is still to come.
            if not isinstance(error, Warning | TimedOut):
                self._start_over()
            raise
        if mark is not None and self._fingerprints is not None:
            worker, fingerprint = mark
            self._fingerprints.setdefault(worker, []).append(fingerprint)
            if all(len(prints) == _BATCHES_COMPARED for prints in self._fingerprints.values()):
                self._compare_workers()
        return batch

    def _compare_workers(self) -> None:
        fingerprints, self._fingerprints = self._fingerprints or {}, None
        first_with: dict[tuple[int, ...], int] = {}
        for worker, prints in fingerprints.items():
            twin = first_with.setdefault(tuple(prints), worker)
            # Batches that repeat among themselves, as dummy data does, may be alike in any share.
            if twin != worker and len(set(prints)) == len(prints):
                self._pass, self._fingerprints = None, {}
                self._loader.close()
                raise ValueError(
                    f"Workers {twin} and {worker} of this Stream yield identical batches, so the "
                    "data is repeated. In make_iterator, take this worker's share with "
                    "shmloader.shard(items), or seed your own generator with "
                    "shmloader.worker_info().seed."
                ) from None


def _read_state(state: object) -> tuple[int, Mapping[str, Any]]:
    """The batches taken from an unfinished epoch, and the loader's state."""
    if not isinstance(state, Mapping):
        raise TypeError(f"a Stream's state is a dict, not {type(state).__name__}")
    if not state:
        return 0, {}
    if state.get("format") != _FORMAT:
        raise ValueError(f"this is not a Stream's state (its keys are {list(state)!r:.200})")
    if state.get("version") != _VERSION:
        raise ValueError(
            f"this Stream state has version {state.get('version')!r}, and this shmloader reads "
            f"version {_VERSION}: upgrade shmloader"
        )
    if not is_count(state.get("taken"), 0) or not isinstance(state.get("loader"), Mapping):
        raise ValueError('this Stream state is damaged: it needs a count "taken" and a "loader"')
    return state["taken"], state["loader"]


class _Source:
    """The dataset in each worker."""

    def __init__(
        self, make_iterator: Callable[[], Iterable[Any]], settings: StreamSettings
    ) -> None:
        self._make_iterator = make_iterator
        self._settings = settings

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        made = _call_with(self._settings, self._make_iterator)
        try:
            batches = _call_with(self._settings, iter, made)
        except TypeError as error:
            error.add_note("make_iterator must return an iterable of batches, or yield them.")
            raise
        return (_ResumableMarked if keeps_state(batches) else _Marked)(batches, self._settings)


def _call_with(settings: StreamSettings, function: Callable[..., T], *arguments: Any) -> T:
    """Without workers, the trainer's own code runs between the calls, and must not see them."""
    token = stream_settings.set(settings)
    try:
        return function(*arguments)
    finally:
        stream_settings.reset(token)


class _Marked:
    """Pairs the first batches with the worker's id and their fingerprint, and others with None."""

    def __init__(self, batches: Any, settings: StreamSettings) -> None:
        self._batches = batches
        self._settings = settings
        info = worker_info()
        self._worker = info.id if info else 0
        self._to_mark = _BATCHES_COMPARED if info and info.num_workers > 1 else 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> tuple[Any, Any]:
        batch = _call_with(self._settings, next, self._batches)
        if not self._to_mark:
            return None, batch
        self._to_mark -= 1
        return (self._worker, Digester(WHOLE)(batch)), batch


class _ResumableMarked(_Marked):
    """Lets the loader resume the iterator, and replace a killed worker, without a replay."""

    def state_dict(self) -> dict[str, Any]:
        return {"to_mark": self._to_mark, "batches": self._batches.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._to_mark = state["to_mark"]
        _call_with(self._settings, self._batches.load_state_dict, state["batches"])
