"""Awkward streams, killed and resumed anywhere, give the undisturbed samples or an error first."""

import contextlib
import random
import warnings
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

import shmloader
from shmloader._fetch.framework import Framework
from shmloader._runtime.pool.pool import WorkerPool
from tests.model import awkward_streams as awkward
from tests.model.stepped import SteppedLauncher

EPOCHS = 3
real_poll = WorkerPool.poll


def poll(pool, poller, seconds):
    real_poll(pool, poller, 0)
    progressed = [worker.process.step() for worker in list(pool.workers.values())]
    poller.idle = 0 if any(progressed) else getattr(poller, "idle", 0) + 1
    assert poller.idle < 20, "the trainer waits, and no worker has anything to do"
    real_poll(pool, poller, 0)


@contextlib.contextmanager
def stepped_workers():
    with (
        mock.patch("shmloader._engine.workers.Launcher", SteppedLauncher),
        mock.patch("shmloader.loader.active_framework", Framework),
        mock.patch.object(WorkerPool, "poll", poll),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def train(make, faults, seen, *, draws):
    """`faults` says what happens before which step. The end of an epoch is a step too."""
    random.seed(0)
    loader, batches = make(), None
    while seen.count("end") < EPOCHS:
        fault = faults.get(len(seen))
        if fault == "resume":
            state, batches = loader.state_dict(), None
            loader.close()
            random.seed(len(seen) + 1)
            loader = make()
            loader.load_state_dict(state)
        batches = iter(loader) if batches is None else batches
        if fault in (0, 1) and loader.num_workers:
            batches._source._pool.workers[fault % loader.num_workers].process.kill()
        batch = next(batches, None)
        seen.append("end" if batch is None else batch.tolist())
        batches = None if batch is None else batches
        if draws:
            random.random()
    loader.close()


@settings(max_examples=40)
@given(
    source=st.sampled_from(awkward.SOURCES),
    wrappers=st.lists(st.sampled_from(awkward.WRAPPERS), max_size=2),
    workers=st.sampled_from([(0, False), (1, True), (2, False), (2, True)]),
    size=st.sampled_from([5, 16]),
    every=st.sampled_from([None, 1, 9]),
    draws=st.booleans(),
    faults=st.dictionaries(
        st.integers(0, 100).map(lambda percent: percent / 100) | st.sampled_from([1 / 3, 2 / 3]),
        st.sampled_from(["resume", "resume", 0, 1]),
        min_size=1,
        max_size=4,
    ),
)
@example(awkward.Whole, [awkward.HoldsRareOnesBack], (0, False), 5, 1, False, {0.25: "resume"})
@example(awkward.KeepsSkipping, [], (1, True), 5, 1, False, {0.2: 0})
@example(awkward.CountsEpochs, [], (0, False), 16, None, False, {2 / 3: "resume"})
@example(  # the packer's rest is as long at the first resume as at the epoch's end
    *(awkward.ShufflesGlobally, [awkward.Packer, awkward.ShuffleBuffer], (0, False), 16, 9, False),
    {12 / 66: "resume", 21 / 66: "resume"},
)
@example(awkward.SetsItselfUp, [awkward.Packer], (2, True), 16, 1, False, {23 / 69: "resume"})
@example(  # the only snapshot was taken with a sample held back
    *(awkward.Whole, [awkward.HoldsRareOnesBack, awkward.Wrapper, awkward.Packer], (2, True), 7, 9),
    *(False, {63 / 148: "resume"}),
)
@example(awkward.KeepsSkipping, [awkward.Packer], (1, True), 16, 1, False, {41 / 66: "resume"})
@example(  # and here it keeps an offset of one batch
    *(awkward.KeepsSkipping, [awkward.Packer, awkward.HoldsRareOnesBack], (2, True), 7, 9, False),
    {61 / 148: "resume"},
)
def test_exact_or_an_error(source, wrappers, workers, size, every, draws, faults):
    def make():
        options = {"num_workers": workers[0], "persistent_workers": workers[1], "seed": 0}
        dataset = awkward.stacked(source, wrappers)
        return shmloader.Loader(dataset, size, snapshot_every=every, max_restarts=9, **options)

    expected, seen = [], []
    with stepped_workers():
        train(make, {}, expected, draws=draws)
        steps = {round(share * len(expected)): fault for share, fault in faults.items()}
        try:
            train(make, steps, seen, draws=draws)
        except (ValueError, RuntimeError) as error:
            assert any(text in str(error) for text in awkward.REFUSALS), error
            facts = {"same_copy": workers != (2, False), "shares_generator": draws > workers[0]}
            assert awkward.may_be_refused(source, wrappers, **facts), error
            expected = expected[: len(seen)]
    assert seen == expected
