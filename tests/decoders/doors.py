"""Calls a library's reader with and without the ops, and compares all that the caller gets."""

from shmloader._accel import fast_paths
from shmloader._accel.compare import difference
from shmloader._accel.ops import CRASHED, DIFFERS
from shmloader._accel.scope import Scope


def outcome(call):
    try:
        return call()
    except Exception as error:
        return type(error), str(error)


def is_taken(step, call, label=None):
    """Whether `step` ran natively. Either way the result, or the error, must be the library's."""
    theirs = outcome(call)
    fast_paths.take()
    with Scope(True).enter():
        ours = outcome(call)
    assert difference(theirs, ours) is None, (label, difference(theirs, ours))
    counts = fast_paths.report(fast_paths.take() or {}).get(step, {"ran": 0, "declined": {}})
    assert not {DIFFERS, CRASHED} & counts["declined"].keys(), (label, counts)
    return counts["ran"] > 0
