"""What a check concludes, and what becomes of that."""

from __future__ import annotations

import enum
from typing import NamedTuple


class Severity(enum.Enum):
    SUSPECT = enum.auto()  # correct programs can look the same, so it is only ever warned of
    WRONG = enum.auto()  # warned of by a loader that must match torch, and an error in any other
    FATAL = enum.auto()  # samples would be other samples' data, so the iterator ends in an error


class Verdict(NamedTuple):
    kind: str  # each is warned of once
    text: str
    severity: Severity = Severity.SUSPECT
