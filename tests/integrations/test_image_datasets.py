"""Libraries that open images themselves get lazy images, and give torch's batches."""

import io
import tarfile

import pytest
import torch

import shmloader
from shmloader._image import _native
from tests.vision.comparing import outcome
from tests.vision.pictures import encode, needs_turbo, noise, oriented
from tests.vision.test_fuse import training, v1

FILES = [encode(noise(200, 260, seed)) for seed in range(5)] + [oriented(noise(260, 200), 6)]
TRANSFORM = training(v1, v1.ColorJitter(0.4, 0.4, 0.4, 0.1))


def hugging_face(folder):
    datasets = pytest.importorskip("datasets")
    rows = datasets.Dataset.from_dict({"image": [{"bytes": data, "path": None} for data in FILES]})
    rows = rows.cast_column("image", datasets.Image())
    return rows.with_transform(lambda batch: {"image": list(map(TRANSFORM, batch["image"]))})


def web_dataset(folder):
    webdataset = pytest.importorskip("webdataset")
    with tarfile.open(folder / "shard.tar", "w") as shard:
        for number, data in enumerate(FILES):
            entry = tarfile.TarInfo(f"{number}.jpg")
            entry.size = len(data)
            shard.addfile(entry, io.BytesIO(data))
    samples = webdataset.WebDataset(str(folder / "shard.tar"), shardshuffle=False)
    return samples.decode("pil").to_tuple("jpg").map_tuple(TRANSFORM)


@needs_turbo
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("make", [hugging_face, web_dataset])
def test_batches_are_torchs_and_decoding_is_native(make, workers, tmp_path):
    dataset = make(tmp_path)
    ours, theirs = (
        kind(dataset, batch_size=4, num_workers=workers)
        for kind in (shmloader.DataLoader, torch.utils.data.DataLoader)
    )
    assert outcome(lambda: list(ours))[::2] == outcome(lambda: list(theirs))[::2]
    counts = ours.stats()["fast_paths"]
    assert counts["JPEG decoding"] == counts["RandomResizedCrop"] == {"ran": 6, "declined": {}}


@needs_turbo
def test_an_image_that_collation_drops_is_never_decoded(tmp_path, monkeypatch):
    def transform(batch):
        return {**batch, "pixels": [crop(image.convert("RGB")) for image in batch["image"]]}

    crop = v1.Compose([v1.CenterCrop(8), v1.ToTensor()])
    loader = shmloader.DataLoader(
        hugging_face(tmp_path).with_transform(transform),
        batch_size=6,
        collate_fn=lambda rows: torch.stack([row["pixels"] for row in rows]),
    )
    list(loader)
    regions, decode = [], _native.decode
    monkeypatch.setattr(_native, "decode", lambda *a: (regions.append(a[1][2:]), decode(*a))[1])
    monkeypatch.delattr(_native, "decode_whole")
    list(loader)
    assert regions == [(8, 8)] * 6
