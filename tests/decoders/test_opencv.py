"""cv2.imread and cv2.imdecode give OpenCV's own arrays and failures."""

import os

import cv2
import numpy as np
import pytest
from cv2 import imread

from shmloader import Loader
from shmloader._accel import fast_paths
from shmloader._accel.ops import DIFFERS
from shmloader._accel.scope import Scope
from shmloader._adapters import opencv
from shmloader._image import _png, png
from tests.decoders import files
from tests.decoders.doors import is_taken

FLAGS = [
    cv2.IMREAD_UNCHANGED,
    cv2.IMREAD_COLOR,
    cv2.IMREAD_GRAYSCALE,
    cv2.IMREAD_ANYCOLOR,
    cv2.IMREAD_ANYDEPTH,
    cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR,
    cv2.IMREAD_ANYDEPTH | cv2.IMREAD_COLOR,
    cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION,
    cv2.IMREAD_REDUCED_COLOR_2,
    cv2.IMREAD_REDUCED_GRAYSCALE_4,
    cv2.IMREAD_REDUCED_COLOR_8,
    *([cv2.IMREAD_COLOR_RGB] if hasattr(cv2, "IMREAD_COLOR_RGB") else []),
]


@pytest.fixture
def takes(tmp_path):
    def both_readers_take(data, flags, label=None):
        (path := tmp_path / "image").write_bytes(data)
        buffer = np.frombuffer(data, np.uint8)
        read = is_taken("cv2.imread", lambda: cv2.imread(str(path), flags), label)
        assert is_taken("cv2.imdecode", lambda: cv2.imdecode(buffer, flags), label) == read
        return read

    return both_readers_take


@files.needs_turbo
@pytest.mark.parametrize("flags", FLAGS)
def test_jpegs_with_any_orientation_are_decoded_natively(takes, flags):
    for name, data in files.sound_jpegs().items():
        assert takes(data, flags, name), name


@pytest.mark.parametrize("flags", FLAGS)
def test_pngs_of_every_kind(takes, flags):
    taken = {name for name, data in files.sound_pngs().items() if takes(data, flags, name)}
    if _png.ISAL and (flags < 0 or not flags & 0x70):
        assert taken >= {f"{kind}/{depth} plain" for kind, depth in files.KINDS if depth < 16}
        assert taken >= {"0/16 plain", "0/8 gamma", "3/8 transparent", "text after"}


@pytest.mark.parametrize("flags", FLAGS[:3])
def test_damaged_and_foreign_files_are_opencvs_to_judge(takes, flags):
    cases = {**files.damaged_pngs(), **files.other_files()}
    if cv2.__version__.startswith("4."):  # its imdecode leaves the missing rows unwritten
        del cases["cut jpeg"]
    for name, data in cases.items():
        assert not takes(data, flags, name), name


def test_the_format_test_files(takes):
    for path in files.format_files():
        is_jpeg, data = path.suffix == ".jpg", path.read_bytes()
        for flags in [cv2.IMREAD_COLOR] if len(data) > 200_000 else FLAGS:
            taken = takes(data, flags, (path.name, flags))
            if flags == cv2.IMREAD_UNCHANGED and not is_jpeg and path.name.startswith("basn"):
                assert taken == bool(_png.ISAL)


@pytest.mark.parametrize("data", [files.bomb(40_000, 5_000_000), files.bomb(9000, 100)], ids=len)
def test_a_bomb_is_refused_without_decoding(takes, data, monkeypatch):
    takes(png.example(), 1)
    monkeypatch.setattr(_png, "decode", None)
    assert not takes(data, 1)


@files.needs_turbo
def test_names_and_arguments_of_every_sort(tmp_path):
    (path := tmp_path / "é.jpg").write_bytes(files.saved(files.picture()))
    name, buffer = str(path), np.fromfile(path, np.uint8)
    assert is_taken("cv2.imread", lambda: imread(name))
    assert is_taken("cv2.imread", lambda: cv2.imread(path))
    assert is_taken("cv2.imread", lambda: cv2.imread(flags=0, filename=np.str_(name)))
    assert is_taken("cv2.imdecode", lambda: cv2.imdecode(buf=buffer[:, None], flags=1))
    for arguments in [
        (name + "x",),
        (str(tmp_path),),
        (name + "\0x",),
        (os.fsencode(name),),
        (None,),
        (),
        (name, 1.0),
        (name, True),
        (name, -2),
        (name, cv2.IMREAD_LOAD_GDAL),
        (name, 257),
        (name, 1, 2, 3),
    ]:
        assert not is_taken("cv2.imread", lambda: cv2.imread(*arguments), arguments)  # noqa: B023
    doubled = np.repeat(buffer, 2)
    for arguments in [(buffer,), (buffer.tobytes(), 1), (doubled[::2], 1), (buffer.astype(int), 1)]:
        assert not is_taken("cv2.imdecode", lambda: cv2.imdecode(*arguments))  # noqa: B023


@files.needs_isal
def test_a_kind_that_the_library_decodes_otherwise_is_left_to_it(monkeypatch):
    monkeypatch.setattr(opencv, "_GREY_WEIGHTS", (9798, 19235))
    monkeypatch.setattr(opencv.door, "_outcomes", {})
    buffer = np.frombuffer(files.random_png(np.random.default_rng(0)), np.uint8)
    fast_paths.take()
    with Scope(True).enter():
        cv2.imdecode(buffer, 0), cv2.imdecode(buffer, 1)
    assert fast_paths.report(fast_paths.take())["cv2.imdecode"] == {
        "ran": 1,
        "declined": {DIFFERS: 1},
    }


class Pictures(list):
    def __getitem__(self, index):
        return imread(list.__getitem__(self, index))


@files.needs_isal
@files.needs_turbo
@pytest.mark.parametrize(("native", "workers"), [(True, 1), ("verify", 0)])
def test_a_dataset_that_imported_imread_by_name(tmp_path, native, workers):
    dataset = Pictures(
        str(tmp_path / f"{number}.{kind}") for number in range(2) for kind in ("jpg", "png")
    )
    for name in dataset:
        files.picture(200, 300).save(name)
    loader = Loader(dataset, batch_size=2, num_workers=workers, native=native)
    assert np.array_equal(np.concatenate(list(loader)), [cv2.imread(name) for name in dataset])
    assert loader.stats()["fast_paths"]["cv2.imread"] == {"ran": 4, "declined": {}}
    assert type(imread) is type(len)


@files.needs_isal
def test_verify_names_a_decoder_that_is_wrong_on_a_real_file(tmp_path, monkeypatch):
    files.picture(200, 300).save(path := tmp_path / "a.png")
    decode = _png.decode

    def wrong_when_large(data, box, channels, out, weights):
        done = decode(data, box, channels, out, weights)
        out[100:101] ^= 1
        return done

    monkeypatch.setattr(_png, "decode", wrong_when_large)
    with pytest.raises(RuntimeError, match=r"cv2\.imread differs .* dataset\[0\]"):
        list(Loader(Pictures([str(path)]), batch_size=1, num_workers=0, native="verify"))
