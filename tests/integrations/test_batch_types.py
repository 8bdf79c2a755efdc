"""Other libraries' sources and batches: BatchEncoding, WebDataset and TensorDict."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils import data

import shmloader
from tests.integrations.common import assert_carried
from tests.support import WIDE, Computed, assert_same, seed_everything, unchanged


def both(dataset, **options):
    """shmloader's batches, torch's, and shmloader's totals."""
    seed_everything(1)
    expected = list(data.DataLoader(dataset, num_workers=2, **options))
    seed_everything(1)
    loader = shmloader.DataLoader(dataset, num_workers=2, **options)
    got = list(loader)
    assert_carried(loader.stats(), len(expected))
    return got, expected, loader.stats()


def test_batch_encodings_keep_their_type_and_word_positions():
    transformers, tokenizers = map(pytest.importorskip, ["transformers", "tokenizers"])
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"pad": 0, "a": 1, "b": 2}, "pad"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="pad")

    def encode(texts):
        return tokenizer(texts, padding="max_length", max_length=WIDE, return_tensors="pt")

    texts = ["a b " * count for count in range(1, 9)]
    got, expected, stats = both(texts, batch_size=2, collate_fn=encode)
    assert isinstance(got[0], transformers.BatchEncoding)
    assert_same(got, expected)
    assert got[1].word_ids(1) == expected[1].word_ids(1)
    assert_same(got[0].to("cpu"), expected[0])
    assert stats["slots_held"] > 0  # the tensors are views of shared memory


@pytest.fixture
def shards(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    paths = [str(tmp_path / f"{number}.tar") for number in range(4)]
    for number, path in enumerate(paths):
        with webdataset.TarWriter(path) as writer:
            for index in range(6 * number, 6 * number + 6):
                writer.write({"__key__": str(index), "npy": np.full(WIDE, index), "cls": index})
    return lambda: webdataset.WebDataset(paths, shardshuffle=False).decode().to_tuple("npy", "cls")


@pytest.mark.parametrize("batches_itself", [False, True])
def test_webdataset_splits_its_shards_among_workers(shards, batches_itself):
    dataset = shards().batched(3) if batches_itself else shards()
    got, expected, _ = both(dataset, batch_size=None if batches_itself else 3)
    assert_same(got, expected)
    assert sorted(int(label) for _, labels in got for label in labels) == list(range(24))


def test_webdataset_resumes_by_replay(shards):
    loader, resumed = (shmloader.DataLoader(shards(), 3, num_workers=2) for _ in range(2))
    batches = iter(loader)
    list(itertools.islice(batches, 3))
    resumed.load_state_dict(loader.state_dict())
    with pytest.warns(RuntimeWarning, match="replays 3 batches"):
        assert_same(list(resumed), list(batches))
    assert_carried(resumed.stats(), 5)


@pytest.mark.parametrize("source", ["stacked", "indexed"])
def test_tensordicts_keep_their_shape_and_nesting(source):
    tensordict = pytest.importorskip("tensordict")
    fields = {"x": torch.rand(8, WIDE), "inner": {"y": torch.arange(8)}}
    whole = tensordict.TensorDict(fields, batch_size=[8])
    dataset, collate = {
        "stacked": (Computed(8, whole.__getitem__), torch.stack),
        "indexed": (whole, unchanged),
    }[source]
    got, expected, stats = both(dataset, batch_size=2, shuffle=True, collate_fn=collate)
    for batch, other in zip(got, expected, strict=True):
        assert (type(batch), batch.batch_size) == (tensordict.TensorDict, (2,))
        assert_same(batch.to_dict(), other.to_dict())
    assert stats["slots_held"] > 0
