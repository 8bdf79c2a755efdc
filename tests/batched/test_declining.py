"""What is declined runs as it always did, and the reason names the line that stopped it."""

import contextlib
import gc
import sys
import warnings
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import ConcatDataset, Subset, TensorDataset

import shmloader
from shmloader._accel.ops import DIFFERS
from shmloader._adapters.torch_tensors import INTERCEPTED
from shmloader._batched import bytecode, reader, runtime
from shmloader._batched.reader import NO_GAIN, TELLING, WATCHED
from shmloader._fetch import readers
from shmloader._transport.deferred import Deferred
from tests.support import assert_same, unchanged
from tests.whole.common import compare, counts, declined, ran


class Rows(torch.utils.data.Dataset):
    def __init__(self, length=64):
        self.x, self.y = np.arange(3.0 * length).reshape(-1, 3), np.arange(length)
        self.scale, self.noisy = 2, False

    def __len__(self):
        return len(self.x)

    def __getitem__(self, i):
        x = torch.tensor(self.x[i] * self.scale).float()
        if self.noisy:
            x = x + torch.rand(3)
        return x, self.y[i]


class Counting(Rows):
    def __getitem__(self, i):
        self.scale += 1
        return self.x[i] * self.scale


def noisy(length=64):
    dataset = Rows(length)
    dataset.noisy = True
    return dataset


@pytest.mark.parametrize("workers", [0, 1])
def test_the_reason_names_the_line(workers):
    loader = shmloader.DataLoader(noisy(), 32, num_workers=workers)
    list(loader)
    line = Rows.__getitem__.__code__.co_firstlineno + 3
    expected = declined(f"{__file__}, line {line}: it draws random numbers", 2)
    assert loader.stats()["fast_paths"]["whole batches"] == expected


def test_a_write_happens_once_for_each_sample():
    dataset = Counting()
    loader = shmloader.DataLoader(dataset, 16)
    assert_same(list(loader), list(torch.utils.data.DataLoader(Counting(), 16)))
    assert (dataset.scale, counts(loader)) == (
        66,
        declined("it writes to an object of type Counting", 4),
    )


@pytest.mark.parametrize("length", [4, 4000])
def test_declining_is_remembered_within_and_across_epochs(monkeypatch, length):
    traces, trace = [], reader.trace
    monkeypatch.setattr(reader, "trace", lambda part: traces.append(1) or trace(part))
    loader = shmloader.DataLoader(noisy(length), 2)
    for _ in range(4000 // length // 4 or 1):
        list(loader)
    assert 3 <= len(traces) <= 7


def test_a_dataset_that_changes_is_seen_as_it_is():
    dataset = Rows(32 * 6)
    loader = shmloader.DataLoader(dataset, 32)
    theirs, ours = iter(torch.utils.data.DataLoader(dataset, 32)), iter(loader)
    for change in {}, {"scale": 0.5}, {"x": dataset.x[::-1] + 1}, {"y": dataset.y.astype("i2")}:
        vars(dataset).update(change)
        assert_same(next(ours), next(theirs))
    assert counts(loader)["ran"] >= 3
    dataset.noisy = True
    assert not torch.equal(next(ours)[0], next(theirs)[0])


@pytest.mark.parametrize("before_first_use", [True, False])
@pytest.mark.parametrize(("owner", "name"), [(torch, "tensor"), (torch.Tensor, "float")])
def test_a_patched_function_is_called(monkeypatch, owner, name, before_first_use):
    dataset, calls, stock = Rows(), [], getattr(owner, name)
    if not before_first_use:
        assert compare(dataset, 32) == ran(2)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or stock(*given) + 1)
    assert compare(dataset, 32)["ran"] == 0
    assert len(calls) == 2 * 64


class Functions(TorchFunctionMode):
    def __torch_function__(self, function, types, arguments=(), options=None):
        result = function(*arguments, **options or {})
        return result + 1 if function is torch.tensor else result


class Operators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        return function(*arguments, **options or {})


