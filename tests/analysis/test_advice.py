"""Advice for machines and moments that a test cannot set up, from given totals."""

from dataclasses import replace

import pytest

from shmloader._diagnostics.explain.advice import advise
from shmloader._diagnostics.explain.profile import Profile
from shmloader._diagnostics.explain.report import explain
from shmloader._diagnostics.explain.sampler import Notes
from shmloader._diagnostics.explain.stacks import IMAGES, LOADER, Place
from shmloader._diagnostics.explain.usage import Settings, Usage


def computing(workers, waiting=50.0, **more):
    """100 seconds, in which each worker kept a core busy."""
    busy = 100.0 * workers
    totals = {"dataset_seconds": busy, "worker_seconds": busy, "worker_cpu_seconds": busy}
    return Usage(batches=1000, epochs=1, elapsed_seconds=100, wait_seconds=waiting, **totals | more)


def profile(**callees):
    result = Profile()
    places = [(Place("Photos.get", "/a/train.py", 7, name), s) for name, s in callees.items()]
    result.add(Notes(places * 5, 1.0, 0.0))
    return result


@pytest.mark.parametrize(("cores", "expected"), [(64, 10), (6, 6)])
def test_workers_are_advised_to_match_the_step_within_the_cores(cores, expected):
    advice = advise(computing(4), Settings("data", cores, 4), None)
    assert advice.change == f"Set num_workers={expected}."


def test_with_no_core_to_spare_the_slowest_transform_is_named():
    advice = advise(computing(4), Settings("data", 4, 4), profile(Blur=3, Crop=1))
    assert "no core to spare" in advice.cause
    assert "75% of the loading time goes to Blur, called by Photos.get (train.py:7)" in advice.cause
    assert "cheaper" not in advice.change and "shmloader.cache" in advice.change
    assert "take any random steps out first" in advice.change


def test_only_the_users_own_lines_are_to_be_made_cheaper():
    advice = advise(computing(4), Settings("data", 4, 4), profile(**{"": 3, "Crop": 1}))
    assert advice.change.startswith("Make Photos.get (train.py:7) cheaper")


@pytest.mark.parametrize(
    ("place", "copying", "expected"),
    [(IMAGES, 0, "shmloader.cache"), (LOADER, 0, ""), (LOADER, 900, "Return smaller samples")],
)
def test_smaller_samples_are_advised_only_against_copying(place, copying, expected):
    found = Profile()
    found.add(Notes([(place, 1.0)] * 5, 1.0, 0.0))
    change = advise(computing(4, copy_seconds=copying), Settings("data", 4, 4), found).change
    assert expected in change and bool(change) == bool(expected)


@pytest.mark.parametrize("loaders_seconds", [0.0, 6.0])
def test_windows_are_offered_where_pandas_takes_the_time(loaders_seconds):
    """Stacks are sampled too often in the loader's system calls."""
    found = Profile()
    found.add(Notes([(LOADER, loaders_seconds)], 1.0, 0.0))
    found.add(Notes([(Place("get", "a.py", 7, "Series.rolling", "pandas"), 1.0)] * 5, 1.0, 0.0))
    for cores in 4, 64:
        assert "Windows" in advise(computing(4), Settings("data", cores, 4), found).otherwise
    assert "Series.rolling" in advise(computing(4), Settings("data", 4, 4), found).cause


def test_workers_that_share_too_few_cores_are_not_taken_for_readers():
    advice = advise(computing(16, worker_cpu_seconds=200.0), Settings("data", 2, 16), None)
    assert advice.change == "Set profile=True to see which call takes the time."


def test_low_cpu_use_without_a_profile_names_both_causes():
    advice = advise(computing(2, worker_cpu_seconds=20.0), Settings("data", 2, 2), None)
    assert "storage" in advice.cause and "other programs" in advice.cause
    assert advice.change == "Set num_workers=5."


@pytest.mark.parametrize(("blocked", "blamed"), [(45.0, False), (5.0, True)])
def test_the_trainer_is_blamed_only_for_time_that_it_did_not_wait_for_a_batch(blocked, blamed):
    usage = computing(2, dataset_seconds=20.0, blocked_seconds=blocked)
    assert ("trainer's own" in advise(usage, Settings("data", 2, 2), None).cause) == blamed


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("busy", [0.1, 5.0])
def test_a_slow_sampler_is_not_taken_for_small_batches_or_too_few_workers(workers, busy):
    usage = computing(workers, dataset_seconds=busy)
    assert "keep the sampler cheap" in advise(usage, Settings("data", 8, workers), None).change


@pytest.mark.parametrize("persistent", [False, True])
def test_a_stream_that_fills_a_buffer_is_not_taken_for_workers_that_start(persistent):
    usage = computing(1, 80.0, start_seconds=80.0, dataset_seconds=85.0)
    settings = Settings("data", 8, 1, iterable=True, persistent_workers=persistent)
    assert advise(usage, settings, None) == (
        "Most of the wait is for each epoch's first batch.",
        "",
        "",
    )


