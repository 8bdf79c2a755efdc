"""The package's own warning categories."""


class DataWarning(UserWarning):
    """The data is probably not what the user meant, although it can be loaded."""

    __module__ = "shmloader"
