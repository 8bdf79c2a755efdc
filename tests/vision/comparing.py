"""Runs the same code with the libraries' own functions and in a scope, and compares everything."""

import contextlib
import random
import warnings

import numpy as np
import torch
from PIL import Image

from shmloader._accel import fast_paths
from shmloader._accel.ops import CRASHED, DIFFERS
from shmloader._accel.scope import Scope


def summary(value):
    """What a user could tell about a result, as plain values."""
    if isinstance(value, Image.Image):
        state = sorted(vars(value)), value.info, value.getpalette()
        return type(value), value.mode, value.size, value.tobytes(), state
    if isinstance(value, torch.Tensor):
        strides = [step for step, size in zip(value.stride(), value.shape, strict=True) if size > 1]
        content = (
            value.as_subclass(torch.Tensor).flatten().clone(memory_format=torch.contiguous_format)
        )
        content = content.view(torch.uint8).numpy().tobytes()
        return type(value), value.dtype, value.shape, strides, content, vars(value)
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: summary(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [summary(each) for each in value]
    return value


def seed_all(seed):
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def outcome(function, seed=0):
    """The result or the type of the error, the warnings, and where the generators stand."""
    seed_all(seed)
    with warnings.catch_warnings(record=True) as warned:
        warnings.simplefilter("always")
        warnings.simplefilter("ignore", ResourceWarning)
        try:
            result = function()
        except Exception as error:
            return type(error)
    draws = torch.rand(1).item(), random.random(), np.random.random()
    return summary(result), [each.category for each in warned], draws


def assert_unnoticed(function, seed=0, native=True):
    """Returns what was counted. No operation may have failed its check."""
    expected = outcome(function, seed)
    fast_paths.take()
    found = outcome(lambda: Scope(native).run(function), seed)
    counts = fast_paths.take() or {}
    if found != expected:  # pytest would take minutes to print the difference
        if isinstance(found, type) and not isinstance(expected, type):
            seed_all(seed)
            Scope(native).run(function)
        raise AssertionError(f"expected {str(expected)[:300]}\nfound {str(found)[:300]}")
    assert not [step for step, reason in counts if reason in (DIFFERS, CRASHED)]
    return counts


def ran(counts):
    return {step for step, reason in counts if not reason}


@contextlib.contextmanager
def mostly_native(share):
    """Collects what `assert_unnoticed` returns. Fails unless an op ran for that share of them."""
    results = []
    yield results.append
    native = sum(bool(ran(counts) - {"JPEG decoding", "PNG decoding"}) for counts in results)
    assert native >= share * len(results) > 0
