"""Keeps numerical libraries to one thread in a worker, since the workers fill the cores."""

from __future__ import annotations

import os
import sys

import threadpoolctl

_READ_WHEN_LOADED = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
)


def cap_thread_pools() -> None:
    """For BLAS, OpenMP and OpenCV, whether they are loaded already or imported later."""
    os.environ.update(dict.fromkeys(_READ_WHEN_LOADED, "1"))
    threadpoolctl.threadpool_limits(1)
    if (opencv := sys.modules.get("cv2")) is not None:
        # With 1 it would wait for its pool's threads to end, and a fork has not copied them.
        opencv.setNumThreads(0)
