"""Recognises a loaded position that a dataset applies to its next pass too.

That pass need not begin with the very batch that followed the load: a packer's remainder shifts it.
"""

from __future__ import annotations

from collections.abc import Iterator

from shmloader._transport.pass_record import Measures, Offset

_LEAST_BATCHES = 4  # beyond a shorter offset, a number could stand by chance


def offsets(
    fresh: dict[str, float], loaded: dict[str, float], moved: dict[str, float]
) -> Iterator[Offset]:
    """From a dataset's numbers before a load, after it, and one batch later."""
    for path, start in loaded.items():
        if fresh.get(path) != start == moved.get(path):
            for counter, reached in moved.items():
                step, was_there = reached - start, loaded.get(counter) == start > 0
                is_near = reached != loaded.get(counter) and _LEAST_BATCHES * step <= start
                if step > 0 and (was_there or is_near):
                    # From 0 it would get to about `step`, which is `start` less than `reached`.
                    least = max(start, reached - start / 2)
                    yield Offset(path, start, counter, least, reached + step)


def is_kept(offset: Offset, at_end: Measures, now: dict[str, float]) -> bool:
    """Whether the counter has gone back only to the offset. `now` is one batch into a pass."""
    counter = now.get(offset.counter, 0)
    has_gone_back = counter < dict(at_end).get(offset.counter, 0)
    is_near = offset.least < counter <= offset.most
    return has_gone_back and is_near and now.get(offset.path) == offset.start
