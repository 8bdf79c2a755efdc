"""What `device=` and `pin_memory=True` deliver."""

import collections
import dataclasses
import itertools
import os
import time
import types

import numpy as np
import pytest
import torch

import shmloader
from shmloader._tree import map_leaves
from tests.device.cuda.common import keep_the_stream_busy, on_device, on_host
from tests.support import (
    Augmented,
    Computed,
    DieOnce,
    Rows,
    assert_rows,
    assert_same,
    row,
    rows,
    run_script,
    unchanged,
)

pytestmark = pytest.mark.filterwarnings("error:shmloader stages")
WIDTH = 1 << 19 if os.environ["SHMLOADER_TEST_CUDA"] == "gpu" else 1 << 12


@pytest.mark.parametrize(
    "options", [{}, {"persistent_workers": True}, {"num_workers": 0}, {"memory_limit": 38 * WIDTH}]
)
def test_batches_are_right_whether_the_copies_or_the_trainers_stream_lag(options):
    with on_device(Rows(40, WIDTH), **{"num_workers": 2, **options}) as loader:
        assert_rows(on_host(loader), 20, 2, WIDTH)
        copies = []
        for batch in loader:
            keep_the_stream_busy()
            copies.append(batch.clone())
        assert_rows(on_host(copies), 20, 2, WIDTH)


def test_a_dataset_may_reuse_its_pinned_buffer():
    buffer = row(0, WIDTH).pin_memory()
    dataset = Computed(10, lambda index: buffer.copy_(row(index, WIDTH)))
    batches = list(on_device(dataset, None, num_workers=0))
    assert_same(on_host(batches), [row(index, WIDTH) for index in range(10)])


@pytest.mark.parametrize("device_before", [False, True])
def test_pin_memory_is_safe_with_the_users_own_late_copy(device_before):
    loader = on_device(Rows(40, WIDTH), pin_memory=True, persistent_workers=True)
    if device_before:
        on_host(loader)
    loader.device = None
    copies = []
    for batch in loader:
        assert batch.is_pinned()
        keep_the_stream_busy()
        copies.append(batch.to("cuda", non_blocking=True))
    assert_rows(on_host(copies), 20, 2, WIDTH)


class PinsItself:
    def pin_memory(self):
        return "pinned"


def test_pin_memory_copies_out_of_the_slot():
    dataset = Computed(10, lambda index: (row(index), PinsItself()))
    loader = shmloader.DataLoader(dataset, None, num_workers=2, pin_memory=True)
    batches = list(loader)
    assert_same(batches, [[row(index), "pinned"] for index in range(10)])
    assert loader.stats()["slots_held"] == 0


Named = collections.namedtuple("Named", "tensor text")


@dataclasses.dataclass(frozen=True)
class Record:
    tensor: torch.Tensor


def to_host(tree):
    return map_leaves(lambda leaf: on_host([leaf])[0] if torch.is_tensor(leaf) else leaf, tree)


@pytest.mark.parametrize("workers", [0, 1])
def test_nested_and_unusual_fields(workers):
    plain = {"named": Named(row(1), "text"), "list": [row(2, 3), None, (rows(0, 4).t(),)]}
    plain |= {"expanded": row(2).expand(3, -1), "empty": torch.ones(0, 3), "one": torch.tensor(1)}
    packed = torch.nn.utils.rnn.pack_sequence([torch.ones(3), torch.ones(2)])
    sample = plain, Record(row(3)), packed, torch.eye(3).to_sparse()
    (batch,) = on_device([sample], None, num_workers=workers, collate_fn=unchanged)
    assert_same(to_host(batch[0]), plain)
    assert_same(to_host(batch[1]).tensor, row(3))
    assert (batch[2].data.is_cuda, batch[2].batch_sizes.is_cuda) == (True, False)
    assert_same(to_host(batch[3]), sample[3])


def test_no_view_of_a_registered_slot_escapes():
    sample = row(1), row(2).numpy(), types.SimpleNamespace(tensor=row(3))
    loader = on_device([sample], None, collate_fn=unchanged, persistent_workers=True)
    ((_, array, opaque),) = loader
    assert np.array_equal([array, opaque.tensor], [row(2), row(3)])
    assert not torch.from_numpy(array).is_pinned()
    assert not opaque.tensor.is_pinned()


@pytest.mark.filterwarnings("ignore:shmloader worker")
def test_errors_restarts_and_states_pass_through_the_thread(tmp_path):
    def hook(index):
        DieOnce(tmp_path, 9)(index)
        if index == 2:
            raise KeyError(index)

    loader = on_device(Augmented(20, hook=hook))
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyError):
        next(batches)
    state, rest = loader.state_dict(), to_host(list(batches))
    loader.load_state_dict(state)
    assert_same(to_host(list(loader)), rest)
    assert (len(rest), loader.stats()["restarts"]) == (8, 1)


def test_a_fatal_death_reaches_the_trainer(tmp_path):
    with pytest.raises(RuntimeError, match="SIGKILL"):
        list(on_device(Rows(20, hook=DieOnce(tmp_path, 5)), max_restarts=0))


def test_abandoned_epochs():
    with on_device(Rows(40), persistent_workers=True) as loader:
        for _ in range(5):
            next(iter(loader))
        assert_rows(on_host(loader), 20, 2)


@pytest.mark.parametrize("options", [{}, {"device": None, "pin_memory": True}])
def test_a_graph_can_be_captured_while_batches_arrive(options):
    dataset = Rows(24, hook=lambda _: time.sleep(0.02))
    batches = iter(on_device(dataset, prefetch_factor=12, **options))
    first = next(batches)
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        keep_the_stream_busy()
        time.sleep(0.4)
    assert_rows((batch.cpu() for batch in itertools.chain([first], batches)), 12, 2)


def test_loading_after_the_main_thread_has_returned_and_at_exit(tmp_path):
    source = """
        import atexit, threading, torch, shmloader

        def train():
            data = [torch.full((1 << 14,), float(n)) for n in range(4)]
            loader = shmloader.DataLoader(data, num_workers=1, device="cuda")
            print([int(batch.cpu()[0, 0]) for batch in loader])

        atexit.register(train)
        shmloader.DataLoader
        threading.Thread(target=lambda: (threading.main_thread().join(), train())).start()
    """
    assert run_script(tmp_path, source).splitlines() == ["[0, 1, 2, 3]"] * 2