@pytest.mark.parametrize("mode", [Functions, Operators, lambda: torch.device("cpu")])
def test_a_mode_sees_every_sample(mode):
    dataset = Rows()
    assert compare(dataset, 32) == ran(2)
    with mode():
        loader = shmloader.DataLoader(dataset, 32)
        batches = list(loader), list(torch.utils.data.DataLoader(dataset, 32))
    assert_same(*batches)
    assert counts(loader) == declined(INTERCEPTED, 2)


def test_arrays_and_numbers_are_collated_onto_the_default_device():
    dataset = Rows()
    dataset.__class__ = type("Views", (Rows,), {"__getitem__": lambda self, i: (self.x[i], i)})
    loaders = (
        iter(shmloader.DataLoader(dataset, 32)),
        iter(torch.utils.data.DataLoader(dataset, 32)),
    )
    with torch.device("meta"):
        assert [leaf.device.type for each in loaders for leaf in next(each)] == ["meta"] * 4


def test_nothing_is_written_to_a_fake_tensor():
    batches = iter(shmloader.DataLoader(Indexed(), 32))
    with FakeTensorMode():
        assert next(batches)[0].shape == (32,)


def test_an_iterable_without_end_is_declined():
    class Ones:
        def __iter__(self):
            while True:
                yield 1

    class Scaled(Rows):
        def __getitem__(self, i):
            return self.x[i] * next(iter(ones))

    ones = Ones()
    assert compare(Scaled(), 32) == declined("it iterates over an object of type Ones", 2)


def test_the_default_dtype_is_followed():
    dataset = Rows()
    dataset.__class__ = type("Halves", (Rows,), {"__getitem__": lambda _, i: torch.tensor(i / 2)})
    assert compare(dataset, 32) == ran(2)
    torch.set_default_dtype(torch.float64)
    try:
        assert compare(dataset, 32) == ran(2)
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_tracer_sees_every_sample():
    calls, loader, before = [], shmloader.DataLoader(Rows(), 32), sys.gettrace()
    sys.settrace(lambda frame, *_: calls.append(frame.f_code))
    try:
        list(loader)
    finally:
        sys.settrace(before)
    assert (calls.count(Rows.__getitem__.__code__), counts(loader)) == (64, declined(WATCHED, 2))


def test_a_subclass_of_an_array_is_indexed_by_its_own_code():
    class Shifted(np.ndarray):
        def __getitem__(self, key):
            return np.asarray(self)[key] + 1

    for array in np.arange(64).view(Shifted), np.ma.masked_less(np.arange(64), 0):
        dataset = Rows()
        dataset.y = array
        assert compare(dataset, 32)["ran"] == 0


def test_an_unknown_instruction_declines(monkeypatch):
    monkeypatch.setattr(bytecode, "KNOWN", bytecode.KNOWN - {"BINARY_OP"})
    monkeypatch.setattr(bytecode, "examine", bytecode.examine.__wrapped__)
    reader._recent.clear()
    assert compare(Rows(), 32) == declined("it uses Python's instruction BINARY_OP", 2)


def test_ready_made_samples_are_left_alone():
    assert compare(list(torch.rand(64, 3)), 32) == declined(NO_GAIN, 2)


def test_arithmetic_on_large_samples_is_left_to_run_in_the_cache():
    dataset = Rows()
    dataset.x = np.ones((64, 30_000))
    assert compare(dataset, 32) == declined(NO_GAIN, 2)


class Copying(Rows):
    def __getitem__(self, i):
        return torch.tensor(torch.from_numpy(self.x)[i])


@pytest.mark.parametrize("action", ["always", "error"])
def test_a_warning_is_of_the_users_line(action):
    loader = shmloader.DataLoader(Copying(), 32)
    raises = pytest.raises(UserWarning) if action == "error" else contextlib.nullcontext()
    with warnings.catch_warnings(record=True) as caught, raises:
        warnings.simplefilter(action)
        list(loader)
    if action == "always":
        assert ({each.filename for each in caught}, counts(loader)) == ({__file__}, ran(2))


class Indexed(Rows):
    def __getitem__(self, i):
        return i, i * 0.1


@pytest.mark.parametrize("indices", [list, np.int32, np.int64, torch.tensor, torch.IntTensor])
def test_the_index_has_the_type_that_the_wrappers_give_it(indices, small_batches_too):
    for inner in Indexed(), ConcatDataset([Indexed(20), Indexed(44)]):
        is_kept = indices is not torch.IntTensor or type(inner) is Indexed
        expected = ran(1) if is_kept else declined(readers.NOT_INTEGERS, 1)
        assert compare(Subset(inner, indices(list(range(64)))), 64) == expected


