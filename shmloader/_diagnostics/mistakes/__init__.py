"""Notices common mistakes in loading data, and gives one `DataWarning` for each.

probe.py collects evidence in the workers, observer.py weighs it in the trainer, and each mistake
has a module. None changes a batch. Where the evidence also fits correct code, they stay silent.
"""

from shmloader._diagnostics.mistakes.observer import MistakeHook

__all__ = ["MistakeHook"]
