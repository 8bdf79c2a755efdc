"""Readers for torchvision's own datasets: the folders, and those that hold small images."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torchvision
from torchvision import datasets
from torchvision.datasets import folder

from shmloader import _core
from shmloader._accel.guards import Guard
from shmloader._adapters.torch_tensors import as_array
from shmloader._adapters.torchvision.batches.reasons import (
    OWN_LOADER,
    TARGET_TRANSFORM,
    UNUSUAL_DATA,
)
from shmloader._adapters.torchvision.batches.small_images import read_rows
from shmloader._fetch.array_readers import array_column
from shmloader._fetch.readers import Declined, Indices, Planner, Rows, in_range, register
from shmloader._image.pending import Pending
from shmloader._transport.deferred import Deferred
from shmloader.torch._readers import is_plain, pick_integers, tensor_column
from shmloader.vision._deferred import plan_file

_LOADERS = Guard("torchvision.datasets.folder:default_loader")


def _prepare_folder(dataset: Any) -> Callable[[int], tuple[Any, Any]]:
    loader = dataset.loader
    if loader is folder.default_loader and torchvision.get_image_backend() == "PIL":
        loader = folder.pil_loader
    if loader is not folder.pil_loader or not _LOADERS.holds():
        raise Declined(OWN_LOADER)

    def plan(index: int) -> tuple[Any, Any]:
        path, target = dataset.samples[index]
        image = plan_file(dataset.transform, path)
        if dataset.target_transform is not None:
            target = dataset.target_transform(target)
        return image, target

    return plan


def _read_mnist(dataset: Any, indices: Indices) -> Rows:
    return _rows(dataset, _grey_tensor(dataset.data), _as_ints(dataset.targets, indices), indices)


def _read_qmnist(dataset: Any, indices: Indices) -> Rows:
    targets = dataset.targets
    if not is_plain(targets) or targets.ndim != 2:
        raise Declined(UNUSUAL_DATA)
    labels = _as_ints(targets[:, 0], indices) if dataset.compat else _as_stored(targets, indices)
    return _rows(dataset, _grey_tensor(dataset.data), labels, indices)


def _read_usps(dataset: Any, indices: Indices) -> Rows:
    return _rows(dataset, _array(dataset.data, 3), _as_ints(dataset.targets, indices), indices)


def _read_cifar(dataset: Any, indices: Indices) -> Rows:
    return _rows(dataset, _array(dataset.data, 4), _as_stored(dataset.targets, indices), indices)


def _read_planes(dataset: Any, indices: Indices) -> Rows:
    images = _array(dataset.data, 4).transpose(0, 2, 3, 1)
    return _rows(dataset, images, _as_ints(dataset.labels, indices), indices)


def _rows(dataset: Any, images: Any, labels: Deferred, indices: Indices) -> Rows:
    if dataset.target_transform is not None:
        raise Declined(TARGET_TRANSFORM)
    if images.dtype != np.uint8 or images.shape[3:] not in ((), (3,)) or not images.size:
        raise Declined(UNUSUAL_DATA)
    return read_rows(dataset.transform, images, in_range(indices, len(images)), labels)


def _grey_tensor(data: Any) -> Any:
    return _array(as_array(data) if is_plain(data) else None, 3)


def _array(data: Any, dimensions: int) -> Any:
    if type(data) not in (np.ndarray, np.memmap) or data.ndim != dimensions:
        raise Declined(UNUSUAL_DATA)
    return data


def _as_ints(labels: Any, indices: Indices) -> Deferred:
    """`int(labels[i])` for each index."""
    return Deferred.of(pick_integers(labels, indices, UNUSUAL_DATA), np.ndarray.tolist)


def _as_stored(labels: Any, indices: Indices) -> Deferred:
    """`labels[i]` for each index."""
    if type(labels) is np.ndarray and labels.ndim:
        return array_column(labels, in_range(indices, len(labels)))
    if type(labels) is torch.Tensor and labels.ndim:
        return tensor_column(labels, in_range(indices, len(labels)))
    if type(labels) is not list:
        raise Declined(UNUSUAL_DATA)
    indices = in_range(indices, len(labels))
    if _core.pick_ints(labels, column := np.empty_like(indices), indices):
        return Deferred.of(column, np.ndarray.tolist)
    picked = [labels[index] for index in indices.tolist()]
    if set(map(type, picked)) != {np.int64}:
        raise Declined(UNUSUAL_DATA)
    return Deferred.of(np.array(picked))


for _kind in (datasets.DatasetFolder, datasets.ImageNet):
    register(_kind, Planner(_prepare_folder, Pending))
for _kind in (datasets.MNIST, datasets.EMNIST):
    register(_kind, _read_mnist)
for _kind in (datasets.SVHN, datasets.STL10):
    register(_kind, _read_planes)
register(datasets.QMNIST, _read_qmnist)
register(datasets.USPS, _read_usps)
register(datasets.CIFAR10, _read_cifar)
