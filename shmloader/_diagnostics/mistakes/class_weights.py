"""A `WeightedRandomSampler` has a weight for each class, and so draws only the first samples."""

from __future__ import annotations

from shmloader._diagnostics.mistakes.asking import length_of, unbatched
from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._runtime.epoch.settings import Settings

_FEWEST_PER_CLASS = 10  # samples, on average


def check(settings: Settings) -> Verdict | None:
    """Weights for a good part of a dataset may be meant: the rest is held out, or repeats it."""
    job, sampler = settings.job, unbatched(settings.sampler)
    weights = job.framework.count_weights(sampler)
    if weights is None or 2 * weights > (length := length_of(job.dataset) or 0):
        return None
    are_few, draws_more = _FEWEST_PER_CLASS * weights <= length, len(sampler) > weights
    if not (are_few or draws_more):
        return None
    return Verdict(
        "class weights",
        f"The WeightedRandomSampler has {weights} weights and the dataset has {length} samples, so "
        f"only the first {weights} are ever drawn. It needs a weight for each sample, not for each "
        "class: pass class_weights[labels], and zeros for any samples to leave out.",
        Severity.WRONG if are_few and draws_more else Severity.SUSPECT,
    )
