"""Damaged states, and torch.distributed.checkpoint."""

import copy
import itertools
import subprocess
import sys

import pytest
import torch.distributed.checkpoint as dcp

import shmloader
from tests.resume.test_states import shuffled, state_after
from tests.support import StatefulStream, assert_same, script_environment

DAMAGE = {
    "a task in flight": lambda state: state["epoch"]["pending"].pop(),
    "a worker": lambda state: state["epoch"]["workers"].pop(),
    "a worker's field": lambda state: state["epoch"]["workers"].insert(0, (None,)),
    "a generator": lambda state: state["rng"].pop(),
    "a generator's end": lambda state: state.update(rng=[rng[:99] for rng in state["rng"]]),
    "a count": lambda state: state["epoch"].update(drawn="7"),
    "too few draws": lambda state: state["epoch"].update(drawn=1),
    "the epoch": lambda state: state.update(epoch=[]),
}


@pytest.fixture(scope="module")
def state():
    return state_after(shuffled(), 3)[0]


@pytest.mark.parametrize("part", DAMAGE)
def test_a_damaged_state_is_refused_as_it_is_loaded(state, part):
    damaged = copy.deepcopy(state)
    DAMAGE[part](damaged)
    with pytest.raises(ValueError, match="damaged"):
        shuffled().load_state_dict(damaged)


def test_so_is_one_that_lacks_any_key(state):
    for key in state["epoch"]:
        epoch = {name: value for name, value in state["epoch"].items() if name != key}
        with pytest.raises(ValueError, match=f"lacks '{key}'"):
            shuffled().load_state_dict({**state, "epoch": epoch})


@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize(
    "make",
    [
        shuffled,
        lambda: shuffled(shuffle=False, sampler=shmloader.ShardedSampler(20), seeding="sample"),
        lambda: shmloader.DataLoader(StatefulStream(5), num_workers=2),
    ],
    ids=["shuffled", "stateful sampler", "iterable"],
)
def test_distributed_checkpoint_loads_into_a_fresh_loader(tmp_path, make):
    loader, other = make(), make()
    batches = iter(loader)
    list(itertools.islice(batches, 3))
    dcp.save({"loader": loader}, checkpoint_id=tmp_path)
    dcp.load({"loader": other}, checkpoint_id=tmp_path)
    assert_same(list(other), list(batches))


def test_each_rank_gets_its_own_state_back(tmp_path):
    (tmp_path / "job.py").write_text("""
import os, torch, torch.distributed as dist, torch.distributed.checkpoint as dcp, shmloader
from tests.support import Augmented, assert_same
dist.init_process_group("gloo", f"file://{os.getcwd()}/store", None, 2, int(os.environ["RANK"]))
torch.manual_seed(dist.get_rank())
loader, other = (shmloader.DataLoader(Augmented(20, 2), 2, True, num_workers=1) for _ in "ab")
batches = iter(loader)
for _ in range(2 + dist.get_rank()):
    next(batches)
dcp.save({"loader": loader}, checkpoint_id="checkpoint")
dcp.load({"loader": other}, checkpoint_id="checkpoint")
assert_same(list(other), list(batches))
""")
    environment = script_environment(WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    ranks = [
        subprocess.Popen([sys.executable, "job.py"], cwd=tmp_path, env=environment | {"RANK": rank})
        for rank in "01"
    ]
    try:
        assert [rank.wait(150) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
