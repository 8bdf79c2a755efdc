"""MNIST, CIFAR and their kin are transformed a batch at a time, with torchvision's bytes."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import ConcatDataset, Subset
from torchvision import datasets, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

import shmloader
from shmloader._accel import ops
from shmloader._adapters.torchvision.batches.reasons import (
    NO_TENSOR,
    OTHER_STEP,
    RAISES,
    STEP_ORDER,
    STRIDED,
    TARGET_TRANSFORM,
    UNUSUAL_DATA,
)
from shmloader._adapters.torchvision.describe import DEFAULT_DTYPE
from shmloader._fetch.produce import WHOLE_BATCHES
from tests.support import assert_same, unchanged
from tests.whole.common import compare, counts, declined, epoch, ran

COUNT, HEIGHT, WIDTH = 11, 9, 12
PLANES = np.random.default_rng(0).integers(0, 256, (COUNT, 3, HEIGHT, WIDTH), np.uint8)
LABELS = list(range(COUNT))


def stocked(kind, steps, **attributes):
    """A dataset as it is after its download."""
    dataset = object.__new__(kind)
    datasets.VisionDataset.__init__(dataset, ".", transform=v1.Compose(steps))
    vars(dataset).update(attributes, train=True)
    return dataset


def cifar(steps, kind=datasets.CIFAR10, targets=LABELS):
    return stocked(kind, steps, data=PLANES.transpose(0, 2, 3, 1), targets=targets)


def mnist(steps, kind=datasets.MNIST, **attributes):
    attributes = {"targets": torch.tensor(LABELS), **attributes}
    return stocked(kind, steps, data=torch.tensor(PLANES[:, 0]), **attributes)


def usual(tv=v1):
    steps = [tv.RandomCrop((HEIGHT, WIDTH), 2), tv.RandomHorizontalFlip(), v1.ToTensor()]
    return [*steps, tv.Normalize([0.4], [0.3])]


FAMILY = {
    "CIFAR10": cifar(usual()),
    "CIFAR100": cifar(usual(), datasets.CIFAR100),
    **{
        name: mnist(usual(), getattr(datasets, name))
        for name in ("MNIST", "FashionMNIST", "KMNIST", "EMNIST")
    },
    **{
        f"QMNIST, {compat=}": mnist(
            usual(), datasets.QMNIST, targets=torch.eye(COUNT).long(), compat=compat
        )
        for compat in (True, False)
    },
    "USPS": stocked(datasets.USPS, usual(), data=PLANES[:, 0], targets=LABELS),
    "SVHN": stocked(datasets.SVHN, usual(), data=PLANES, labels=np.array(LABELS)),
    "STL10": stocked(datasets.STL10, usual(), data=PLANES, labels=np.array(LABELS, "u1")),
    "numpy labels": cifar(usual(), targets=list(np.array(LABELS))),
    "an array of labels": cifar(usual(), targets=np.array(LABELS, "i4")),
    "soft labels": cifar(usual(), targets=torch.eye(COUNT)),
}


@pytest.mark.parametrize("collate_fn", [None, unchanged])
@pytest.mark.parametrize("name", FAMILY)
def test_each_dataset(name, collate_fn):
    assert compare(FAMILY[name], 4, shuffle=True, collate_fn=collate_fn) == ran(3)


@pytest.mark.parametrize("collate_fn", [None, unchanged])
def test_workers_draw_what_torchs_draw(collate_fn):
    steps = [v2.ToImage(), *usual(v2)[:2], v2.ToDtype(torch.float32, True), v2.RandomErasing()]
    assert compare(cifar(steps), 2, True, num_workers=2, collate_fn=collate_fn) == ran(6)


def test_a_spawned_worker_and_the_numpy_loader():
    options = {"seed": 0, "shuffle": True, "num_workers": 1}
    fast = shmloader.Loader(cifar(usual()), 4, multiprocessing_context="spawn", **options)
    assert_same(epoch(fast), epoch(shmloader.Loader(cifar(usual()), 4, native=False, **options)))
    assert counts(fast) == ran(3)


def noisy(samples):
    """The noise that each element gets depends on the sample's layout."""
    return [torch.rand_like(image.float()) for image, _ in samples]


