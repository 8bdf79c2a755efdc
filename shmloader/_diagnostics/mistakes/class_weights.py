"""A `WeightedRandomSampler` has a weight for each class, and so draws only the first samples."""

from __future__ import annotations

from shmloader._diagnostics.mistakes.asking import length_of, unbatched
from shmloader._diagnostics.mistakes.verdict import Severity, Verdict
from shmloader._runtime.epoch.settings import Settings


def check(settings: Settings) -> Verdict | None:
    """Weights for most of a dataset are no mistake: its end may be kept for validation."""
    job = settings.job
    weights = job.framework.count_weights(unbatched(settings.sampler))
    if weights is None or 2 * weights > (length := length_of(job.dataset) or 0):
        return None
    return Verdict(
        "class weights",
        f"The WeightedRandomSampler has {weights} weights and the dataset has {length} samples, so "
        f"only the first {weights} are ever drawn. It needs a weight for each sample, not for each "
        "class: pass class_weights[labels], and zeros for any samples to leave out.",
        Severity.WRONG,
    )
