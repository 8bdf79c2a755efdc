"""Advice for machines and moments that a test cannot set up, from given totals."""

import pytest

from shmloader._diagnostics.explain.advice import advise
from shmloader._diagnostics.explain.profile import Profile
from shmloader._diagnostics.explain.report import explain
from shmloader._diagnostics.explain.sampler import Notes
from shmloader._diagnostics.explain.stacks import Place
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
    assert advice.change.startswith("Make Blur in Photos.get (train.py:7) cheaper: it takes 75%")


def test_workers_that_share_too_few_cores_are_not_taken_for_readers():
    advice = advise(computing(16, worker_cpu_seconds=200.0), Settings("data", 2, 16), None)
    assert advice.change == "Make the dataset cheaper; profile=True names its slowest functions."


def test_low_cpu_use_without_a_profile_names_both_causes():
    advice = advise(computing(2, worker_cpu_seconds=20.0), Settings("data", 2, 2), None)
    assert "storage" in advice.cause and "other programs" in advice.cause
    assert advice.change == "Set num_workers=5."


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
