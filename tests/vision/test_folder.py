"""`ImageFolder` against torchvision's."""

import copy
import pickle
import random

import numpy as np
import pytest
import torch
import torchvision
from torchvision import transforms as v1
from torchvision.transforms import v2

from shmloader.vision import ImageFolder
from tests.vision.pictures import encode, make_folder, noise
from tests.vision.test_fuse import assert_same, training

pytestmark = pytest.mark.filterwarnings("ignore:The transform `ToTensor", "ignore:The image decod")
Theirs = torchvision.datasets.ImageFolder


@pytest.fixture
def root(tmp_path):
    return make_folder(tmp_path / "images")


def add(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(encode(noise(20, 30), "PNG"))


def assert_same_samples(ours, theirs):
    assert len(ours) == len(theirs)
    for index in range(-1, len(theirs)):
        torch.manual_seed(index)
        image, target = ours[index]
        torch.manual_seed(index)
        expected = theirs[index]
        assert_same(image, expected[0])
        assert target == expected[1]


@pytest.mark.parametrize("as_given", [str, lambda path: path])
def test_attributes_and_order_are_torchvisions(root, tmp_path, as_given):
    add(root, "Zebra/B.JPEG", "Zebra/a.Png", "Zebra/notes.txt", "été/花.jpg", "été/\udcff.jpg")
    add(root, "cat/a/b/1.jpg", "cat/a-b/1.jpg", "cat/a/1.webp", "loose.jpg", "../elsewhere/1.bmp")
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "dog" / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "dog" / "link.jpg").symlink_to(root / "cat" / "0.jpg")
    ours, theirs = ImageFolder(as_given(root)), Theirs(as_given(root))
    for name in vars(theirs).keys() - {"loader"}:
        assert getattr(ours, name) == getattr(theirs, name), name
    assert_same(ours.loader(ours.imgs[0][0]), theirs.loader(theirs.imgs[0][0]))
    assert_same_samples(ours, theirs)
    with pytest.raises(IndexError):
        ours[len(ours)]


@pytest.mark.parametrize(
    "arguments",
    [
        {"transform": training(v1), "target_transform": lambda label: label + torch.rand(1)},
        {"transform": training(v2), "is_valid_file": lambda path: "3" in path[-5:]},
        {"transform": training(v1), "loader": torchvision.datasets.folder.default_loader},
        {"transform": v2.RandomResizedCrop(9), "loader": torchvision.io.decode_image},
        {"transform": v1.ToTensor(), "loader": lambda path: noise(4, 5)},
        {"transform": lambda image: image.convert("L")},
    ],
)
def test_each_argument_means_what_it_does_in_torchvision(root, arguments):
    assert_same_samples(ImageFolder(root, **arguments), Theirs(root, **arguments))


def test_stray_files_and_link_loops_are_left_out(root):
    expected = Theirs(root)
    add(root, ".DS_Store", "cat/._0.jpg", ".ipynb_checkpoints/1.jpg", "__MACOSX/cat/._0.jpg")
    add(root, "cat/.ipynb_checkpoints/0-checkpoint.jpg", "dog/@eaDir/0.jpg/thumbnail.jpg")
    (root / "cat" / "again").symlink_to(root)
    ours = ImageFolder(root)
    assert (ours.classes, ours.samples) == (expected.classes, expected.samples)


def test_folders_without_images_are_named(root):
    with pytest.raises(FileNotFoundError, match="cat has no class folders"):
        ImageFolder(root / "cat")
    (root / "emu").mkdir()
    with pytest.raises(FileNotFoundError, match="class folders emu of"):
        ImageFolder(root)
    assert ImageFolder(root, allow_empty=True).classes == ["cat", "dog", "emu"]


def test_decoding_options_are_refused_with_a_custom_loader(root):
    with pytest.raises(ValueError, match="your loader"):
        ImageFolder(root, loader=open, exif_orientation=True)


def edit_in_place(dataset):
    random.Random(0).shuffle(dataset.samples)
    dataset.samples[0] = (dataset.samples[0][0], 7)
    dataset.samples.append(dataset.imgs[1])
    dataset.samples.sort(key=lambda sample: sample[1])


def replace_attributes(dataset):
    dataset.samples = dataset.samples[::3] + dataset.samples[:1]
    dataset.targets = dataset.targets[::3]
    dataset.transform = v1.CenterCrop(12)


@pytest.mark.parametrize("edit", [edit_in_place, replace_attributes])
def test_edits_take_effect(root, edit):
    ours, theirs = ImageFolder(root, training(v1)), Theirs(root, training(v1))
    ours[0]
    edit(ours)
    edit(theirs)
    assert_same_samples(ours, theirs)
    assert ours.targets == theirs.targets


def test_a_subclass_chooses_classes_and_samples(root):
    class Hooks:
        def find_classes(self, directory):
            return ["dog"], {"dog": 5}

        def make_dataset(self, *arguments, **options):
            return super().make_dataset(*arguments, **options)[1:]

        def __getitem__(self, index):
            return self.transform(self.loader(self.samples[index][0])), self.targets[index]

    ours, theirs = (
        type("Sub", (Hooks, base), {})(root, training(v1)) for base in (ImageFolder, Theirs)
    )
    assert_same_samples(ours, theirs)


def test_it_copies_pickles_adds_and_prints(root):
    ours, theirs = ImageFolder(root, training(v2)), Theirs(root, training(v2))
    ours[0]
    for clone in (copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert_same_samples(clone, theirs)
    assert_same_samples(ours + theirs, theirs + theirs)
    assert "native: RandomResizedCrop, RandomHorizontalFlip, ToTensor, Normalize" in repr(ours)


@pytest.mark.parametrize(
    "transform",
    [
        training(v1),
        training(v2, v2.RandAugment()),
        v1.Compose([v1.RandomResizedCrop(8), v1.Grayscale(), v1.PILToTensor()]),
    ],
)
def test_a_planned_sample_is_written_as_it_would_have_been_returned(root, transform):
    torch.manual_seed(0)
    expected, label = Theirs(root, transform)[7]
    torch.manual_seed(0)
    pending, target = ImageFolder(root, transform)._plan(7)
    pending.write(out := np.full(pending.shape, 99, pending.dtype))
    np.testing.assert_array_equal(out, expected.numpy(), strict=True)
    assert target == label
