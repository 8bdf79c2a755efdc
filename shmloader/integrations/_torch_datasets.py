"""What torch's base classes say of a dataset. torch is not imported."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

from shmloader._fetch.dataset_state import Traits


def correct_traits(source: Any, traits: Traits) -> Traits:
    torch = sys.modules.get("torch")
    if torch is None:
        return traits
    # A Module's two methods hold its weights and not a position, unless a subclass overrides them.
    if traits.has_state:
        method = getattr(source.state_dict, "__func__", None)
        traits = replace(traits, has_state=method is not torch.nn.Module.state_dict)
    if isinstance(source, torch.utils.data.IterableDataset):
        traits = replace(traits, is_stream=True)
    # A DataPipe counts what it yields, but is reset and seeded for each pass.
    if isinstance(source, torch.utils.data.IterDataPipe) and not traits.has_state:
        traits = replace(traits, starts_afresh=True)
    return traits
