"""From a loader's usage to the reason why training waits, and the one thing to change."""

from __future__ import annotations

import math
import re
from statistics import median
from typing import NamedTuple

from shmloader._diagnostics.explain.profile import Function, Profile
from shmloader._diagnostics.explain.stacks import AWAITING, LOADER
from shmloader._diagnostics.explain.text import duration, percent, plural, size
from shmloader._diagnostics.explain.usage import Settings, Usage, share

NEGLIGIBLE_WAIT = 0.05
_BUSY = 0.75
_MOSTLY = 0.5
_UNEVEN = 1.4  # one worker's time over the mean; chance alone gives less
# Below this, handing a batch from one process to another costs about as much as making it.
_CHEAP_BATCH_SECONDS = 0.0002
_COSTLY_TRAINER_SECONDS = 0.001  # for each batch: more than the loader's own work there
_SPARE_WORKERS = 1.25
# Each process costs memory, so workers that only wait are not advised without limit.
_MOST_BLOCKED_WORKERS = 32
_MOST_PREFETCH = 32
_COSTLY_COPIES = 0.25  # a copied batch takes many times as long as a shared one
_LEAST_OWN_CODE = 0.25  # of the sampled stacks, which overstate the loader's system calls
_COSTLY_STATE = 0.25
_COSTLY_DECODING = 0.4
_LEAST_CACHED = 0.2  # a cache for a smaller share of the images is not worth its memory
# Libraries in which a map-style dataset's time is often that of cutting windows from series.
_SERIES_LIBRARIES = ("pandas", "polars", "pytorch_forecasting", "darts", "neuralforecast")
_OPTION_THAT_TORCH_LACKS = re.compile(
    r'\b(cache|concurrency|max_workers|memory_limit|native|profile|seeding|snapshot_every)=|="auto"'
)


class Advice(NamedTuple):
    """Sentences. `change` is one step, and `otherwise` another way to the same end.

    Either is "" where none is known to help. Each that is given is followed by a test in
    tests/analysis/test_following_advice.py or, if it needs free cores, by bench/advice.py.
    """

    cause: str
    change: str = ""
    otherwise: str = ""


def advise(usage: Usage, settings: Settings, profile: Profile | None) -> Advice:
    if usage.waiting_share < NEGLIGIBLE_WAIT:
        return Advice("Loading is not the bottleneck.", "Nothing needs to change.")
    advice, decoding = _on_waiting(usage, settings, profile), _on_decoding(usage, settings, profile)
    also = [advice.otherwise]
    if decoding and decoding.change and decoding.change != advice.change:
        also += [decoding.cause, decoding.change]
    own = [] if settings.iterable else _outside_the_loader(profile)
    if own and own[0].library in _SERIES_LIBRARIES and own[0].share >= _MOSTLY * _total(own):
        also += ["If the samples are windows of series, shmloader.timeseries.Windows is faster."]
    if settings.kind == "DataLoader" and _OPTION_THAT_TORCH_LACKS.search(
        " ".join([advice.change, *also])
    ):
        also += [
            "For torch's own DataLoader, give the options that it lacks to shmloader.enable()."
        ]
    return advice._replace(otherwise=" ".join(filter(None, also)))


def _outside_the_loader(profile: Profile | None) -> list[Function]:
    """Slowest first. Empty if they take little of the time."""
    functions = profile.functions() if profile else []
    own = [each for each in functions if each.name != LOADER.function]
    return own if _total(own) >= _LEAST_OWN_CODE else []


def _total(functions: list[Function]) -> float:
    return sum(each.share for each in functions)