@st.composite
def pipelines(draw):
    """Those that are read whole: at most one padding and before any crop, and erasing last."""
    tv, colour = draw(st.sampled_from([v1, v2])), draw(st.booleans())
    mode = draw(st.sampled_from(["constant", "edge", "reflect", "symmetric"]))
    sides = draw(st.integers(0, 4) | st.tuples(*[st.integers(0, 4)] * 4))
    fill, size = draw(st.integers(0, 255)), draw(st.tuples(st.integers(5, 9), st.integers(5, 12)))
    first = [
        tv.Pad(sides, fill, mode),
        tv.RandomCrop(size, sides if np.any(sides) else None, fill=fill, padding_mode=mode),
        tv.RandomCrop((11, 12), pad_if_needed=True, padding_mode=mode),
        tv.CenterCrop((12, 7)),
        tv.Resize((HEIGHT, WIDTH)),
    ]
    crops = [tv.RandomCrop((5, 4)), tv.RandomCrop(5), tv.CenterCrop((3, 4))]
    steps = [draw(st.sampled_from(first)), *draw(st.lists(st.sampled_from(crops), max_size=1))]
    for flip in draw(st.lists(st.sampled_from(["Horizontal", "Vertical"]), max_size=3)):
        step = getattr(tv, f"Random{flip}Flip")(draw(st.sampled_from([0, 0.3, 0.5, 1])))
        steps.insert(draw(st.integers(0, len(steps))), step)
    to_bytes = draw(st.sampled_from([None, tv.PILToTensor()] + [v2.ToImage()] * (tv is v2)))
    if to_bytes is None:
        steps.append(v1.ToTensor())
    else:
        steps.insert(draw(st.integers(0, len(steps))), to_bytes)
    dtype = draw(st.sampled_from([None, torch.float32, torch.float16, torch.float64]))
    if dtype:
        steps.append(v2.ToDtype(dtype, scale=True))
        steps += [tv.Normalize([0.1, 0.5, 0.7][: 1 + 2 * colour], [0.3])] * draw(st.integers(0, 2))
    if draw(st.booleans()):
        value = draw(st.sampled_from([0, 1, "random", (1, 2, 3)[: 1 + 2 * colour]]))
        steps.append(
            tv.RandomErasing(0.7, draw(st.sampled_from([(0.02, 0.33), (0.6, 1)])), value=value)
        )
    return (cifar if colour else mnist)(steps)


@settings(max_examples=70)
@given(pipelines(), st.sampled_from([1, 4, COUNT]), st.sampled_from([None, unchanged, noisy]))
def test_generated_pipelines(dataset, size, collate_fn):
    batches = -(-COUNT // size)
    expected = [ran(batches), *([declined(STRIDED, batches)] if collate_fn else [])]
    assert compare(dataset, size, True, collate_fn=collate_fn) in expected


def test_padding_with_zeros_after_conversion():
    assert compare(cifar([v1.ToTensor(), v1.RandomCrop(9, 3)]), 6) == ran(2)


@pytest.mark.parametrize("collate_fn", [None, unchanged])
def test_joined_datasets_draw_in_the_order_of_the_batch(collate_fn):
    members = [usual(), [v1.ToTensor()], [v1.ToTensor(), v1.RandomErasing(value="random")]]
    joined = ConcatDataset([Subset(cifar(steps), range(7)) for steps in members])
    assert compare(joined, 8, shuffle=True, collate_fn=collate_fn) == ran(3)


@pytest.mark.parametrize("workers", [0, 2])
def test_sample_seeding_gives_what_it_gives_sample_by_sample(workers):
    dataset = cifar(usual()) + cifar([*usual(v2), v2.RandomErasing()])
    whole = shmloader.DataLoader(dataset, 8, True, num_workers=workers, seeding="sample")
    single = shmloader.DataLoader(dataset, 8, True, seeding="sample", native=False)
    assert_same(epoch(whole), epoch(single))
    assert counts(whole) == ran(3)


@pytest.mark.parametrize(
    ("steps", "reason"),
    [
        ([v1.RandomRotation(10), v1.ToTensor()], OTHER_STEP),
        ([v1.Resize(5), v1.ToTensor()], OTHER_STEP),
        ([v2.ToImage(), v1.RandomHorizontalFlip()], OTHER_STEP),
        ([v1.ToTensor(), lambda image: image + torch.rand(())], OTHER_STEP),
        ([v1.RandomCrop(5), v1.Pad(1), v1.ToTensor()], STEP_ORDER),
        ([*usual()[2:], v1.Pad(1)], STEP_ORDER),
        ([v1.ToTensor(), v1.RandomErasing(), v1.Normalize(1, 2)], STEP_ORDER),
        ([v1.ToTensor(), v2.ToDtype(torch.bfloat16)], NO_TENSOR),
    ],
)
def test_other_pipelines_go_sample_by_sample(steps, reason):
    assert compare(cifar(steps), 6) == declined(reason, 2)


def test_other_settings_go_sample_by_sample():
    dataset = cifar(usual())
    dataset.target_transform = lambda label: label + torch.rand(())
    assert compare(dataset, 6) == declined(TARGET_TRANSFORM, 2)
    assert compare(cifar(usual(), targets=["cat"] * COUNT), 6) == declined(UNUSUAL_DATA, 2)
    with tv_tensors.set_return_type("TVTensor"):
        assert compare(cifar([v2.ToImage()]), 6) == declined(NO_TENSOR, 2)
    torch.set_default_dtype(torch.float64)
    try:
        assert compare(cifar(usual()), 6) == declined(DEFAULT_DTYPE, 2)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("vflip", "reason"), [(lambda image: image, ops.PATCHED), (v1.functional.hflip, ops.DIFFERS)]
)
def test_a_torchvision_that_differs_turns_it_off(vflip, reason, monkeypatch):
    monkeypatch.setattr(v1.functional, "vflip", vflip)
    dataset = cifar([v1.RandomVerticalFlip(0.987), v1.ToTensor()])
    loader = shmloader.DataLoader(dataset, 6)
    list(loader)
    assert counts(loader) == declined(reason, 2)


