import io
import os
import tarfile
import tempfile
import time
import types
import zipfile

import numpy as np
import pytest

import shmloader
from shmloader._introspect import descriptors
from tests.support import Computed, DieOnce, unchanged

SIZE, COUNT = 1 << 14, 40


def record(number):
    return bytes([number]) * SIZE


class Slow(io.FileIO):
    """Leaves time between a seek and its read, as pre-emption does now and then."""

    def seek(self, *where):
        position = super().seek(*where)
        time.sleep(0.001)
        return position


def plain(path):
    path.write_bytes(b"".join(map(record, range(COUNT))))
    file = Slow(path)
    path.unlink()
    return file, lambda number: (file.seek(number * SIZE), file.read(SIZE))[1]


def tar(path):
    with tarfile.open(path, "w") as archive:
        for number in range(COUNT):
            member = tarfile.TarInfo(str(number))
            member.size = SIZE
            archive.addfile(member, io.BytesIO(record(number)))
    file = Slow(path)
    archive = tarfile.TarFile(fileobj=file)
    return file, lambda number: archive.extractfile(str(number)).read()


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        for number in range(COUNT):
            archive.writestr(str(number), record(number))
    file = Slow(path)
    archive = zipfile.ZipFile(file)
    return file, lambda number: archive.read(str(number))


def npz(path):
    with open(path, "wb") as out:
        np.savez(out, *(np.frombuffer(record(number), np.uint8) for number in range(COUNT)))
    file = Slow(path)
    archive = np.load(file)
    return file, lambda number: archive[f"arr_{number}"].tobytes()


def load(read, count=COUNT, **options):
    options = {"num_workers": 2, "collate_fn": unchanged, **options}
    return shmloader.DataLoader(Computed(count, read), None, **options)


@pytest.mark.parametrize("kind", [plain, tar, zipped, npz])
def test_workers_read_the_records_that_they_ask_for(tmp_path, kind):
    file, read = kind(tmp_path / "data")
    with file:
        position = file.tell()
        assert list(load(read)) == list(map(record, range(COUNT)))
        assert file.tell() == position


@pytest.mark.filterwarnings("ignore:shmloader worker")
def test_a_replacement_has_its_own_position_too(tmp_path):
    file, read = plain(tmp_path / "data")
    die = DieOnce(tmp_path, 2, 3)
    with file:
        loader = load(lambda number: die(number) or read(number))
        assert list(loader) == list(map(record, range(COUNT)))
    assert loader.stats()["restarts"] == 2


def test_a_descriptor_keeps_its_position_and_flags(tmp_path):
    (tmp_path / "data").write_bytes(b"0123456789")
    fd = os.open(tmp_path / "data", os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    os.read(fd, 3)
    loader = load(lambda _: (os.read(fd, 2), os.get_inheritable(fd), os.get_blocking(fd)), 2)
    batches = iter(loader)
    os.read(fd, 4)
    assert list(batches) == [(b"34", False, False)] * 2
    os.close(fd)


@pytest.mark.parametrize("how", ["held", "buffered", "rewound", "in a module", "by descriptor"])
def test_a_file_that_the_dataset_has_filled_is_read_right(how):
    holder = types.ModuleType("holder")  # no walk enters a module

    def read(number):
        if how == "by descriptor":
            os.lseek(holder.file.fileno(), number * SIZE, os.SEEK_SET)
            time.sleep(0.001)
            return os.read(holder.file.fileno(), SIZE)
        holder.file.seek(number * SIZE)
        time.sleep(0.001)
        return holder.file.read(SIZE)

    with tempfile.TemporaryFile(buffering=-(how == "buffered")) as holder.file:
        read.file = None if how == "in a module" else holder.file
        holder.file.write(b"".join(map(record, range(COUNT))))
        holder.file.flush()
        if how == "rewound":
            holder.file.seek(0)
        assert list(load(read)) == list(map(record, range(COUNT)))


@pytest.mark.parametrize("mode", ["w", "a", "w+", "a+"])
@pytest.mark.parametrize("seeks_the_end", [False, True])
def test_no_line_of_a_shared_log_is_lost(tmp_path, mode, seeks_the_end):
    def write(number):
        if seeks_the_end and number < 2:
            log.seek(0, os.SEEK_END)
        print(number, file=log, flush=True)

    with open(tmp_path / "log", mode) as log:
        write(10)
        list(load(write, 10))
        write(11)
    assert sorted(map(int, (tmp_path / "log").read_text().split())) == list(range(12))


def test_a_file_that_cannot_be_reopened_is_an_error_if_it_is_read(tmp_path, monkeypatch):
    def refuse(path, *arguments, real=os.open, **more):
        if str(path).startswith("/proc/self/fd/"):
            raise PermissionError(path)
        return real(path, *arguments, **more)

    file, read = tar(tmp_path / "data")
    monkeypatch.setattr(os, "open", refuse)
    with file:
        assert list(load(lambda number: file and number, 2)) == [0, 1]
        with pytest.raises(RuntimeError, match=rf"one position in dataset.make.*{tmp_path}/data"):
            next(iter(load(read)))


def test_without_proc_a_held_file_is_opened_again_by_its_name(tmp_path, monkeypatch):
    monkeypatch.setattr(descriptors, "FOLDER", str(tmp_path / "proc"))
    file, read = tar(tmp_path / "data")
    with file:
        assert list(load(read)) == list(map(record, range(COUNT)))
