"""Packed over Hugging Face datasets, and its rows in a transformers model."""

import pickle

import datasets
import numpy as np
import pytest
import torch
import transformers

import shmloader
from shmloader import Packed
from tests.language.common import corpus, log_normal, stacked


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    documents = [tokens.tolist() for tokens in corpus([0, *log_normal(59, 40)])]
    columns = {
        "input_ids": documents,
        "attention_mask": [[1] * len(tokens) for tokens in documents],
        "labels": [[-100, *tokens[1:]][: len(tokens)] for tokens in documents],
        "spans": [[[token, 0] for token in tokens] for tokens in documents],
        "messages": [[{"role": "user"}]] * 60,
        "text": ["words"] * 60,
    }
    folder = tmp_path_factory.mktemp("table")
    datasets.Dataset.from_dict(columns).save_to_disk(folder, num_shards=3)
    return datasets.load_from_disk(folder)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table,
        lambda table: table.select(range(7, 50)),
        lambda table: table.shuffle(seed=0, keep_in_memory=True).select(range(30)),
        lambda table: table.with_format("torch", columns=["input_ids"]),
    ],
)
def test_arrow_is_read_in_place(table, change, monkeypatch):
    table = change(table)
    expected = stacked(Packed(list(table), 32))
    monkeypatch.setattr(datasets.Dataset, "__getitem__", None)
    packed = Packed(table, 32)
    assert stacked(packed) == stacked(pickle.loads(pickle.dumps(packed))) == expected


def test_a_transform_is_applied(table):
    def shorten(batch):
        return {"input_ids": [tokens[:3] for tokens in batch["input_ids"]]}

    table = table.with_transform(shorten)
    assert stacked(Packed(table, 32)) == stacked(Packed(list(table), 32))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["words"]}, "no 'input_ids'"),
        ({"input_ids": ["words"]}, "must be lists of tokens"),
        ({"input_ids": [[1], None]}, "document 1 has None"),
        ({"input_ids": [[1], [2]], "labels": [None, [2]]}, "document 0 has None .* 'labels'"),
        ({"input_ids": [[1], [2, None]]}, "'input_ids' of document 1 are object"),
    ],
)
def test_bad_tables(columns, message):
    with pytest.raises((KeyError, TypeError), match=message):
        Packed(datasets.Dataset.from_dict(columns), 8)[0]


@pytest.mark.parametrize("attention", ["sdpa", "eager"])
@pytest.mark.parametrize("split", [False, True])
def test_a_row_has_the_loss_of_its_documents_one_by_one(attention, split):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=64, num_hidden_layers=2, initializer_range=0.5, use_cache=False, **sizes
    )
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation=attention)
    lengths = [9, 4, 7, 1, 12, 5, 11]
    tokens = np.split(np.arange(1, 1 + sum(lengths)), np.cumsum(lengths)[:-1])
    owners = np.repeat([-1, *range(len(lengths))], [1, *lengths])
    documents = [{"input_ids": t, "attention_mask": t > 0, "labels": t} for t in tokens]
    (batch,) = shmloader.DataLoader(Packed(documents, 32, split=split), batch_size=2)
    pieces = [
        row[owners[row] == number][None]
        for row in batch["input_ids"]
        for number in range(len(lengths))
        if (owners[row] == number).sum() > 1
    ]
    with torch.no_grad():
        losses = [model(piece, labels=piece).loss.item() for piece in pieces]
        expected = np.average(losses, weights=[piece.numel() - 1 for piece in pieces])
        assert model(**batch).loss.item() == pytest.approx(expected, rel=1e-5)
        del batch["position_ids"]  # then the documents see each other
        assert model(**batch).loss.item() != pytest.approx(expected, rel=1e-3)


def test_a_column_that_the_first_document_lacks_is_not_dropped():
    table = datasets.Dataset.from_dict({"input_ids": [[1], [2]], "loss_mask": [None, [1]]})
    with pytest.raises(ValueError, match="document 1 has 'loss_mask'"):
        Packed(table, 8)[0]
