"""Brings scaled values back to their original units."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from shmloader.timeseries._checks import one_of
from shmloader.timeseries._fields import Field
from shmloader.timeseries._gatherer import Gatherer


def unscale(gatherer: Gatherer, values: Any, indices: Any, of: str | None) -> Any:
    if of is not None:
        one_of("of", of, "target", "past")
    part, index = gatherer.part, gatherer.part.index
    windows, batched = index.checked(indices), np.ndim(indices) > 0
    values = values if hasattr(values, "ndim") else np.asarray(values)
    shape = tuple(values.shape)
    if batched and shape[:1] != windows.shape:
        raise ValueError(f"values of shape {shape} need one index for each row, not {len(windows)}")
    if part.scaling is None:
        return values
    field = _field_of(shape[batched:], gatherer.fields["future"], gatherer.fields["past"], of)
    scales: Any = part.window_scales(windows)
    if part.scaling.by_series is not None:
        scales = part.scaling.by_series[index.series[index.pieces_of(windows)]]
    scales = field.pick(scales)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(values, torch.Tensor):
        scales = torch.as_tensor(scales, device=values.device)
    ends = [len(windows)] * batched, list(field.shape[1:])
    spread = [*ends[0], *[1] * (len(shape) - sum(map(len, ends))), *ends[1]]
    return values / scales[:, 1].reshape(spread) + scales[:, 0].reshape(spread)


def _field_of(shape: tuple[int, ...], future: Field, past: Field, of: str | None) -> Field:
    """The field whose channels one window's values have."""
    if of is None and _could_be_past(shape, future, past):
        raise ValueError(
            f"the values of a window have shape {shape}, and its past has {past.shape[1]} "
            'channels. Pass of="target" if they are the target\'s, such as its quantiles, or '
            'of="past" if their last axis is the channels of the past.'
        )
    field, name = (past, "past") if of == "past" else (future, "target")
    if len(field.shape) == 2 and shape[-1:] != field.shape[1:]:
        raise ValueError(
            f"the values of a window have shape {shape}, whose last axis is not the channels of "
            f"the {name}, which has {field.shape[1]}. Put steps and quantiles before the channels."
        )
    return field


def _could_be_past(shape: tuple[int, ...], future: Field, past: Field) -> bool:
    """Whether the shape fits the past's channels too, and those would give another result."""
    if future.target is None or future.target.channels.tolist() == list(range(past.table.channels)):
        return False
    if shape == future.shape or len(shape) < 2 or shape[-1:] != past.shape[1:]:
        return False
    return shape == past.shape or shape[-1:] != future.shape[1:]
