"""The C extension. `make sanitize` runs this file under AddressSanitizer and UBSan."""

import gc
import mmap
import os
import sys
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from shmloader import _core
from shmloader._fetch.collate import Collator
from shmloader._transport.memory.segment import create_segment
from shmloader._transport.plain import DTYPE_NAMES

SIZE = 2 * mmap.PAGESIZE
extents = st.integers(-2, SIZE + 2) | st.sampled_from([-sys.maxsize - 1, sys.maxsize, SIZE])
junk = st.none() | st.text(max_size=2) | st.floats() | st.just([]) | st.just(1 << 80)


def mappings(*modes, size=SIZE):
    fd = create_segment(size).fd
    try:
        return [_core.Mapping(fd, size, mode) for mode in modes]
    finally:
        os.close(fd)


def test_modes():
    write, read, private = mappings("write", "read", "copy")
    memoryview(write)[0] = 7
    assert memoryview(read)[0] == memoryview(private)[0] == 7
    memoryview(private)[0] = 8
    assert memoryview(read)[0] == 7
    assert memoryview(read).readonly
    assert memoryview(read.lease(0, 1)).readonly


def test_a_lease_counts_until_its_last_view_dies_and_outlives_the_mapping():
    (mapping,) = mappings("slot")
    view = np.ndarray(4, "u1", mapping.lease(8, 4))[1:]
    assert mapping.leases == 1
    view[:] = 5
    assert bytes(mapping)[8:12] == b"\0\5\5\5"
    mapping.discard()
    before = _core.count_mappings()
    del mapping
    assert view.tolist() == [5, 5, 5]
    del view
    assert _core.count_mappings() == before - 1


def test_discard_frees_the_pages():
    ours, theirs = mappings("slot", "write")
    memoryview(theirs)[0] = 1
    ours.discard()
    assert memoryview(theirs)[0] == 0


def test_a_fork_exposes_leased_slots_alone_and_the_child_leaves_the_rest():
    leased, free = mappings("slot") + mappings("slot")
    lease = leased.lease(0, 1)
    memoryview(lease)[0] = 1
    pid = os.fork()
    if pid == 0:
        inherited = memoryview(lease)[0]
        memoryview(lease)[0] = 2
        try:
            memoryview(free)
        except ValueError:
            os._exit(inherited)
        os._exit(9)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 1
    assert memoryview(lease)[0] == 1
    del lease
    assert (leased.exposed, free.exposed) == (True, False)


@given(extents, extents)
def test_ranges_are_checked(offset, size):
    (mapping,) = mappings("write")
    scratch = np.ones(SIZE, "u1")
    calls = [
        lambda: mapping.lease(offset, size),
        lambda: _core.copy_in(mapping, offset, (scratch, scratch.ctypes.data, size)),
        lambda: _core.copy_out(mapping, offset, scratch.ctypes.data, size),
    ]
    for call in calls:
        if offset >= 0 and 0 <= size <= SIZE - offset:
            call()
        else:
            with pytest.raises(ValueError, match="do not lie within"):
                call()
    assert mapping.leases == 0


@given(extents, extents)
def test_a_mapping_never_reaches_past_its_object(offset, size):
    fd = create_segment(SIZE).fd
    try:
        if offset in (0, mmap.PAGESIZE) and 0 < size <= SIZE - offset:
            assert bytes(_core.Mapping(fd, size, "read", offset)) == bytes(size)
        else:
            with pytest.raises((ValueError, OSError)):
                _core.Mapping(fd, size, "read", offset)
    finally:
        os.close(fd)


@given(st.lists(junk, max_size=5))
def test_wrong_arguments_raise(arguments):
    names = "Mapping Lease copy_in copy_out defer_plain copy_rows"
    names += " fetch_samples leave_slots"
    for name in [*names.split(), "exit_with_trainer", "bytes_at", "plan_plain", "build_plain"]:
        with pytest.raises((TypeError, ValueError, OverflowError)):
            getattr(_core, name)(*arguments)


def stack(slot, offset, samples, rules=Collator.rules):
    leaf, _ = _core.defer_plain(samples, lambda samples: None, rules)
    if leaf:
        leaf.write(slot, offset, leaf.source)
    return leaf


