"""Notices common mistakes in loading data, and gives a `DataWarning` or an error for each.

loading.py collects evidence where the batches are loaded, hook.py weighs it in the trainer, and
each mistake has a module. None changes a batch. Where the evidence also fits correct code, they
stay silent.
"""

from shmloader._diagnostics.mistakes.hook import MistakeHook

__all__ = ["MistakeHook"]