def _on_waiting(usage: Usage, settings: Settings, profile: Profile | None) -> Advice:
    workers = round(usage.mean_workers) if settings.num_workers == "auto" else settings.num_workers
    if (state := share(usage.state_seconds, usage.busy_seconds)) >= _COSTLY_STATE:
        cause = f"The dataset's state_dict() takes {percent(state)} of the loading time."
        if settings.snapshot_every is not None:
            return Advice(cause, "Set snapshot_every=None, which takes it only as often as pays.")
        return Advice(f"{cause} It is taken more rarely as the run goes on.")
    if not workers:
        if _trainer_is_slow(usage, usage.busy_seconds):
            return _on_trainer(settings)
        return _on_throughput(usage, settings, profile, 0)
    if advice := _on_starts(usage, settings, workers) or _on_copies(usage, settings):
        return advice
    steady = usage.worker_seconds * (1 - share(usage.start_seconds, usage.elapsed_seconds))
    one_is_busy = share(usage.busiest_worker_seconds, steady / workers) >= _BUSY
    is_even = usage.busiest_worker_seconds < _UNEVEN * usage.busy_seconds / workers
    if share(usage.busy_seconds, steady) >= _BUSY or (one_is_busy and is_even):
        return _on_throughput(usage, settings, profile, workers)
    if settings.iterable and one_is_busy:
        part = percent(share(usage.busiest_worker_seconds, usage.busy_seconds))
        cause = f"One of the {workers} workers does {part} of the work, and the others run out."
        return Advice(cause, f"Store the data as {workers} or more files or shards of like size.")
    return _on_idle_workers(usage, settings, workers, one_is_busy)


def _trainer_is_slow(usage: Usage, seconds_for_batches: float) -> bool:
    own = usage.wait_seconds - usage.start_seconds - seconds_for_batches
    return own >= max(_MOSTLY * usage.wait_seconds, _COSTLY_TRAINER_SECONDS * usage.batches)


def _on_trainer(settings: Settings) -> Advice:
    parts = "adding workers, " * (settings.num_workers == "auto")
    parts += "the sampler, " * (not settings.iterable)
    cause = f"The wait is the trainer's own part: {parts}pinning or rebuilding Python objects."
    change = "If you wrote one, keep the sampler cheap: it runs in the trainer."
    return Advice(cause, "" if settings.iterable else change)


def _on_starts(usage: Usage, settings: Settings, workers: int) -> Advice | None:
    if share(usage.start_seconds, usage.wait_seconds) < _MOSTLY:
        return None
    start = usage.start_seconds
    # Work for which the rest of the time had no room was done then, such as filling a buffer.
    early_work = usage.busy_seconds / workers - (usage.elapsed_seconds - start)
    if share(max(usage.epochs * usage.batch_seconds, early_work), start) < _MOSTLY:
        other = "the stream" if settings.iterable else "the sampler"
        cause = f"Most of the wait is for the workers to start, or for {other} to begin an epoch."
        if not settings.persistent_workers:
            return Advice(
                cause,
                "Set persistent_workers=True and keep the loader, unless you change the dataset "
                "between epochs: the workers would not see that.",
            )
        if share(usage.wait_seconds - start, usage.elapsed_seconds - start) >= NEGLIGIBLE_WAIT:
            return None  # what lies behind the start will last
        return Advice(f"{cause} A loader's workers start once, so if this lasts, it is {other}.")
    cause = "Most of the wait is for each epoch's first batch."
    if settings.seeding == "worker" and workers > 1 and not settings.iterable:
        change = 'Set seeding="sample", so that the workers share it (random draws will differ).'
        return Advice(cause, change)
    return Advice(cause)


def _on_copies(usage: Usage, settings: Settings) -> Advice | None:
    in_dataset = share(usage.dataset_seconds, usage.worker_seconds)
    if (copied := share(usage.copies, usage.batches)) < _COSTLY_COPIES or in_dataset >= _MOSTLY:
        return None
    cause = f"{percent(copied)} of the batches were copied, for want of shared memory."
    if settings.memory_limit is not None:
        return Advice(cause, "Set memory_limit=None, or raise it.")
    if "socket" in usage.memory:
        return Advice(f"{cause} `shmloader doctor` shows this machine's limits.")
    return Advice(f"{cause} The batches that the program keeps alive hold it.")


