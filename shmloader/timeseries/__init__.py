"""Time series: sliding windows here, and workers for GluonTS in `.gluonts`."""

from shmloader.timeseries._windows import Windows

__all__ = ["Windows"]
