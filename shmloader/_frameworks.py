"""Chooses a `Framework` for the parts that do not need a framework."""

from __future__ import annotations

import importlib
import sys

from shmloader._fetch.framework import Framework


def active_framework() -> Framework:
    """torch's, if the user has imported torch, whose generator a dataset may then use."""
    return Framework() if sys.modules.get("torch") is None else torch_framework()


def torch_framework() -> Framework:
    framework: Framework = importlib.import_module("shmloader.torch._framework").TorchFramework()
    return framework
