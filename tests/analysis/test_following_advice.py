"""Real loaders that are held back in known ways, before and after doing what explain() says.

The samples sleep, so the effects are large and need no free core.
"""

import ast
import asyncio
import re
import time

import numpy as np
import pytest

import shmloader


class Reads:
    def __init__(self, seconds):
        self.seconds = seconds

    def __len__(self):
        return len(self.seconds)

    def __getitem__(self, index):
        time.sleep(self.seconds[index])
        return index


class Awaits(Reads):
    async def __getitem__(self, index):
        await asyncio.sleep(self.seconds[index])
        return index


class CostlyState:
    position = 0

    def __iter__(self):
        while self.position < 60:
            self.position += 1
            yield self.position

    def state_dict(self):
        time.sleep(0.02)
        return {"position": self.position}

    def load_state_dict(self, state):
        self.position = state["position"]


class Files:
    """A stream over files of some items each. It divides them itself if it is given `shard`."""

    def __init__(self, files, shard=iter):
        self.files, self.shard = files, shard

    def __iter__(self):
        for file in self.shard(self.files):
            for item in file:
                time.sleep(0.04)
                yield item


def slow_start(worker):
    time.sleep(0.4)


def train(dataset, step, epochs, **options):
    """The seconds waited, the samples seen, and the report.

    The wait for the very first batch is left out, since forking is slow on a busy machine.
    """
    if options.get("num_workers"):
        options.setdefault("persistent_workers", True)
    with shmloader.Loader(dataset, profile=True, **options) as loader:
        seen = []
        for _ in range(epochs):
            for batch in loader:
                if not seen:
                    at_first = loader.stats()["wait_seconds"]
                seen += batch.tolist()
                time.sleep(step)
        return loader.stats()["wait_seconds"] - at_first, seen, loader.explain()


def advised(report):
    (change,) = re.findall(r"^Set (\w+)=(\"\w+\"|\w+)", report, re.M)
    return change[0], ast.literal_eval(change[1])


STRAGGLERS = [0.5 if index % 25 == 24 else 0.001 for index in range(100)]
CASES = {
    "a costly state": (
        "snapshot_every",
        CostlyState(),
        0,
        1,
        {"num_workers": 1, "snapshot_every": 1},
    ),
    "one worker's turns are costly": (
        "seeding",
        Reads([0.05, 0, 0] * 20),
        0,
        1,
        {"num_workers": 3},
    ),
    "no workers": ("num_workers", Reads([0.08] * 24), 0.02, 1, {}),
    "too few workers": ("num_workers", Reads([0.08] * 24), 0.02, 1, {"num_workers": 1}),
    "a cap on auto": (
        "max_workers",
        Reads([0.06] * 100),
        0.01,
        1,
        {"num_workers": "auto", "max_workers": 1},
    ),
    "slow starts": (
        "persistent_workers",
        Reads([0] * 4),
        0.01,
        4,
        {"num_workers": 1, "worker_init_fn": slow_start, "persistent_workers": False},
    ),
    "slow first batches": (
        "seeding",
        Reads([0.04] * 24),
        0.05,
        3,
        {"num_workers": 3, "batch_size": 24},
    ),
    "stragglers": ("prefetch_factor", Reads(STRAGGLERS), 0.025, 1, {"num_workers": 1}),
    "few reads at once": (
        "concurrency",
        Awaits([0.04] * 96),
        0.01,
        1,
        {"num_workers": 1, "batch_size": 8, "concurrency": 2},
    ),
}


@pytest.mark.parametrize(
    ("setting", "dataset", "step", "epochs", "options"), CASES.values(), ids=CASES
)
def test_the_advised_setting_shortens_the_wait(setting, dataset, step, epochs, options):
    before, seen, report = train(dataset, step, epochs, **options)
    name, value = advised(report)
    assert name == setting, report
    after, seen_after, _ = train(dataset, step, epochs, **{**options, name: value})
    assert after < 0.8 * before
    assert seen_after == seen


def assert_helps(advice, before, after):
    assert advice in before[2]
    assert after[0] < 0.8 * before[0]
    assert sorted(after[1]) == sorted(before[1])


@pytest.mark.parametrize("shard", [shmloader.shard, iter], ids=["divides itself", "does not"])
def test_more_workers_for_a_stream_come_with_the_way_to_share_it(shard):
    files = [[number] for number in range(24)]
    before = train(Files(files, shard), 0.01, 1)
    after = train(Files(files, shmloader.shard), 0.01, 1, **dict([advised(before[2])]))
    assert_helps("if the stream divides itself", before, after)
    assert "If it does not, also pass the files that it reads through shmloader.shard" in before[2]


def test_more_files_give_every_worker_a_share():
    before = train(Files([range(24)], shmloader.shard), 0, 1, num_workers=2)
    after = train(Files([range(12), range(12, 24)], shmloader.shard), 0, 1, num_workers=2)
    assert_helps("Store the data as 2 or more files", before, after)


def test_the_other_ways_to_more_reads_help_too():
    before = train(Reads([0.04] * 32), 0, 1, num_workers=1, batch_size=4)
    after = train(Awaits([0.04] * 32), 0, 1, num_workers=1, batch_size=4, concurrency=64)
    assert_helps("Or write `async def __getitem__`", before, after)


def test_a_read_that_blocks_the_event_loop_is_to_be_awaited():
    class Blocks(Reads):
        async def __getitem__(self, index):
            time.sleep(self.seconds[index])
            return index

    class InThread(Reads):
        async def __getitem__(self, index):
            await asyncio.to_thread(time.sleep, self.seconds[index])
            return index

    options = {"num_workers": 1, "batch_size": 4, "concurrency": 4}
    before, after = (train(kind([0.02] * 48), 0, 1, **options) for kind in (Blocks, InThread))
    assert_helps("asyncio.to_thread", before, after)
    assert "concurrency=" not in before[2] and "without `await`" not in after[2]


def test_any_free_worker_gets_past_stragglers():
    dataset = Reads([0.4 if index % 21 == 20 else 0.001 for index in range(90)])
    before = train(dataset, 0.015, 1, num_workers=2)
    after = train(dataset, 0.015, 1, num_workers=2, seeding="sample")
    assert_helps('Or set seeding="sample"', before, after)


def test_a_cheaper_sampler_shortens_the_trainers_part():
    class SlowSampler:
        def __iter__(self):
            for index in range(30):
                time.sleep(0.03)
                yield index

    dataset = Reads([0.001] * 30)
    before = train(dataset, 0, 1, num_workers=1, sampler=SlowSampler())
    assert_helps("keep the sampler cheap", before, train(dataset, 0, 1, num_workers=1))


def test_lifting_the_memory_limit_ends_the_copies():
    def copies(**options):
        dataset = [np.zeros(2**20, np.uint8)] * 40
        with shmloader.Loader(dataset, num_workers=1, **options) as loader:
            kept = list(loader)
            return loader.stats()["copies"] / len(kept), loader.explain()

    share, report = copies(memory_limit="3MiB")
    assert share > 0.5
    assert copies(**dict([advised(report)]))[0] == 0


def test_a_loader_that_keeps_up_gets_no_advice():
    report = train(Reads([0] * 8), 0.1, 1)[2]
    assert report.endswith("Loading is not the bottleneck.\nNothing needs to change.")
