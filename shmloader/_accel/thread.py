"""What the current thread is doing, for the replaced functions to read."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shmloader._accel.scope import Visit


class _Current(threading.local):
    """`on` says whether this thread gets the replaced functions. It implies a `visit`."""

    on = False
    checking = False  # an operation, whose trial runs are not counted
    visit: Visit | None = None


current = _Current()