@given(
    arrays.arrays(st.sampled_from(DTYPE_NAMES), arrays.array_shapes(min_dims=0)),
    st.integers(1, 4),
    st.integers(0, 9),
    st.integers(-3, 3),
)
def test_stacking_equals_numpy_or_is_refused(sample, count, offset, slack):
    expected = sample.tobytes() * count
    slot = bytearray(max(0, offset + len(expected) + slack))
    if len(slot) < offset + len(expected):
        with pytest.raises(ValueError, match="do not lie within"):
            stack(slot, offset, [sample] * count)
    else:
        assert stack(slot, offset, [sample] * count)
        assert slot == bytes(offset) + expected + bytes(max(slack, 0))


@pytest.mark.parametrize(
    "odd",
    [np.ones((3, 2)), np.ones((2, 4)), np.ones((2, 3), "i8"), np.ones((3, 2)).T, None, bytes(48)],
)
def test_an_irregular_sample_is_declined(odd):
    assert not stack(bytearray(96), 0, [np.ones((2, 3)), odd])


@given(st.integers(0, 70), st.integers(-70, 70))
def test_streaming_copies_are_exact_at_every_alignment(offset, extra):
    source = np.random.default_rng(0).integers(0, 256, (5, (1 << 20) + extra), "u1")
    slot = bytearray(offset + source.nbytes + 1)
    assert stack(slot, offset, list(source))
    assert slot == bytes(offset) + source.tobytes() + b"\0"


def test_tensors_are_read_through_their_attributes():
    torch = pytest.importorskip("torch")
    from shmloader.torch._collate import TorchCollator

    good, slot = torch.arange(4.0) * 1j, bytearray(64)
    assert stack(slot, 0, [good, good], TorchCollator.rules)
    assert slot == good.numpy().tobytes() * 2
    odd = [good.conj(), good.clone().requires_grad_(), good.to("meta"), good.to_sparse(), good[:3]]
    for sample in [*odd, good.repeat(2)[::2], good.view(torch.float64), None]:
        assert not stack(slot, 0, [good, sample], TorchCollator.rules)


def test_fetching_marks_the_failing_position_and_leaks_nothing():
    marker, sample = memoryview(bytearray(32)).cast("q"), object()
    dataset = {0: sample, 1: sample}
    before = sys.getrefcount(sample)
    assert _core.fetch_samples(dataset, iter([1, 0]), marker) == [sample, sample]
    with pytest.raises(KeyError):
        _core.fetch_samples(dataset, [0, 1, 5, 0], marker)
    gc.collect()
    assert (marker[0], sys.getrefcount(sample)) == (2, before)
    with pytest.raises(ValueError, match="do not lie within"):
        _core.fetch_samples(dataset, [0], bytearray(31))


def test_fetching_announces_each_row_and_names_the_slowest_even_if_it_raises():
    class Sleeps:
        def __getitem__(self, seconds):
            time.sleep(abs(seconds))
            if seconds < 0:
                raise KeyError(seconds)
            return list(rows)

    marker, rows = memoryview(bytearray(32)).cast("q"), []
    assert _core.fetch_samples(Sleeps(), [0, 0], marker, rows.append) == [[0], [0, 1]]
    with pytest.raises(KeyError):
        _core.fetch_samples(Sleeps(), [0, 0, -0.2, 0], marker)
    assert marker[2] == 2 and marker[3] >= 200_000_000


def test_descriptors_from_the_kernel_are_not_inherited():
    for fd in _core.memfd_create("test"), _core.pidfd_open(os.getpid()):
        assert not os.get_inheritable(fd)
        os.close(fd)
    with pytest.raises(ProcessLookupError):
        _core.pidfd_open(2**31 - 1)


def test_deferring_leaks_no_reference():
    row, large = np.ones(3), 1 << 70
    samples = [{"plain": (row, [1, 0.5]), "other": [large], "strided": row[::2]}] * 3
    objects = [row, large, samples[0], samples[0]["plain"], row.dtype, _core.copy_rows]
    before = list(map(sys.getrefcount, objects))
    for _ in range(10):
        assert _core.defer_plain(samples, len, Collator.rules)[1] == 3
        renamed = dict(zip(("plain", "other", "new"), samples[0].values(), strict=True))
        with pytest.raises(KeyError):
            _core.defer_plain([*samples, renamed], len, Collator.rules)
        del renamed
    gc.collect()
    assert list(map(sys.getrefcount, objects)) == before
