"""The one kind of hook, by which reports, warnings and integrations follow a loader."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from shmloader._random.rng import Generator


class Hook:
    """Override what is needed. A hook changes no batch and draws no number.

    A loader has its hooks for life, in the trainer. At each epoch, each of them may return another
    one to run where the batches are loaded, which answers it with notes. Arguments that the layers
    above define have no type here: `LoaderBase`, `Settings`, `Progress`, `BatchEvent`, `Worker`.
    """

    # Around the loader's own methods, each with the call that would have been made.

    def iterate(self, loader: Any, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        return start()

    def state_dict(self, loader: Any, capture: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        return capture()

    def load_state_dict(
        self, loader: Any, state: Mapping[str, Any], load: Callable[..., None]
    ) -> None:
        load()

    # In the trainer.

    wants_batches = False  # while set, `on_batch` is called, for some microseconds a batch

    def for_loading(self, settings: Any) -> Hook | None:
        """The hook to run where the next epoch is loaded. New workers get a copy of it."""
        return None

    def on_epoch(self, settings: Any, *, reuses_workers: bool, resumed: bool) -> None:
        """After `for_loading`, and before any worker starts and any index is drawn."""

    def on_note(self, worker: int | None, note: Any) -> Exception | None:
        """Before the note's batch is delivered. It may return a warning or an error to give.

        The iterator can go on after that, but not after an error that is raised here.
        """
        return None

    def on_batch(self, event: Any) -> None:
        pass

    def on_long_wait(self, workers: Sequence[Any]) -> None:
        """About once a second while the trainer waits, with the workers that it waits for."""

    def on_epoch_end(self, progress: Any) -> None:
        """Also when the epoch is abandoned, and then perhaps within a garbage collection."""

    # Where the batches are loaded: in a worker or, without workers, in the trainer.

    watches_tasks: object = False  # while true, the last four methods are called

    def before_fork(self) -> None:
        """Still in the trainer, once for all the workers that will be forked with it."""

    def on_worker_start(self, held: Sequence[Generator]) -> None:
        """After `worker_init_fn`, with the generators that the dataset holds."""

    def on_begin(self) -> None:
        """As each epoch opens."""

    def before_task(self) -> None:
        pass

    def before_load(self, indices: Any) -> None:
        """Within a task that loads a whole batch, once its indices are known."""

    def on_samples(self, samples: list[Any], ended: bool) -> None:
        """For an iterable dataset, with what this task took from it."""

    def after_task(self, indices: Any) -> Any:
        """A picklable note for the hook that made this one, or None."""
