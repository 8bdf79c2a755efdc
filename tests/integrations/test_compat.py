"""A torch that lacks a private name gets an error that names it."""

import importlib
import re
import runpy
from pathlib import Path

import pytest
import torch

import shmloader
from shmloader.torch import _compat

# Those that are looked up at import, on lines that are not indented.
SOURCE = Path(_compat.__file__).read_text()
NAMES = re.findall(r'^(?! ).*_private\(f?"(torch[\w.]*):([\w{}]+)"\)', SOURCE, re.MULTILINE)


@pytest.mark.parametrize(("module", "name"), NAMES)
def test_a_missing_name(module, name, monkeypatch):
    name = name.format(n=3)
    monkeypatch.delattr(importlib.import_module(module), name)
    message = f"{module}:{name}, which torch {torch.__version__} does not have"
    with pytest.raises(ImportError, match=re.escape(message)):
        runpy.run_path(_compat.__file__)


def test_the_names_were_found():
    assert ("torch.utils.data._utils.worker", "WorkerInfo") in NAMES


def test_a_missing_attribute_of_the_loader(monkeypatch):
    loader = shmloader.DataLoader(range(4))
    monkeypatch.delattr(torch.utils.data.DataLoader, "_index_sampler")
    with pytest.raises(ImportError, match=r"DataLoader\._index_sampler, which torch"):
        iter(loader)


def test_worker_info_that_torch_no_longer_reads(monkeypatch):
    monkeypatch.setattr(_compat._worker, "_worker_info", None)
    monkeypatch.setattr(torch.utils.data, "get_worker_info", lambda: None)
    with pytest.raises(ImportError, match="get_worker_info"):
        _compat.set_worker_info(0, 1, 0, None)
