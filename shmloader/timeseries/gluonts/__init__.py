"""Gives a GluonTS estimator workers."""

from shmloader.timeseries.gluonts._estimator import parallelize

__all__ = ["parallelize"]
