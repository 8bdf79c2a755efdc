"""The text of `loader.explain()`, and its short form for the end of `shmloader run`."""

from __future__ import annotations

from collections.abc import Iterator

from shmloader._diagnostics.explain.advice import NEGLIGIBLE_WAIT, advise
from shmloader._diagnostics.explain.profile import Function, Profile
from shmloader._diagnostics.explain.text import duration, number, percent, plural, printable
from shmloader._diagnostics.explain.usage import Settings, Usage

_FUNCTIONS = 5
_CALLEES = 4
_SMALLEST_SHARE = 0.02


def explain(usage: Usage, settings: Settings, profile: Profile | None) -> str:
    if not usage.batches:
        return printable(f"{_title(settings)}: no batch has been loaded yet.")
    paragraphs = [
        _overview(usage, settings),
        *breakdown(usage, settings, profile),
        filter(None, advise(usage, settings, profile)),
    ]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in paragraphs)


def breakdown(usage: Usage, settings: Settings, profile: Profile | None) -> list[list[str]]:
    """The paragraphs on what takes the time, which hold whatever the training step is."""
    code = _slowest_code(profile) if profile else []
    return list(filter(None, [code, _slowest_samples(usage, settings), _fast_paths(usage)]))


def summarize(usage: Usage, settings: Settings, profile: Profile) -> list[str]:
    waited = f"{percent(usage.waiting_share)} of {duration(usage.elapsed_seconds)}"
    lines = [f"{_title(settings)}: training waited for data {waited}, {_staff(usage, settings)}."]
    if usage.waiting_share >= NEGLIGIBLE_WAIT and (functions := profile.functions()):
        lines.append(f"  Slowest code: {_describe(functions[0]).lstrip()}")
    lines.append("  " + " ".join(filter(None, advise(usage, settings, profile))))
    return list(map(printable, lines))


def _slowest_code(profile: Profile) -> list[str]:
    functions = [each for each in profile.functions() if each.share >= _SMALLEST_SHARE]
    if not functions:
        return ["Loading took too little time to name the slowest code."]
    heading = f"Slowest code, as shares of the loading time ({profile.samples:,} sampled stacks):"
    return [heading, *(f"  {_describe(each)}" for each in functions[:_FUNCTIONS])]


def _fast_paths(usage: Usage) -> list[str]:
    steps = usage.fast_paths.items()
    ran = [f"{step} ({counts['ran']:,})" for step, counts in steps if counts["ran"]]
    return ([f"Fast paths that ran: {', '.join(ran)}."] if ran else []) + [
        f"Fast path declined for {step}, {plural(count, 'time')}: {reason}."
        for step, counts in steps
        for reason, count in counts["declined"].items()
    ]


def _title(settings: Settings) -> str:
    return settings.dataset + (f" on rank {settings.rank}" if settings.world_size > 1 else "")


def _staff(usage: Usage, settings: Settings) -> str:
    if settings.num_workers == "auto":
        return f'with {usage.mean_workers:.1f} workers on average ("auto")'
    return f"with {plural(settings.num_workers, 'worker')}"


def _overview(usage: Usage, settings: Settings) -> Iterator[str]:
    yield (
        f"{_title(settings)}: {usage.batches:,} batch{'es' * (usage.batches != 1)} in "
        f"{plural(usage.epochs, 'epoch')} and {duration(usage.elapsed_seconds)}, "
        f"{_staff(usage, settings)}."
    )
    yield (
        f"Training waited for data {percent(usage.waiting_share)} of the time: "
        f"{duration(usage.wait_seconds)}, of which {duration(usage.start_seconds)} "
        "at the start of an epoch."
    )
    shares = usage.stage_shares()
    idle = shares.pop("idle")
    stages = ", ".join(f"{stage} {percent(part)}" for stage, part in shares.items())
    if usage.worker_seconds:
        cores = number(usage.worker_cpu_seconds / usage.elapsed_seconds)
        yield (
            f"The workers were busy {percent(1 - idle)} of the time ({stages}), "
            f"and used {cores} of {plural(settings.cores, 'core')}."
        )
    else:
        yield f"Making a batch took {duration(usage.batch_seconds)} ({stages})."
    if usage.restarts:
        yield f"{plural(usage.restarts, 'worker')} died and had to be replaced."
    if usage.skipped_count:
        yield f'Errors cost {plural(usage.skipped_count, "sample")}: see stats()["skipped"].'


def _describe(function: Function) -> str:
    callees = [
        f"{name} {percent(part)}"
        for name, part in function.callees[:_CALLEES]
        if part >= _SMALLEST_SHARE
    ]
    text = f"{percent(function.share):>4} {function.name}"
    return f"{text}, with {', '.join(callees)}" if callees else text


def _slowest_samples(usage: Usage, settings: Settings) -> list[str]:
    form = "item {!r}" if settings.iterable else "dataset[{!r}]"
    samples = [
        f"{form.format(sample['index'])} {duration(sample['seconds'])}"
        for sample in usage.slowest_samples
    ]
    if not samples:
        return []
    batch = duration(usage.batch_seconds)
    return [f"Slowest samples: {', '.join(samples)}. A whole batch takes {batch} on average."]