def _on_throughput(
    usage: Usage, settings: Settings, profile: Profile | None, workers: int
) -> Advice:
    """Batches are made without a pause, and still not fast enough."""
    if not workers and usage.batch_seconds < _CHEAP_BATCH_SECONDS:
        cause = f"A batch takes only {duration(usage.batch_seconds)}, too little for workers."
        return Advice(cause, "Use larger batches.")
    blocked = _blocked_share(usage, settings, profile)
    cause = "The workers cannot keep up" if workers else "The trainer makes each batch itself"
    most, otherwise = settings.cores, ""
    if blocked >= _MOSTLY:
        cause += f", and {percent(blocked)} of that work is waiting, as for storage or a network"
        if profile is None:
            cause += " (or for cores that other programs hold)"
        if settings.concurrency:
            return _on_async_reads(cause, settings.concurrency, profile)
        most = max(most, min(_MOST_BLOCKED_WORKERS, int(most / max(1 - blocked, 0.01))))
        if not settings.iterable:
            otherwise = (
                "Or write `async def __getitem__` that awaits its reads, and set concurrency=64 "
                "(random draws will differ)."
            )
    training = max(usage.elapsed_seconds - usage.wait_seconds, 1e-9)
    wanted = min(most, math.ceil(_SPARE_WORKERS * usage.busy_seconds / training))
    if wanted > workers and (change := _more_workers(settings, wanted, workers)):
        if settings.num_workers != "auto" and not settings.iterable and not otherwise:
            otherwise = 'Or let num_workers="auto" find the count (random draws will differ).'
        if settings.iterable and wanted > 1:
            change, otherwise = _more_workers_for_a_stream(settings, wanted, workers)
        return Advice(f"{cause}.", change, otherwise)
    if blocked < _MOSTLY and workers >= settings.cores:
        cause += f", and there is no core to spare for more than {plural(workers, 'worker')}"
    advice = _on_decoding(usage, settings, profile) or _less_work(usage, settings, profile)
    if not settings.native:
        option = "" if settings.kind == "Stream" else "set native=True, and "
        otherwise = f"Or {option}unset SHMLOADER_NATIVE, for images and arrays."
    return Advice(f"{cause}. {advice.cause}".rstrip(), advice.change, otherwise)


def _on_async_reads(cause: str, concurrency: int, profile: Profile | None) -> Advice:
    functions = profile.functions() if profile else []
    if functions and functions[0].name != AWAITING.function and functions[0].share >= _MOSTLY:
        cause += f". {functions[0].name} waits without `await`, so the reads take turns."
        return Advice(cause, "Await that call, if need be through asyncio.to_thread.")
    return Advice(f"{cause}.", f"Set concurrency={4 * concurrency}, if every read is awaited.")


def _on_decoding(usage: Usage, settings: Settings, profile: Profile | None) -> Advice | None:
    """None unless decoding takes much of the time. The cache does not spare reading the files."""
    part = share(usage.decode_seconds, usage.worker_cpu_seconds)
    if part < _COSTLY_DECODING or not usage.decoded_bytes or not usage.batches:
        return None
    if _blocked_share(usage, settings, profile) >= _MOSTLY:
        return None
    if settings.dataset_batches:
        needed = usage.decoded_bytes / usage.batches * settings.dataset_batches
        memory = f"about {size(needed)}"
    else:
        needed = usage.decoded_bytes / max(1, usage.epochs) * settings.world_size
        memory = f"{size(needed)} for those of an epoch so far"
    cause = f"Decoding images takes {percent(part)} of the processor's time."
    held, limit = usage.cache.get("bytes", 0), usage.cache.get("limit", 0)
    if limit and usage.epochs > 2 and not usage.cache.get("hits"):
        return None  # no image comes twice
    if needed <= limit:
        return Advice(f"{cause} The cache has room for them all, and saves that once it is filled.")
    room = settings.cache_room + held // 2
    cause += f" To keep them decoded takes {memory}"
    cause += f", and the cache has {size(limit)}." if limit else "."
    use = "Use `shmloader run --cache auto`" if settings.kind == "Stream" else 'Set cache="auto"'
    if room >= needed:
        return Advice(cause, f"{use}, which decodes each image once.")
    if (gained := share(room - limit, needed - limit)) < _LEAST_CACHED:
        unless = "unless each is first resized alike: the cache then keeps that result"
        return Advice(f"{cause} This machine has too little free memory for that, {unless}.")
    change = f"{use}, which has {size(room)} here, for {percent(gained)} less decoding."
    return Advice(cause, change)


def _blocked_share(usage: Usage, settings: Settings, profile: Profile | None) -> float:
    if profile and profile.blocked_share is not None:
        return profile.blocked_share
    cores_in_use = share(usage.worker_cpu_seconds, usage.elapsed_seconds * settings.cores)
    if usage.worker_seconds and cores_in_use >= _MOSTLY:
        return 0.0  # busy time without CPU time is then the workers' wait for each other
    return 1 - share(usage.worker_cpu_seconds, usage.busy_seconds)


def _more_workers(settings: Settings, wanted: int, workers: int) -> str | None:
    if settings.num_workers == "auto":
        capped = settings.max_workers is not None and workers >= settings.max_workers
        return f"Set max_workers={wanted}." if capped else None
    return f"Set num_workers={wanted}."


