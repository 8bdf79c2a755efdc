"""Keeps Accelerate and the Hugging Face Trainer on shmloader."""

from __future__ import annotations

# First and whole: under `shmloader run`, importing it imports the module below.
import accelerate  # noqa: F401

from shmloader.integrations import _accelerate

__all__ = ["enable"]


def enable() -> None:
    """Make every loader that Accelerate prepares from now on a `shmloader.DataLoader`."""
    _accelerate.hold(enable)
