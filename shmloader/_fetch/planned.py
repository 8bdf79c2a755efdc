"""A batch whose samples are read one by one, and whose pixels are written once it has a place."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shmloader._accel.fast_paths import Reason
from shmloader._fetch.readers import (
    FINISHED_IMAGES,
    UNLIKE_IMAGES,
    UNLIKE_MEMBERS,
    UNUSUAL_LABELS,
    Declined,
    Planner,
)
from shmloader._fetch.whole_batch import locate
from shmloader._transport.deferred import Deferred
from shmloader._transport.messages import MARK_POSITION

# Unwritten images hold their files. Beyond this, they may hold no more than their pixels would.
_SPARE_BYTES = 4 << 20


class _Unwritten(NamedTuple):
    """An image that stands in a sample until the batch is made."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    write: Callable[[NDArray[Any]], object]
    real: Callable[[], Any]
    position: int  # among the batch's indices


class PlannedBatch:
    """Stands in for the dataset while one batch is fetched. Making it may raise `Declined`.

    With `defer`, the fetched samples must go through `columns` or `real_samples`.
    """

    def __init__(self, dataset: Any, indices: Any, marker: memoryview, *, defer: bool) -> None:
        self._marker, self._defer, self._spare = marker, defer, _SPARE_BYTES
        self._plans: dict[int, tuple[Callable[[int], tuple[Any, Any]], int, Any]] = {}
        located = locate(dataset, indices)
        outer = np.asarray(indices)
        for planner, part in located:
            if not isinstance(planner, Planner):
                raise Declined(UNLIKE_MEMBERS)
            plan = planner.prepare(part.dataset)
            keys = outer if part.positions is None else outer[part.positions]
            for key, index in zip(keys.tolist(), part.indices.tolist(), strict=True):
                self._plans[key] = plan, index, planner.unwritten

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        plan, inner_index, unwritten = self._plans[index]
        image: Any
        image, target = plan(inner_index)
        if isinstance(image, unwritten):
            image = self._hold(image) if self._defer else image.real()
        return image, target

    def _hold(self, image: Any) -> _Unwritten:
        shape, dtype, position = image.shape, image.dtype, self._marker[MARK_POSITION]
        excess = image.nbytes - math.prod(shape) * dtype.itemsize
        if excess <= self._spare:
            self._spare -= excess
            return _Unwritten(shape, dtype, image.write, image.real, position)
        real = image.real()
        return _Unwritten(shape, dtype, lambda out: np.copyto(out, real), lambda: real, position)

    def columns(self, samples: list[tuple[Any, Any]]) -> tuple[Deferred, Deferred] | Reason:
        """The images and the labels as a reader would give them, or why they cannot be."""
        images, targets = zip(*samples, strict=True)
        if set(map(type, images)) != {_Unwritten}:
            return FINISHED_IMAGES
        if len({image[:2] for image in images}) > 1:
            return UNLIKE_IMAGES
        if set(map(type, targets)) != {int} or (labels := np.array(targets)).dtype != np.int64:
            return UNUSUAL_LABELS

        def fill(out: NDArray[Any]) -> None:
            for image, row in zip(images, out, strict=True):
                self._marker[MARK_POSITION] = image.position  # should decoding hang or crash
                image.write(row)

        return Deferred((len(images), *images[0].shape), images[0].dtype, fill), Deferred.of(labels)

    def real_samples(self, samples: list[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
        return [
            (image.real() if type(image) is _Unwritten else image, target)
            for image, target in samples
        ]
