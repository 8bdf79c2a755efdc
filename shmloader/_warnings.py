"""The package's own warnings."""

import warnings


class DataWarning(UserWarning):
    """The data is probably not what the user meant, although it can be loaded."""

    __module__ = "shmloader"


def warn(text: str | Warning) -> None:
    """Text is given as a RuntimeWarning."""
    # No registry: Python would remember every distinct text for ever.
    warnings.warn_explicit(text, RuntimeWarning, "shmloader", 0, module="shmloader")
