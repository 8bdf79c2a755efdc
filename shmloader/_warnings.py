"""The package's own warnings."""

import warnings


class DataWarning(UserWarning):
    """The data is probably not what the user meant, although it can be loaded."""

    __module__ = "shmloader"


def warn(text: str | Exception) -> None:
    """Text is given as a RuntimeWarning. An exception that is no warning is raised."""
    if not isinstance(text, str | Warning):
        try:
            raise text
        finally:
            del text  # or the traceback would keep the caller's frames, and its workers, alive
    # No registry: Python would remember every distinct text for ever.
    warnings.warn_explicit(text, RuntimeWarning, "shmloader", 0, module="shmloader")
