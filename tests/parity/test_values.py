"""A batch is anything picklable, with tensors and arrays of every dtype and layout."""

import dataclasses
import io
import pickle

import ml_dtypes
import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import shmloader
from tests.support import Computed, assert_same, unchanged

SIZES = pytest.mark.parametrize("side", [4, 128], ids=["copied", "leased"])


def carry(value):
    options = {"batch_size": None, "collate_fn": unchanged, "num_workers": 1}
    return next(iter(shmloader.DataLoader(Computed(1, lambda _: value), **options)))


def grid(side):
    return torch.arange(2.0 * 3 * side * side).reshape(2, 3, side, side) % 251


@SIZES
def test_every_tensor_dtype(side):
    names = "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 "
    names += "float64 complex64 complex128 float8_e4m3fn float8_e5m2"
    values = {name: grid(side).to(getattr(torch, name)) for name in names.split()}
    assert_same(carry(values), values)
    stacked = next(iter(shmloader.DataLoader([values, values], 2, num_workers=1)))
    assert_same(stacked, {name: torch.stack([value, value]) for name, value in values.items()})


@SIZES
def test_layouts_without_gaps_keep_their_strides(side):
    values = [
        grid(side).permute(2, 0, 3, 1),
        grid(side).contiguous(memory_format=torch.channels_last),
        grid(side)[:1].clone().expand(5, 3, side, side),
        grid(side).flatten().unfold(0, 8, 2),
        torch.zeros(0, 4).t(),
        torch.tensor(3.5),
    ]
    got = carry(values)
    assert_same(got, values)
    assert [tensor.stride() for tensor in got] == [tensor.stride() for tensor in values]