def _more_workers_for_a_stream(settings: Settings, wanted: int, workers: int) -> tuple[str, str]:
    """A stream that is divided twice loses samples, so this depends on what it does."""
    change = (
        f"Set num_workers={wanted}, if the stream divides itself among workers, as those of "
        "Hugging Face and WebDataset do, and any that is built on them. "
        f"That takes {wanted} or more files or shards."
    )
    # By default `shard` divides among ranks too, which the stream may do already.
    ranks = " with rank=0 and world_size=1" if settings.world_size > 1 else ""
    otherwise = (
        f"If it does not, also pass the files that it reads through shmloader.shard{ranks}, "
        "before any shuffle."
    )
    return change, otherwise if workers <= 1 else ""


def _less_work(usage: Usage, settings: Settings, profile: Profile | None) -> Advice:
    functions = profile.functions() if profile else []
    if not functions:
        use = "Use `shmloader run`" if settings.kind == "Stream" else "Set profile=True"
        return Advice("", "" if profile else f"{use} to see which call takes the time.")
    is_copying = share(usage.copy_seconds, usage.busy_seconds) >= _MOSTLY
    if is_copying and functions[0].name == LOADER.function:
        return Advice("Most of the time goes to copying.", "Return smaller samples, as uint8.")
    if not (own := _outside_the_loader(profile)):
        return Advice("Little of the time is spent in your own code.")
    slowest = own[0]
    name, part = slowest.name, slowest.share
    if slowest.by_user and sum(part for _, part in slowest.callees) < _MOSTLY * part:
        return Advice("", f"Make {name} cheaper: it takes {percent(part)} of the loading time.")
    if slowest.callees and slowest.callees[0][1] >= _MOSTLY * part:
        name, part = f"{slowest.callees[0][0]}, called by {name}", slowest.callees[0][1]
    cause = f"{percent(part)} of the loading time goes to {name}."
    if settings.iterable or usage.dataset_seconds < usage.collate_seconds:
        return Advice(cause)
    # The user cannot change a library's function, but may call it less.
    return Advice(
        cause,
        "If that gives the same in every epoch, run it once, with shmloader.cache(dataset). That "
        "keeps whole samples, so take any random steps out first, and apply them to its result.",
    )


def _on_idle_workers(usage: Usage, settings: Settings, workers: int, one_is_busy: bool) -> Advice:
    """Training waits although the workers have time to spare."""
    if _trainer_is_slow(usage, usage.blocked_seconds):
        return _on_trainer(settings)
    if usage.batch_seconds < _CHEAP_BATCH_SECONDS:
        cause = f"A batch takes only {duration(usage.batch_seconds)}, so passing it on dominates."
        return Advice(cause, "Use larger batches.")
    if one_is_busy:
        cause = "One worker gets the costly batches, and the others wait for their turn."
        change = 'Set seeding="sample", so that any free worker takes the next (draws will differ).'
        return Advice(cause, change if settings.seeding == "worker" else "")
    # Not the very slowest, which is often a first sample that paid for imports.
    slowest = median([sample["seconds"] for sample in usage.slowest_samples] or [0.0])
    step_seconds = (usage.elapsed_seconds - usage.wait_seconds) / max(1, usage.batches)
    turn_seconds = max(usage.batch_seconds, workers * step_seconds)  # between a worker's batches
    stalls = slowest > max(settings.prefetch_factor * turn_seconds, 0.01)
    if stalls and usage.busy_seconds >= _MOSTLY * (usage.wait_seconds - usage.start_seconds):
        cause = f"A few slow samples, of about {duration(slowest)}, hold up the batches after them."
        prefetch = min(_MOST_PREFETCH, math.ceil(slowest / turn_seconds) + 1)
        if settings.seeding == "sample" or prefetch <= settings.prefetch_factor:
            return Advice(f"{cause} explain() lists them.")
        otherwise = 'Or set seeding="sample": any free worker takes the next (draws will differ).'
        change = f"Set prefetch_factor={prefetch}, which takes memory for that many batches each."
        return Advice(cause, change, "" if settings.iterable else otherwise)
    if share(usage.blocked_seconds, usage.wait_seconds) >= _MOSTLY:
        return Advice("The workers have time to spare, but their batches arrive unevenly or late.")
    return _on_trainer(settings)
