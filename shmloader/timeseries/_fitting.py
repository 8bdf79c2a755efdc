"""Chooses the statistics that scale a part: those of a part, or saved ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shmloader.timeseries._checks import warn_about_data
from shmloader.timeseries._part import Fit, Part, Scaling, Vocabulary
from shmloader.timeseries._saved_scaling import load, plain
from shmloader.timeseries._scaling import scales_of, statistics_of
from shmloader.timeseries._series import Ints, Series


def fitted_on(source: Part, part: Part, method: str) -> Scaling:
    """The scaling of `part` by the observed steps of `source`."""
    if source.is_latest:
        raise ValueError(
            "latest() holds only the ends of the series: scale the windows before calling it, "
            "or pass fit=train"
        )
    series, span = source.series, source.index
    everyone = np.arange(len(series.lengths))
    statistics = statistics_of(
        series.values, everyone, span.earliest, span.latest, method, source.options.dtype
    )
    fit = Fit(list(series.names), series.headings(), series.vocabulary, statistics)
    if series is not part.series:
        if advice := _other_codes(fit.vocabulary, part.series):
            warn_about_data(advice)
        return _scaling(part, method, fit, _by_name(fit, part.series))
    if (span.latest > part.index.latest).any():
        warn_about_data("fit= holds values from after these windows, which leak into them")
    return _scaling(part, method, fit, statistics)._replace(fitted_until=span.latest)


def restored(saved: Mapping[str, Any], part: Part, wanted: str | None) -> Scaling:
    method, vocabulary, fit = load(saved)
    if wanted not in (None, method):
        raise ValueError(f"the saved scaling is {method!r}, not {wanted!r}: leave the method out")
    if advice := _other_codes(vocabulary, part.series):
        raise ValueError(advice)
    if fit is None:
        return Scaling(method)
    names = part.series.names
    if set(fit.names).isdisjoint(map(plain, names)):
        raise ValueError(
            f"the saved scaling is of the series {fit.names!r:.80}, and these are "
            f"{list(names)!r:.80}: give them the same ids"
        )
    return _scaling(part, method, fit, _by_name(fit, part.series))


def warn_of_unfitted(part: Part, fit: Fit, used: Ints) -> None:
    """For the series numbered `used`."""
    _warn_of_unfitted(_by_name(fit, part.series), part.series, used)


def _scaling(part: Part, method: str, fit: Fit, statistics: NDArray[np.float64]) -> Scaling:
    _warn_of_unfitted(statistics, part.series, np.unique(part.index.series))
    return Scaling(method, fit, scales_of(statistics, part.options.dtype))


def _by_name(fit: Fit, series: Series) -> NDArray[np.float64]:
    """The statistics in the order of `series`; NaN for one that was not fitted."""
    if plain(fit.columns) != plain(series.headings()):
        present = series.columns and set(plain(fit.columns)) <= set(plain(series.columns))
        advice = f": pass values={fit.columns}" if present else ""
        raise ValueError(f"fit has the channels {fit.columns}, not {series.headings()}{advice}")
    numbers = {plain(name): number for number, name in enumerate(fit.names)}
    padded = np.concatenate([fit.statistics, np.full_like(fit.statistics[:1], np.nan)])
    return padded[[numbers.get(plain(name), -1) for name in series.names]]


def _other_codes(vocabulary: Vocabulary, series: Series) -> str | None:
    """A message if a code stands for something else than in the table that a model learnt from."""
    fitted = {plain(heading): words for heading, words in vocabulary.items()}
    for heading in [*series.vocabulary, *series.features]:
        if (before := fitted.get(plain(heading))) is None:
            continue
        advice = (
            "the same codes: pandas.Categorical(column, categories), with "
            f'train.vocabulary[{heading!r}] or dict(saved["vocabulary"])[{heading!r}].'
        )
        if (words := series.vocabulary.get(heading)) is None:
            return (
                f"column {heading!r} holds numbers here, but codes for {before!r:.80} in fit. "
                f"If those are text, use column.astype(str). Give the column {advice}"
            )
        seen = set(map(plain, before))
        for word in words:
            if plain(word) not in seen:
                return (
                    f"column {heading!r} has {word!r}, which has no code in fit. Replace it with "
                    f"one of {before!r:.80} or leave its series out, and give the column {advice}"
                )
        for code, (old, new) in enumerate(zip(before, words, strict=False)):
            if plain(old) != plain(new):
                return (
                    f"code {code} of column {heading!r} is {new!r} here, but {old!r} in fit. "
                    f"Give the column {advice}"
                )
    return None


def _warn_of_unfitted(statistics: NDArray[np.float64], series: Series, used: Ints) -> None:
    places, channels = np.nonzero(np.isnan(statistics[used, 0]))
    if len(places):
        warn_about_data(
            f"series {series.names[used[places[0]]]!r} has no value of column "
            f"{series.headings()[channels[0]]!r} in the fit part, so that is not scaled "
            f"({len(set(places))} of {len(used)} series are like this). Leave such series out, "
            'or pass fit="window".'
        )
