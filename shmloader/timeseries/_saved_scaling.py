"""The stored format of a scaling: plain values that JSON and `torch.load` can hold.

Every release reads every earlier version. tests/timeseries/ keeps a sample of each.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from shmloader.timeseries._part import Fit, Scaling, Vocabulary
from shmloader.timeseries._scaling import METHODS

_VERSION = 1


def plain(label: Any) -> Any:
    """A name, heading or category as it is stored and compared. Times and the like become text."""
    if isinstance(label, tuple | list):
        return tuple(map(plain, label))
    if isinstance(label, np.number | np.bool_):
        return label.item()
    return label if label is None or type(label) in (bool, int, float) else str(label)


def save(scaling: Scaling, vocabulary: Vocabulary) -> dict[str, Any]:
    """`vocabulary` is the windows' own. That of the table they were fitted on comes first."""
    fit = scaling.fit
    words = _listed(plain(list((vocabulary if fit is None else fit.vocabulary).items())))
    saved = {"version": _VERSION, "method": scaling.method, "vocabulary": words}
    if fit is None:
        return {**saved, "fit": "window"}
    statistics = fit.statistics.astype(object)
    statistics[~np.isfinite(fit.statistics)] = None  # JSON has no NaN
    return {
        **saved,
        "fit": "series",
        "series": _listed(plain(fit.names)),
        "columns": _listed(plain(fit.columns)),
        "centre": statistics[:, 0].tolist(),
        "spread": statistics[:, 1].tolist(),
    }


def load(saved: Mapping[str, Any]) -> tuple[str, Vocabulary, Fit | None]:
    """The method, the vocabulary, and the statistics unless each window has its own."""
    if "version" not in saved:
        raise ValueError(
            f"fit is no result of saved_scaling(): it has the keys {list(saved)!r:.80}"
        )
    if saved["version"] != _VERSION:
        raise ValueError(
            f"this saved scaling has version {saved['version']!r}, and this shmloader reads "
            f"version {_VERSION}: upgrade it"
        )
    try:
        return _read(saved)
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"this saved scaling is damaged: {error!r}") from error


def _read(saved: Mapping[str, Any]) -> tuple[str, Vocabulary, Fit | None]:
    if saved["method"] not in METHODS or saved["fit"] not in ("series", "window"):
        raise ValueError(f"unknown method {saved['method']!r} or fit {saved['fit']!r}")
    vocabulary = {plain(heading): list(words) for heading, words in saved["vocabulary"]}
    if saved["fit"] == "window":
        return saved["method"], vocabulary, None
    names, columns = (list(map(plain, saved[key])) for key in ("series", "columns"))
    statistics = np.stack([np.array(saved[key], np.float64) for key in ("centre", "spread")], 1)
    if statistics.shape != (len(names), 2, len(columns)):
        raise ValueError("it needs a centre and a spread for each series and column")
    return saved["method"], vocabulary, Fit(names, columns, vocabulary, statistics)


def _listed(label: Any) -> Any:
    return list(map(_listed, label)) if isinstance(label, tuple) else label
