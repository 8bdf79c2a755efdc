"""The pixels of an ImageFolder are written straight into the batch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from torch.utils.data import Subset, default_collate
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import shmloader
from shmloader import vision
from shmloader._adapters.torchvision.batches import reasons
from shmloader._fetch.readers import FINISHED_IMAGES, UNLIKE_IMAGES, UNUSUAL_LABELS
from tests.support import assert_same, unchanged
from tests.vision.comparing import outcome
from tests.vision.pictures import encode, noise
from tests.whole.common import compare, counts, declined, epoch, ran

TRAINING = v1.Compose(
    [v1.RandomResizedCrop(16), v1.RandomHorizontalFlip(), v1.ToTensor(), v1.RandomErasing()]
)
both_folders = pytest.mark.parametrize("kind", [datasets.ImageFolder, vision.ImageFolder])


@pytest.fixture
def root(tmp_path):
    generator = np.random.default_rng(0)
    for number, (suffix, mode) in enumerate([("jpg", "RGB"), ("jpg", "L"), ("png", "RGB")] * 2):
        path = tmp_path / str(number // 3) / f"{number}.{suffix}"
        path.parent.mkdir(exist_ok=True)
        pixels = generator.integers(0, 256, (30 + number, 40, 3), np.uint8)
        Image.fromarray(pixels).convert(mode).save(path)
    return tmp_path


@both_folders
@pytest.mark.parametrize("collate_fn", [None, unchanged])
@pytest.mark.parametrize("workers", [0, 2])
def test_it_gives_torchvisions_batches(root, kind, collate_fn, workers):
    def arguments(kind):
        evaluation = v2.Compose([v2.Resize((16, 16)), v2.ToImage(), v2.ToDtype(torch.float32)])
        return Subset(kind(root, TRAINING), [5, 0, 0, -2]) + kind(root, evaluation), 4, True

    options = {"collate_fn": collate_fn, "num_workers": workers}
    loader = shmloader.DataLoader(*arguments(kind), **options)
    stock = torch.utils.data.DataLoader(*arguments(datasets.ImageFolder), **options)
    assert_same(epoch(loader), epoch(stock))
    assert counts(loader) == ran(3)


def test_decode_needs_no_tensors(root):
    dataset = vision.ImageFolder(root, vision.Decode(8, crop="center"))
    loader = shmloader.Loader(dataset, 3, num_workers=1)
    assert_same(list(loader), list(shmloader.Loader(dataset, 3, native=False)))
    assert counts(loader) == ran(2)


def test_files_larger_than_their_pixels_are_not_held(root, monkeypatch):
    monkeypatch.setattr("shmloader._fetch.planned._SPARE_BYTES", 2000)
    small = v1.Compose([v1.RandomResizedCrop(4), v1.PILToTensor()])
    assert compare(datasets.ImageFolder(root, small), 6) == ran(1)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"transform": lambda image: [TRAINING(image), TRAINING(image)]}, FINISHED_IMAGES),
        ({"target_transform": lambda label: label + torch.rand(())}, UNUSUAL_LABELS),
        ({"loader": lambda path: Image.open(path).convert("L")}, reasons.OWN_LOADER),
    ],
)
def test_other_recipes_are_collated_as_usual(root, options, reason):
    dataset = datasets.ImageFolder(root, **{"transform": TRAINING, **options})
    assert compare(dataset, 3, shuffle=True) == declined(reason, 2)


def test_a_users_step_runs_once_when_the_images_do_not_fit(root):
    seen = []
    steps = [lambda image: seen.append(image.height) or image, v1.ToTensor()]
    loader = shmloader.DataLoader(datasets.ImageFolder(root, v1.Compose(steps)), 2)
    with pytest.raises(RuntimeError, match=r"In dataset\[1\], sample\[0\] is a torch.float32"):
        next(iter(loader))
    assert (seen, counts(loader)) == ([30, 31], declined(UNLIKE_IMAGES, 1))


@both_folders
def test_a_header_is_refused_or_warned_of_exactly_when_pillow_does(tmp_path, kind):
    starts = [b"JFIF\0", b"Exif\0\0II*\0", b"ICC_PROFILE\0", b"MPF\0II*\0", b"Adobe", b"Ducky"]
    starts += [b"Photoshop 3.0\x008BIM\x03\xed", b"http://ns.adobe.com/xap/1.0/\0", b"XMP\0"]
    markers = [0xE0, 0xE1, 0xE2, 0xE2, 0xEE, 0xEC, 0xED, 0xE1, 0xE1]

    @settings(max_examples=80, derandomize=True, deadline=None, database=None)
    @given(st.sampled_from(list(zip(markers, starts, strict=True))), st.binary(max_size=14))
    def check(kind_of_segment, rest):
        marker, start = kind_of_segment
        segment = bytes([0xFF, marker, 0, len(start + rest) + 2]) + start + rest
        path.write_bytes(good[:2] + segment + good[2:])
        theirs = outcome(lambda: list(torch.utils.data.DataLoader(stock, 1)))
        ours = outcome(lambda: list(shmloader.DataLoader(dataset, 1)))
        assert ours == theirs
        kinds.add(type(ours))

    (path := tmp_path / "a" / "0.jpg").parent.mkdir()
    path.write_bytes(good := encode(noise(20, 20)))
    stock, dataset = datasets.ImageFolder(tmp_path, TRAINING), kind(tmp_path, TRAINING)
    kinds = set()
    check()
    assert kinds == {type, tuple}  # errors and batches


@both_folders
def test_a_cut_file_is_named_or_skipped(root, kind):
    stock = datasets.ImageFolder(root, TRAINING)
    path = root / "1" / "3.jpg"
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(OSError, match=r"(?s)truncated.*while loading dataset\[3\]"):
        list(shmloader.DataLoader(kind(root, TRAINING), 6))
    loader = shmloader.DataLoader(
        kind(root, TRAINING), 6, on_error="skip", generator=torch.Generator()
    )
    with pytest.warns(RuntimeWarning, match="skipped sample 3"):
        batches, _ = epoch(loader)
    torch.manual_seed(0)
    assert_same(batches, [default_collate([stock[index] for index in (0, 1, 2, 4, 5)])])
    assert counts(loader) == ran(1)
