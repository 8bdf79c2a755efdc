"""OpenCV's and torchvision's readers through the cache."""

import os

import cv2
import numpy as np
import pytest
import torch
from torchvision import io

from shmloader._image import jpeg, totals
from tests.cache.common import Cached, encoded

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")

FILES = {
    "JPEG": encoded(),
    "turned JPEG": jpeg.with_orientation(encoded(), 6),
    "progressive JPEG": encoded(progressive=True),
    "PNG": encoded("PNG", "RGBA"),
    "deep PNG": encoded("PNG", "I;16"),
    "WebP": encoded("WEBP"),
    "GIF": encoded("GIF", "P"),
}


def tensor(data):
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize("kind", FILES)
def test_each_request_is_decoded_once(kind, native, tmp_path):
    data, cached = FILES[kind], Cached(native=native)
    (path := tmp_path / "file").write_bytes(data)
    calls = [
        *(lambda f=flags: cv2.imread(str(path), f) for flags in (1, 0, -1, 129, 17)),
        lambda: cv2.imdecode(np.frombuffer(data, np.uint8), 1),
        lambda: io.decode_image(str(path), "RGB"),
        lambda: io.decode_image(tensor(data), apply_exif_orientation=True),
        lambda: getattr(io, f"decode_{kind.split()[-1].lower()}")(tensor(data)),
    ]
    if kind == "GIF" and not cv2.haveImageReader(str(path)):
        calls = calls[6:]
    assert [cached(call) for call in calls * 2] == ["miss"] * len(calls) + ["hit"] * len(calls)


@pytest.mark.parametrize("side", [64, 700])
def test_an_edit_in_place_never_reaches_it(side, tmp_path):
    (path := tmp_path / "file").write_bytes(encoded(width=side, height=side))
    cached = Cached()

    def edit():
        array, image = cv2.imread(str(path)), io.decode_image(str(path))
        array += 1
        return array, image.add_(1)

    assert [cached(edit) for _ in range(3)] == ["miss miss", "hit hit", "hit hit"]


def test_a_file_rewritten_with_the_same_size_and_times_is_another(tmp_path):
    path, cached, found = tmp_path / "file", Cached(), []
    for seed in 0, 1, 0:
        path.write_bytes(encoded("BMP", seed=seed))
        os.utime(path, ns=(1, 1))
        found.append(cached(lambda: cv2.imread(str(path))))
    assert found == ["miss", "miss", "hit"]


def test_a_file_that_changes_while_the_library_reads_it_is_not_kept(tmp_path, monkeypatch):
    path, cached, read = tmp_path / "file", Cached(), totals.by_library
    path.write_bytes(encoded("BMP"))
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match="values differ"):
        rewrite = lambda: path.write_bytes(encoded("BMP", seed=1))  # noqa: E731
        patch.setattr(totals, "by_library", lambda call: rewrite() and read(call))
        cached(lambda: cv2.imread(str(path)))
    path.write_bytes(encoded("BMP"))
    assert cached(lambda: cv2.imread(str(path))) == "miss"


def test_bad_files_fail_as_ever(tmp_path):
    (path := tmp_path / "file").write_bytes(b"no image")
    cached = Cached()
    for name in [str(path), str(tmp_path), str(tmp_path / "none")] * 2:
        assert "hit" not in cached(lambda name: cv2.imread(name), name)
        assert "hit" not in cached(lambda name: io.decode_image(name), name)
    assert cached.bytes == 0