def test_a_slow_start_may_be_the_samplers_and_persistent_workers_come_with_their_risk():
    usage = computing(1, start_seconds=50.0, dataset_seconds=1.0)
    assert "unless you change the dataset" in advise(usage, Settings("d", 8, 1), None).change
    kept = advise(usage, Settings("d", 8, 1, persistent_workers=True), None)
    assert kept.cause.endswith("if this lasts, it is the sampler.") and not kept.change


def test_a_stream_is_not_told_to_divide_itself_among_ranks_again():
    settings = Settings("data", 8, 1, iterable=True, world_size=2)
    assert "shard with rank=0 and world_size=1" in advise(computing(1), settings, None).otherwise


def test_a_memory_limit_is_named_although_most_batches_fit():
    usage = computing(2, dataset_seconds=5.0, copies=400)
    assert "memory_limit" in advise(usage, Settings("d", 2, 2, memory_limit=1), None).change


@pytest.mark.parametrize("decoding", [0, 150])
@pytest.mark.parametrize("kind", ["Loader", "DataLoader", "Stream"])
def test_options_are_advised_in_a_form_that_the_loader_takes(kind, decoding):
    usage = computing(2, decode_seconds=decoding, decoded_bytes=1)
    settings = Settings("d", 2, 2, kind, native=bool(decoding), cache_room=9)
    said = " ".join(advise(usage, settings, None))
    assert ("shmloader.enable()" in said) == (kind == "DataLoader")
    assert ("shmloader run" in said) == ("=" not in said) == (kind == "Stream")


def test_a_cache_that_never_hits_is_not_said_to_save_anything():
    usage = computing(2, decode_seconds=150, decoded_bytes=1, cache={"limit": 9, "hits": 0})
    assert "cache" not in " ".join(advise(replace(usage, epochs=3), Settings("d", 2, 2), None))


@pytest.mark.parametrize(("busy", "blamed"), [(135.0, False), (90.0, True)])
def test_a_streams_shards_are_blamed_only_if_the_workers_shares_differ_much(busy, blamed):
    usage = computing(2, dataset_seconds=busy, busiest_worker_seconds=80.0)
    advice = advise(usage, Settings("data", 2, 2, iterable=True), None)
    assert ("others run out" in advice.cause) == blamed


def test_native_is_offered_only_where_it_is_off():
    assert "native=True" in advise(computing(2), Settings("d", 2, 2, native=False), None).otherwise
    assert not advise(computing(2), Settings("d", 2, 2), None).otherwise


def test_fast_paths_are_listed_and_the_users_text_stays_text():
    usage = computing(
        2,
        fast_paths={"decode": {"ran": 1200, "declined": {"the file is not a JPEG": 3}}},
        slowest_samples=[{"index": "a\x1b[2J", "seconds": 0.25}],
    )
    report = explain(usage, Settings("Odd\nName", 2, 2), None)
    assert report.startswith("Odd\\nName: 1,000 batches in 1 epoch and 100 s, with 2 workers.")
    assert "Fast paths that ran: decode (1,200)." in report
    assert "Fast path declined for decode, 3 times: the file is not a JPEG." in report
    assert "dataset['a\\x1b[2J'] 250 ms" in report


GB = 10**9


@pytest.mark.parametrize(
    ("decoding", "room", "limit", "cause", "change"),
    [
        (
            300,
            30,
            0,
            "75% of the processor's time. To keep them decoded takes about 20.0 GB",
            "once",
        ),
        (300, 10, 0, "about 20.0 GB", "10.0 GB here, for 50% less decoding"),
        (300, 1, 0, "too little free memory", ""),
        (300, 30, 5, "about 20.0 GB, and the cache has 5.00 GB", "once"),
        (300, 30, 25, "room for them all", ""),
        (100, 30, 0, "no core to spare", "profile=True"),
    ],
)
def test_the_cache_is_advised_with_its_size_where_decoding_dominates(
    decoding, room, limit, cause, change
):
    cache = {"bytes": 0, "limit": limit * GB}
    usage = computing(4, decode_seconds=decoding, decoded_bytes=5 * GB, cache=cache)
    settings = Settings("data", 4, 4, dataset_batches=4000, cache_room=room * GB)
    advice = advise(usage, settings, None)
    assert cause in advice.cause and change in advice.change and bool(change) == bool(advice.change)


def test_the_cache_is_offered_beside_more_workers_but_not_against_slow_storage():
    settings = Settings("data", 64, 4, cache_room=GB)
    advice = advise(computing(4, decode_seconds=300, decoded_bytes=GB // 2), settings, None)
    assert advice.change == "Set num_workers=10."
    assert "500 MB" in advice.otherwise and 'cache="auto"' in advice.otherwise
    waiting = computing(4, worker_cpu_seconds=40, decode_seconds=30, decoded_bytes=GB // 2)
    assert "cache" not in " ".join(advise(waiting, settings, None))
