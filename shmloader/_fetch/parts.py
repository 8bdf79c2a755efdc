"""A batch that several workers share: each loads some of its samples, and one collates them all.

So the `collate_fn` gets the very list that one worker would have given it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from shmloader._accel import fast_paths
from shmloader._accel.fast_paths import Reason
from shmloader._fetch.fetch import AllSkipped, Fetcher
from shmloader._fetch.produce import Producer
from shmloader._transport.codec import Codec
from shmloader._transport.messages import FAILED, MARK_POSITION, NO_SAMPLE

SHARED_BATCHES = "batches shared by workers"


UNPICKLABLE = Reason("the samples cannot be pickled, so this batch was loaded again by one worker")


class Unsendable(Exception):
    """The samples of a part cannot go to another process."""


class PartFailed(Exception):
    """Its argument is the Failure of the first sample that raised, in another worker."""


def load_part(
    producer: Producer, fetcher: Fetcher, indices: Any, ship: Callable[[Any], Any]
) -> Any:
    fetcher.skipped = []
    try:
        samples = producer.run_native(fetcher.fetch, indices)
        kept = fetcher.fetched_indices()
    except AllSkipped:
        samples, kept = [], []
    finally:
        fetcher.marker[MARK_POSITION] = NO_SAMPLE
        skipped, fetcher.skipped = fetcher.skipped, []
    try:
        return ship((samples, kept, skipped))
    except Exception as error:
        fast_paths.declined(SHARED_BATCHES, UNPICKLABLE)
        raise Unsendable from error


def join_parts(
    producer: Producer, fetcher: Fetcher, parts: list[Any], body: bytearray | None, codec: Codec
) -> Any:
    """`parts` holds each part's outcome, payload and size, and `body` their bytes, end to end."""
    samples, indices, fetcher.skipped = [], [], []
    rest = memoryview(body or b"")
    for outcome, payload, size in parts:
        if outcome == FAILED:
            raise PartFailed(payload)
        loaded, kept, skipped = codec.decode(payload, rest[:size], lease=False)
        samples += loaded
        indices += kept
        fetcher.skipped += skipped
        rest = rest[size:]
    if not samples:
        raise AllSkipped
    fetcher.loaded_elsewhere(indices)
    fast_paths.ran(SHARED_BATCHES)
    return producer.collate_and_ship(fetcher, samples)
