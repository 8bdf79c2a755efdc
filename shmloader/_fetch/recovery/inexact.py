"""The error of a recovery that cannot be shown to be exact."""

from __future__ import annotations

from shmloader._warnings import warn

STREAM_ADVICE = (
    "To make it exact, give every shuffle and augmentation a fixed seed, or have the dataset's "
    "state_dict() hold all that decides its next samples, with its buffers and generators."
)


class Inexact(ValueError):
    """Its `reason` is in whole sentences, which say what would make it exact."""

    def __init__(self, reason: str) -> None:
        super().__init__(
            f"shmloader cannot resume exactly: {reason} To go on all the same, and perhaps repeat "
            "or miss samples, call load_state_dict(state, strict=False)."
        )
        self.reason = reason

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return Inexact, (self.reason,)


def accepted(reason: str) -> str:
    """The warning of a resume that goes on under strict=False."""
    return f"shmloader resumes, and may repeat or miss samples: {reason}"


def refuse(reason: str, *, strict: bool) -> None:
    if strict:
        raise Inexact(reason)
    warn(accepted(reason))