@SIZES
@pytest.mark.filterwarnings("ignore:Sparse")
def test_unusual_tensors(side):
    matrix = grid(side)[0, 0]
    values = [
        grid(side)[:, 1:, ::2],
        grid(side)[:, :, :1, ::2].expand(2, 3, 2, side // 2),
        (matrix * 1j).conj(),
        (matrix * 1j).conj().imag,
        matrix.clone().requires_grad_(),
        torch.nn.Parameter(matrix.clone()),
        matrix.to_sparse(),
        torch.sparse_coo_tensor([[0, 0]], [1.0, 2.0], (3,), check_invariants=True),
        matrix.to_sparse_csr(),
        matrix.to_sparse_csc(),
        matrix.to_sparse_bsr(2),
    ]
    assert_same(carry(values), values)


@pytest.mark.filterwarnings("ignore")
def test_tensors_that_pickle_carries():
    quantized = torch.quantize_per_tensor(torch.rand(5), 0.1, 3, torch.quint8)
    parts = [torch.rand(2, 3), torch.rand(4, 3)]
    nested = [torch.nested.nested_tensor(parts, layout=x) for x in (torch.strided, torch.jagged)]
    got = carry([quantized, torch.empty(3, device="meta"), *nested])
    assert torch.equal(got[0].dequantize(), quantized.dequantize())
    assert got[1].is_meta
    assert_same([list(tensor.unbind()) for tensor in got[2:]], [parts, parts])


@SIZES
def test_arrays(side):
    base = grid(side).numpy()
    frozen = base.copy()
    frozen.flags.writeable = False
    values = [
        base,
        frozen,
        np.asfortranarray(base),
        base[::-1, :, ::2],
        base.astype(">f4"),
        base.astype(ml_dtypes.bfloat16),
        base.astype("int64").astype("datetime64[D]"),
        base.astype("U5"),
        np.ones(side * side, dtype=[("a", "u1"), ("b", "f8")]),
        np.broadcast_to(base[0, 0, 0], (7, side)),
        np.zeros((3, 0)),
        np.array(2.5),
        np.array([{"a": 1}, None]),
        np.ma.masked_less(base, 2),
    ]
    got = carry(values)
    assert_same(got, values)
    assert all(array.flags.writeable and array.flags.aligned for array in got)
    assert got[2].flags.f_contiguous


@SIZES
def test_a_subclass_keeps_its_metadata_and_leaves_its_storage_behind(side):
    whole = torch.rand(50, side * side, 4)
    boxes = tv_tensors.BoundingBoxes(whole[3], format="XYWH", canvas_size=(8, 9))
    got = carry(boxes)
    assert type(got) is tv_tensors.BoundingBoxes
    assert (got.format, got.canvas_size) == (boxes.format, (8, 9))
    assert torch.equal(got, boxes)
    assert got.untyped_storage().nbytes() == boxes.nbytes


@SIZES
def test_overlapping_views_still_alias(side):
    ids = grid(side).flatten(1)
    inputs, targets, same, again, raw = carry(
        [ids[:, :-1], ids[:, 1:], ids, ids, ids.view(torch.uint8)]
    )
    assert_same([inputs, targets, raw], [ids[:, :-1], ids[:, 1:], ids.view(torch.uint8)])
    assert same is again
    targets[1, 0] = -100
    assert inputs[1, 1] == same[1, 1] == raw.view(torch.float32)[1, 1] == -100


def test_only_the_viewed_elements_travel():
    table = torch.rand(2000, 2000)
    loader = shmloader.DataLoader([(table[5], table[:, 7], table[:, 8])], None, num_workers=1)
    assert_same(list(loader), [[table[5], table[:, 7], table[:, 8]]])
    assert loader.stats()["bytes"] == 3 * 2000 * 4


@SIZES
def test_each_tensor_can_be_saved_alone(side):
    batch = carry({"floats": grid(side), "ints": grid(side).long()})
    for tensor in batch.values():
        assert tensor._base is None
        assert tensor.untyped_storage().nbytes() == tensor.nbytes
    file = io.BytesIO()
    torch.save(batch, file)
    assert_same(torch.load(io.BytesIO(file.getvalue())), batch)
    assert len(pickle.dumps(batch["floats"])) < batch["floats"].nbytes + 1000


@dataclasses.dataclass
class Custom:
    image: torch.Tensor
    notes: list


def test_objects_cycles_and_large_pickles():
    value = Custom(grid(128), [b"x" * 3_000_000, {1, 2}, "text"])
    value.notes.append(value)
    got = carry(value)
    assert_same([got.image, got.notes[:3]], [value.image, value.notes[:3]])
    assert got.notes[3] is got


def test_indices_larger_than_the_socket_do_not_deadlock():
    loader = shmloader.DataLoader(range(900_000), 300_000, num_workers=1, collate_fn=unchanged)
    assert [(batch[0], len(batch)) for batch in loader] == [
        (n * 300_000, 300_000) for n in range(3)
    ]


@pytest.mark.parametrize("case", ["plain", "kept", "patched", "mixed", "subclass"])
def test_torchvisions_images_and_masks_are_stacked_in_the_slot_unless_that_would_show(
    case, monkeypatch
):
    class Mine(tv_tensors.Mask):
        pass

    def sample(index):
        image = tv_tensors.Image(grid(8)[0].permute(0, 2, 1) + index)
        mask = tv_tensors.Mask(torch.full((8, 8), index))
        kind = {"mixed": torch.Tensor if index else tv_tensors.Mask, "subclass": Mine}.get(case)
        return image, mask.as_subclass(kind) if kind else mask

    def doubling(cls, func, types, args=(), kwargs=None):
        result = stock(cls, func, types, args, kwargs)
        return result * 2 if func is torch.stack else result

    stock = tv_tensors.TVTensor.__torch_function__.__func__
    if case == "patched":
        monkeypatch.setattr(tv_tensors.TVTensor, "__torch_function__", classmethod(doubling))
    with tv_tensors.set_return_type("TVTensor" if case == "kept" else "Tensor"):
        loader = shmloader.DataLoader(Computed(3, sample), 3, num_workers=1)
        expected = list(torch.utils.data.DataLoader(Computed(3, sample), 3, num_workers=1))
        assert_same(list(loader), expected)
    stacked = loader.stats()["fast_paths"].get("stacking in shared memory", {"ran": 0})["ran"]
    assert stacked == {"plain": 2, "mixed": 1, "subclass": 1}.get(case, 0)