def test_a_collate_fn_gets_rows_only_if_it_cannot_tell():
    assert compare(Rows(), 64, collate_fn=unchanged) == ran(1)
    views = TensorDataset(torch.rand(64, 2))
    assert compare(views, 64, collate_fn=unchanged) == declined(TELLING, 1)


def test_a_plan_keeps_neither_the_dataset_nor_its_data():
    dataset = Rows()
    assert compare(dataset, 32) == ran(2)
    first, dataset.x = weakref.ref(dataset.x), dataset.x.copy()
    second = weakref.ref(dataset)
    assert first() is None
    del dataset
    gc.collect()
    assert second() is None


def test_a_batch_can_grow_as_torchs_can():
    x, _ = next(iter(shmloader.DataLoader(Rows(), 32)))
    assert x.resize_(1000).shape == (1000,)


def spoil(monkeypatch, rows):
    """Make gathers of so many rows wrong."""
    fill = runtime.fill

    def wrong(*arguments):
        fill(*arguments)
        arguments[-1][-1] += len(arguments[-1]) in rows

    monkeypatch.setattr(runtime, "fill", wrong)


def test_a_plan_is_compared_with_real_samples_before_it_is_used(monkeypatch):
    spoil(monkeypatch, [2, 32])
    assert compare(Rows(), 32) == declined(DIFFERS, 2)


@pytest.mark.parametrize("collate_fn", [None, unchanged])
@pytest.mark.parametrize("workers", [0, 1])
def test_verify_compares_every_batch(monkeypatch, collate_fn, workers):
    options = {"native": "verify", "collate_fn": collate_fn, "num_workers": workers}
    assert compare(Rows(112), 64, **options) == ran(2)
    spoil(monkeypatch, [48])
    batches = iter(shmloader.DataLoader(Rows(112), 64, **options))
    next(batches)
    with pytest.raises(RuntimeError, match=r"whole batches differs .* indices \[64, 65"):
        next(batches)


@pytest.mark.parametrize("collate_fn", [None, unchanged])
def test_verify_takes_the_seeding_of_samples_for_no_draw(collate_fn):
    loader = shmloader.DataLoader(
        Rows(), 64, native="verify", seeding="sample", collate_fn=collate_fn
    )
    list(loader)
    assert counts(loader) == ran(1)


@pytest.mark.parametrize("draws", [1, 2])
def test_verify_compares_the_draws_of_a_reader(draws):
    class Drawing:
        def __len__(self):
            return 4

        def __getitem__(self, i):
            np.random.rand()
            return i

    def read(_, indices):
        return readers.Rows(Deferred.of(indices), lambda count: np.random.rand(draws * count))

    readers.register(Drawing, read)
    if draws == 1:
        assert compare(Drawing(), 2, native="verify") == ran(2)
    else:
        with pytest.raises(RuntimeError, match="other random numbers were drawn"):
            list(shmloader.DataLoader(Drawing(), 2, native="verify"))


def test_a_refusal_keeps_no_batch_alive():
    class Drawn(torch.utils.data.Dataset):
        def __len__(self):
            return 64

        def __getitem__(self, index):
            return torch.rand(3)

    loader = shmloader.DataLoader(Drawn(), 16)
    gc.disable()
    try:
        batches = [weakref.ref(batch) for batch in loader]
        assert [batch() for batch in batches] == [None] * 4
    finally:
        gc.enable()
    assert loader.stats()["fast_paths"]["whole batches"]["declined"]


def test_a_refusal_does_not_slow_the_dataset_by_asking_for_its_dict():
    class Drawn:
        def __init__(self):
            self.width = 3

        def __len__(self):
            return 64

        def __getitem__(self, index):
            return self.width * torch.rand(1)

    loader = shmloader.DataLoader(dataset := Drawn(), 16)
    assert len(list(loader)) == 4 and loader.stats()["fast_paths"]["whole batches"]["declined"]
    assert dict not in map(type, gc.get_referents(dataset))
