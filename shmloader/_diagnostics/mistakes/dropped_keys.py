"""Default collation takes its keys from a batch's first sample, and drops any others."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from shmloader import _core
from shmloader._diagnostics.mistakes.verdict import Severity, Verdict

_CONTAINERS = dict, list, tuple
_MOST_FIELDS = 16  # a longer sequence is data


class KeyCheck:
    """A collator's `inspect`. The fast way of collating leaves dicts of unlike sizes to it."""

    def __init__(self, found: list[Any], *, once: bool) -> None:
        """Verdicts are added to `found`."""
        self._found, self._once, self._done = found, once, False

    def __call__(self, samples: Any) -> None:
        may_drop = not self._done and _core.may_drop_keys(samples, _MOST_FIELDS)
        if may_drop and (path := _dropped(samples, "sample")):
            self._done = self._once
            text = (
                f"{path} is left out of a batch: its first sample lacks that key, and default "
                "collation keeps only the first sample's. Give all samples the same keys, or "
                "pass a collate_fn."
            )
            self._found.append(Verdict("dropped key", text, Severity.WRONG))


def _dropped(samples: Sequence[Any], path: str) -> str | None:
    first = samples[0]
    if not isinstance(first, dict) and len(first) > _MOST_FIELDS:
        return None
    fields = first.items() if isinstance(first, dict) else enumerate(first)
    try:
        if isinstance(first, dict) and sum(map(len, samples)) > len(first) * len(samples):
            return next((f"{path}[{k!r}]" for one in samples for k in one if k not in first), None)
        for key, field in fields:
            if isinstance(field, _CONTAINERS) and _leads_to_dict(field):
                column = list(map(operator.itemgetter(key), samples))
                if dropped := _dropped(column, f"{path}[{key!r}]"):
                    return dropped
    except (TypeError, LookupError):  # the samples are unlike, and collation is about to say how
        pass
    return None


def _leads_to_dict(field: Any) -> bool:
    if isinstance(field, dict):
        return True
    is_short = isinstance(field, _CONTAINERS) and len(field) <= _MOST_FIELDS
    return is_short and any(map(_leads_to_dict, field))
