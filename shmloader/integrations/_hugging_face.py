"""What the state of a Hugging Face streaming dataset means. `datasets` is not imported."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from shmloader._fetch.dataset_state import Traits


def correct_traits(source: Any, traits: Traits) -> Traits:
    # Many projects have a package of their own called `datasets`, but none with these two modules.
    streams = sys.modules.get("datasets.iterable_dataset")
    if streams is None or "datasets.arrow_dataset" not in sys.modules:
        return traits
    if not isinstance(source, streams.IterableDataset):
        return traits
    exact = _state_is_exact(source, streams)
    return Traits(has_state=exact, starts_afresh=True, keeps_loaded_state=True, is_stream=True)


def _state_is_exact(stream: Any, streams: Any) -> bool:
    """The state of a shuffled stream omits the rows in its buffer, so it must be replayed."""
    try:
        steps, shuffled = stream._ex_iterable, streams.BufferShuffledExamplesIterable
    except AttributeError as error:
        warnings.warn(
            f"shmloader cannot tell whether this streaming dataset is shuffled ({error}), so it "
            "resumes by replay and replaces no dead worker. Upgrade it, or use datasets 5.2.",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return not _has_step(steps, shuffled)


def _has_step(step: Any, kind: type) -> bool:
    sources = [getattr(step, "ex_iterable", None), *getattr(step, "ex_iterables", ())]
    return isinstance(step, kind) or any(_has_step(s, kind) for s in sources if s is not None)
