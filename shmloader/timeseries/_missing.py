"""Finds the missing values of series, and words the error for one."""

from __future__ import annotations

from shmloader.timeseries._part import Options
from shmloader.timeseries._series import COVARIATE_ADVICE, MISSING_ADVICE, Runs, Series


def value_advice(options: Options) -> str | None:
    """What to tell the user about a missing value; None if it is masked, and so no error."""
    return None if options.masks_holes else MISSING_ADVICE


def unbroken_runs(series: Series, options: Options) -> Runs:
    """The stretches that windows may lie in. Files are scanned only for `missing="split"`."""
    split, holes = options.missing == "split", []
    checked = (series.values, value_advice(options)), (series.covariates, COVARIATE_ADVICE)
    for table, advice in checked:
        if table is not None and advice is not None:
            for runs in table.holes(series.lengths, options.dtype, read_files=split):
                if len(runs.series) and not split:
                    raise missing_error(series, runs.series[0], f"at step {runs.start[0]}", advice)
                holes.append(runs)
    return series.unbroken(holes)


def missing_error(series: Series, number: int, where: str, advice: str) -> ValueError:
    what = "covariate" if advice == COVARIATE_ADVICE else "value"
    name = series.names[number]
    return ValueError(f"series {name!r} has a missing or infinite {what} {where}. {advice}")
