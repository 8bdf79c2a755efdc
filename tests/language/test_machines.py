"""Two torchrun agents on machines of their own, of which one is lost: `make test-machines`."""

import json
import os
import sys

import pytest

import shmloader
from examples import train_language_model as example
from tests.language import machines_job as job
from tests.language.common import dealt
from tests.language.machines import ADDRESSES, two_machines
from tests.support import wait_until

pytestmark = [
    pytest.mark.skipif(not os.environ.get("SHMLOADER_TEST_MACHINES"), reason="make test-machines"),
    pytest.mark.timeout(600),
]


def agent(ranks, is_host):
    return [
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes=1:2", "--max-restarts=3"),
        *(f"--nproc-per-node={ranks}", "--rdzv-backend=c10d", f"--rdzv-endpoint={ADDRESSES[0]}"),
        f"--rdzv-conf=is_host={is_host},last_call_timeout=15",
        job.__file__,
    ]


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """`records(kind, ranks)` is each rank's list of them, from the time with so many ranks."""
    folder = tmp_path_factory.mktemp("machines")
    ready, first_log = folder / "ready to be killed", folder / f"{ADDRESSES[0]}.log"
    with two_machines([agent(2, is_host=1), agent(1, is_host=0)], folder) as (kept, lost):
        wait_until(lambda: ready.exists() or kept.poll() is not None, 240)
        assert ready.exists(), first_log.read_text()
        lost.kill()
        assert kept.wait(240) == 0, first_log.read_text()

    def read(kind, ranks):
        paths = [folder / f"{kind}-{ranks}-{rank}.jsonl" for rank in range(ranks)]
        return [list(map(json.loads, path.read_text().splitlines())) for path in paths]

    return read


def test_the_steps_that_count_saw_every_row_once(records):
    before, after = records("steps", 3), records("steps", 2)
    saved = example.SAVE_EVERY
    assert [each[-1]["step"] for each in before] == [job.LAST_STEP_AT_FIRST] * 3
    assert [each[0]["step"] for each in after] == [saved + 1] * 2
    seen = [
        row
        for stage in ([each[:saved] for each in before], after)
        for row in dealt([[row for step in steps for row in step["rows"]] for steps in stage])
    ]
    rows = example.make_rows()
    total = example.EPOCHS * example.ROWS_AN_EPOCH
    order = list(shmloader.MixedSampler(rows, example.WEIGHTS, num_samples=total))
    assert len(set(order)) == total
    assert seen == [rows[index]["input_ids"].tolist() for index in order]


def test_the_model_went_on_from_the_checkpoint(records):
    before, after = ([step["loss"] for step in records("steps", ranks)[0]] for ranks in (3, 2))
    assert after[0] == pytest.approx(before[example.SAVE_EVERY], abs=0.15)
    assert after[-1] < after[0] < before[0] - 0.15


@pytest.mark.parametrize("what", ["SharedList", "cache"])
def test_ranks_share_memory_on_their_own_machine_alone(records, what):
    found = [each for rank in records("shared", 3) for each in rank if each["what"] == what]
    assert [each["machine"] for each in found] == [ADDRESSES[0], *ADDRESSES]
    assert all(each["made_on"] == each["machine"] for each in found)
    assert found[0]["memory"] == found[1]["memory"] != found[2]["memory"]


def test_ranks_share_decoded_images_on_their_own_machine_alone(records):
    found = [(each["machine"], each["hits"]) for (each,) in records("image cache", 3)]
    assert found == [(ADDRESSES[0], 0), (ADDRESSES[0], job.COUNT), (ADDRESSES[1], 0)]
