"""Gives the core, which knows no framework, the rules that it must follow for some of them."""

from __future__ import annotations

from shmloader._engine.hooks import shared_hooks
from shmloader._fetch.dataset_state import rules
from shmloader.integrations import _hugging_face, _torch_datasets
from shmloader.integrations._lightning import LightningStates


def register() -> None:
    """None of these imports its framework: each acts only once the user has."""
    rules.extend([_torch_datasets.correct_traits, _hugging_face.correct_traits])
    shared_hooks.append(LightningStates())