def test_an_error_of_the_transform_is_torchvisions():
    loader = shmloader.DataLoader(cifar([v1.RandomCrop(20), v1.ToTensor()]), 6)
    with pytest.raises(ValueError, match=r"(?s)Required crop size.*loading dataset\[0\]"):
        next(iter(loader))
    assert counts(loader) == declined(RAISES, 1)


def test_an_edit_takes_effect_at_the_next_batch():
    def batches(kind):
        torch.manual_seed(0)
        dataset = cifar([*usual(), v1.RandomErasing(1)])
        crop, _, _, normalize, erasing = dataset.transform.transforms
        for batch in kind(dataset, 3):
            yield batch
            crop.size, erasing.scale = (crop.size[0] - 1, 8), (0.1, 0.2)
            normalize.mean[0] += 1

    assert_same(list(batches(shmloader.DataLoader)), list(batches(torch.utils.data.DataLoader)))


def test_a_collate_fn_gets_cropped_tensors_as_views():
    dataset = cifar([v1.ToTensor(), v1.RandomCrop(5)])
    assert compare(dataset, 6) == ran(2)
    assert compare(dataset, 6, collate_fn=unchanged) == declined(STRIDED, 2)


def cut_out(image):
    image[:, : int(torch.randint(5, ())), :3] = 0
    return image


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize(
    ("steps", "noted"),
    [
        ([*usual(), cut_out, v1.RandomVerticalFlip()], set()),
        ([v1.AutoAugment(), v1.ToTensor(), cut_out], {"AutoAugment", "ToTensor"}),
        ([v2.ToImage(), cut_out], {"ToImage"}),
        ([*usual(), v1.Compose([cut_out])], set()),
    ],
)
def test_a_cifar_sample_with_a_users_step_needs_no_pillow_image(steps, noted, native):
    dataset = cifar(steps)
    dataset.target_transform = lambda label: label + torch.rand(())
    loader = shmloader.DataLoader(dataset, COUNT, True, native=native)
    assert_same(epoch(loader), epoch(torch.utils.data.DataLoader(dataset, COUNT, True)))
    counted = {step: each["ran"] for step, each in loader.stats()["fast_paths"].items()}
    assert {step for step in counted if counted[step] == COUNT} == {"CIFAR sample", *noted}


@pytest.mark.parametrize("own_steps", [[], [lambda image: image]])
def test_a_change_of_the_return_type_reaches_conversions_that_ran_before(own_steps):
    steps = [v2.ToImage(), v2.ToDtype(torch.float), v1.Normalize([9], [2]), *own_steps]
    for kind in "Tensor", "TVTensor", "Tensor":
        with tv_tensors.set_return_type(kind):
            found = compare(cifar(steps), 6, step="CIFAR sample" if own_steps else WHOLE_BATCHES)
    assert found["ran"]
