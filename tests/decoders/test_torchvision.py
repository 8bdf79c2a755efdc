"""torchvision's readers give its own tensors, warnings and errors."""

import warnings
from functools import partial

import pytest
import torch
import torchvision
from torchvision.io import ImageReadMode, decode_image, decode_jpeg, decode_png, read_image

from shmloader import DataLoader
from shmloader._accel import fast_paths
from shmloader._accel.scope import Scope
from shmloader._adapters.torchvision import io as adapter
from shmloader._image import _png, png
from tests.decoders import files
from tests.decoders.doors import is_taken

pytestmark = pytest.mark.filterwarnings("ignore:The image decoding:DeprecationWarning")
MODES = list(ImageReadMode)


def tensor(data):
    return torch.frombuffer(bytearray(data), dtype=torch.uint8) if data else torch.empty(0).byte()


def is_well_defined(data, mode):
    """torchvision leaves part of some results of palette files unwritten."""
    if not data.startswith(png.SIGNATURE) or data[25] != png.PALETTE:
        return True
    if mode is ImageReadMode.UNCHANGED:
        return data[24] == 8
    return "ALPHA" not in mode.name or b"tRNS" in data


def takes(data, mode, upright=False, label=None):
    encoded = tensor(data)
    if not is_well_defined(data, mode):
        return False
    own = decode_png if data.startswith(png.SIGNATURE) else decode_jpeg
    options, label = {"apply_exif_orientation": upright}, (label, mode, upright)
    taken = is_taken("decode_image", lambda: decode_image(encoded, mode, **options), label)
    assert is_taken(own.__name__, lambda: own(encoded, mode, **options), label) == taken
    return taken


@files.needs_turbo
@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_jpegs_with_any_orientation(mode, upright):
    for name, data in files.sound_jpegs().items():
        assert takes(data, mode, upright, name) == ("ALPHA" not in mode.name), name


@pytest.mark.parametrize("upright", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_pngs_of_every_kind(mode, upright):
    taken = {name for name, data in files.sound_pngs().items() if takes(data, mode, upright, name)}
    if _png.ISAL:
        assert taken >= {"0/8 gamma", "0/16 plain", "2/8 plain", "3/8 transparent", "6/8 plain"}
        assert ("exif before" in taken) != upright


@files.needs_isal
def test_results_that_torchvision_leaves_partly_unwritten_stay_its_own():
    fast_paths.take()
    with Scope(True).enter():
        decode_png(tensor(png.example(4, png.PALETTE)))
        decode_png(tensor(png.example(8, png.PALETTE)), "RGBA")
    assert fast_paths.report(fast_paths.take())["decode_png"]["ran"] == 0


@pytest.mark.parametrize("mode", [ImageReadMode.UNCHANGED, ImageReadMode.RGB])
def test_damaged_and_foreign_files_are_torchvisions_to_judge(mode):
    damaged = {**files.damaged_pngs(), "bomb": files.bomb(9000, 100)}
    # torchvision 0.29 crashes on damaged pixels, so most of these are not shown to it.
    for name, data in damaged.items():
        assert type(adapter.decode_image(tensor(data), mode, False)) is fast_paths.Reason, name
    safe = "cut in the pixels", "cut before the end", "flipped header", "a row too many"
    for name, data in [*((name, damaged[name]) for name in safe), *files.other_files().items()]:
        assert not takes(data, mode, label=name), name


def test_the_format_test_files():
    for path in files.format_files():
        data = path.read_bytes()
        for mode in [ImageReadMode.RGB] if len(data) > 200_000 else MODES:
            taken = takes(data, mode, path.parent.name == "exif", path.name)
            if mode is ImageReadMode.RGB and path.name.startswith("basn"):
                assert taken == bool(_png.ISAL)


@files.needs_turbo
def test_arguments_of_every_sort(tmp_path):
    (path := tmp_path / "a.jpg").write_bytes(data := files.saved(files.picture()))
    encoded = tensor(data)
    for call in [
        lambda: decode_image(path),
        lambda: decode_image(str(path), mode="gray"),
        lambda: read_image(str(path), ImageReadMode.RGB),
        lambda: decode_image(tensor(b"123" + data)[3:]),
    ]:
        assert is_taken("decode_image", call)
    assert is_taken("decode_jpeg", lambda: decode_jpeg([encoded] * 2, device=torch.device("cpu")))
    for call in [
        lambda: decode_image(tmp_path / "missing"),
        lambda: decode_image(tmp_path),
        lambda: decode_image(data[:20]),
        lambda: decode_image(encoded, "other"),
        lambda: decode_image(encoded, 3),
        lambda: decode_image(encoded[None]),
        lambda: decode_image(encoded.int()),
        lambda: decode_image(encoded.repeat_interleave(2)[::2]),
    ]:
        assert not is_taken("decode_image", call)
    for call in [
        lambda: decode_jpeg([]),
        lambda: decode_jpeg([encoded, data]),
        lambda: decode_jpeg(tensor(png.example())),
        lambda: decode_jpeg(encoded, device="nowhere"),
    ]:
        assert not is_taken("decode_jpeg", call)


@pytest.mark.parametrize("reader", ["decode_jpeg", "decode_png", "decode_webp", "decode_gif"])
def test_a_reader_of_one_format_refuses_the_others(reader):
    examples = {"decode_jpeg": files.saved(files.picture()), "decode_png": png.example()}
    for own_reader, data in examples.items():
        if reader != own_reader:
            assert not is_taken(reader, partial(getattr(torchvision.io, reader), tensor(data)))


@files.needs_turbo
def test_its_warnings_are_still_given():
    encoded = tensor(files.saved(files.picture()))

    def warned():
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            decode_image(encoded)
        return {(each.category, str(each.message)) for each in caught}

    assert is_taken("decode_image", lambda: decode_image(encoded))
    assert is_taken("decode_image", warned)


class Pictures(list):
    def __getitem__(self, index):
        return read_image(list.__getitem__(self, index))


@files.needs_isal
@files.needs_turbo
@pytest.mark.parametrize(("native", "workers"), [(True, 1), ("verify", 0)])
def test_a_dataset_that_imported_read_image_by_name(tmp_path, native, workers):
    dataset = Pictures(str(tmp_path / f"a.{kind}") for kind in ("jpg", "png"))
    for name in dataset:
        files.picture(200, 300).save(name)
    loader = DataLoader(dataset, 2, num_workers=workers, native=native)
    assert torch.equal(next(iter(loader)), torch.stack([read_image(name) for name in dataset]))
    assert loader.stats()["fast_paths"]["decode_image"] == {"ran": 2, "declined": {}}
