import copy
import itertools
import pickle
import sys

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import shmloader
from shmloader import Loader, Packed
from tests.language.common import BASE, corpus, log_normal, stacked

both_modes = pytest.mark.parametrize("split", [True, False])


class Opaque:
    """A dataset of the user's own."""

    def __init__(self, documents):
        self.documents = documents

    def __len__(self):
        return len(self.documents)

    def __getitem__(self, index):
        return self.documents[index]


class Masking(Opaque):
    def __getitem__(self, index):
        tokens = self.documents[index]
        return {"input_ids": tokens, "kept": np.random.random(len(tokens)) < 0.5}


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([b[name] for b in batches]).tolist() for name in batches[0]}


def neighbours(packed):
    documents = np.array(stacked(packed)["input_ids"]).ravel() // BASE
    return {pair for pair in itertools.pairwise(documents.tolist()) if pair[0] != pair[1]}


@both_modes
@settings(max_examples=15, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 40), max_size=20), st.integers(1, 4), st.integers(1, 50))
@example([1, 0, 2, 9, 3], 140, 90)  # several blocks of documents
def test_every_token_comes_once_with_its_fields(split, lengths, repeats, length):
    lengths = [each if split else min(each, length) for each in lengths] * repeats
    documents = [
        {
            "text": "left out",
            "input_ids": tokens,
            "attention_mask": [1] * len(tokens),
            "labels": (tokens * 2).tolist(),
            "spans": np.stack([tokens, -tokens], axis=1).astype(np.float64),
            "id": 7,
        }
        for tokens in corpus(lengths)
    ]
    packed = Packed(documents, length, split=split, pad=-1)
    packed.set_epoch(repeats)
    seen = []
    for row in packed:
        assert list(row) == ["input_ids", "position_ids", "labels", "spans"]
        tokens, positions, labels, spans = row.values()
        assert tokens.shape == (length,)
        assert tokens.dtype == positions.dtype == labels.dtype == np.int64
        real = tokens[tokens != -1]
        starts = np.flatnonzero(np.diff(real, prepend=-1) != 1)
        pieces = np.split(real, starts[1:])
        padding = [0] * (length - len(real))
        assert tokens[: len(real)].tolist() == real.tolist()
        assert positions.tolist() == [at for each in pieces for at in range(len(each))] + padding
        assert (labels == np.where(positions == 0, -100, tokens * 2)).all()
        assert spans.T.tolist() == [real.tolist() + padding, (-real).tolist() + padding]
        assert split or all(len(each) == lengths[each[0] // BASE] for each in pieces)
        seen += real.tolist()
    assert sorted(seen) == [token for each in corpus(lengths) for token in each.tolist()]
    assert not split or len(packed) == -(-len(seen) // length)


@both_modes
@pytest.mark.parametrize(
    ("lengths", "length"),
    [
        (log_normal(5000, 2048), 2048),
        (np.random.default_rng(0).integers(1, 513, 100_000), 512),
        (np.random.default_rng(0).integers(50, 200, 5000), 512),  # nothing short to fill gaps
        (np.random.default_rng(0).normal(300, 60, 5000).astype(int), 2048),
    ],
)
def test_padding_is_under_one_percent(split, lengths, length):
    tokens = np.broadcast_to(np.uint16(1), lengths.sum())
    assert len(tokens) > 0.99 * length * len(Packed(tokens, length, lengths=lengths, split=split))


def whole_rows(lengths, length, epoch=0):
    """The documents of each row, having checked that each comes once."""
    numbers = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    packed = Packed(numbers, length, lengths=lengths, split=False, pad=-1)
    packed.set_epoch(epoch)
    rows = np.concatenate([batch["input_ids"].copy() for batch in Loader(packed, 256)])
    assert np.bincount(rows[rows >= 0]).tolist() == lengths.tolist()
    return {frozenset(row[row >= 0].tolist()) for row in rows}


def test_documents_of_like_lengths_are_packed_closer_than_by_best_fit():
    lengths = np.random.default_rng(0).normal(75, 15, 8000).astype(int)
    assert lengths.sum() > 0.99 * 256 * len(whole_rows(lengths, 256))


def test_whole_rows_change_though_few_documents_have_equal_lengths():
    lengths = log_normal(1500, 8192)
    first, second = (whole_rows(lengths, 8192, epoch) for epoch in range(2))
    assert lengths.sum() > 0.99 * 8192 * len(first)
    assert len(first & second) < 0.25 * len(first)


def test_padding_is_ignored_in_shifted_labels_too():
    row = Packed([{"input_ids": [1, 2], "shift_labels": [2, -100]}], 4)[0]
    assert row["shift_labels"].tolist() == [2, -100, -100, -100]


@both_modes
def test_epochs_and_seeds_pack_anew_into_as_many_rows(split):
    documents = corpus(log_normal(600, 64))
    packed, other = (Packed(documents, 64, split=split, seed=seed) for seed in (0, 1))
    first, rows = neighbours(packed), len(packed)
    packed.set_epoch(1)
    assert len(packed) == len(other) == rows
    assert len(first & neighbours(packed)) < 0.1 * len(first)
    assert len(first & neighbours(other)) < 0.1 * len(first)
    packed.set_epoch(0)
    assert neighbours(packed) == first


@both_modes
def test_all_forms_of_a_corpus_give_the_same_rows(split, tmp_path):
    lengths = [*log_normal(600, 50), 0, 3]
    documents = [(tokens % 251).astype(np.uint16) for tokens in corpus(lengths)]
    np.concatenate(documents).tofile(tmp_path / "tokens")
    expected = stacked(Packed(documents, 50, split=split))
    for form, given_lengths in [
        ([tokens.tolist() for tokens in documents], None),
        ([tokens.astype(np.uint8).tobytes() for tokens in documents], None),
        (shmloader.SharedList(documents), lengths),
        (Opaque(documents), None),
        ([tokens.astype(">i4") for tokens in documents], None),
        ([tokens.astype(np.int32).repeat(2)[::2] for tokens in documents], None),
        (np.concatenate(documents).astype(">u2"), lengths),
        (np.concatenate(documents)[::-1].astype(np.uint64)[::-1], lengths),
        (np.memmap(tmp_path / "tokens", np.uint16, "r"), np.array(lengths, np.uint8)),
    ]:
        packed = Packed(form, 50, lengths=given_lengths, split=split)
        assert joined(Loader(packed, 16)) == expected


@pytest.mark.parametrize("dtype", "bBhHiIlq")
def test_integers_of_every_width_keep_their_values(dtype):
    tokens = np.array([np.iinfo(dtype).min, 1, np.iinfo(dtype).max] * 30, dtype)
    for packed in Packed([tokens], 90), Packed(tokens, 90, lengths=[90]):
        assert packed[0]["input_ids"].tolist() == tokens.tolist()


def test_a_memory_map_is_pickled_by_its_name(tmp_path):
    np.save(tmp_path / "tokens.npy", np.arange(200_000).reshape(-1, 1000))
    packed = Packed(np.load(tmp_path / "tokens.npy", mmap_mode="r")[150:], 700)
    assert len(pickled := pickle.dumps(packed)) < 20_000
    assert stacked(pickle.loads(pickled)) == stacked(packed)
    assert sorted(np.ravel(stacked(packed)["input_ids"]))[-50_000:] == [*range(150_000, 200_000)]


def test_copies_have_epochs_of_their_own():
    packed = Packed(corpus([5, 6, 7]), 4)
    packed.set_epoch(1)
    copies = copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))
    packed.set_epoch(2)
    assert [each.epoch for each in copies] == [1, 1]


def test_lengths_are_read_once_with_a_progress_bar(monkeypatch, capsys):
    class Counting(Opaque):
        def __getitem__(self, index):
            read.append(index)
            return self.documents[index]

    read = []
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    Packed(Counting(corpus([0, 4, 5])), 4).set_epoch(1)
    assert read == [0, 1, 2, 1]  # and the first with tokens shows the fields
    assert "reading lengths" in capsys.readouterr().err


@pytest.mark.parametrize(("split", "context"), [(True, "fork"), (False, "spawn")])
def test_persistent_workers_gather_each_epoch_into_the_slot(split, context):
    packed = Packed(corpus(log_normal(300, 200)), 200, split=split)
    options = {"num_workers": 1, "persistent_workers": True, "multiprocessing_context": context}
    with Loader(packed, 16, **options) as loader:
        for epoch in range(2):
            packed.set_epoch(epoch)
            assert joined(loader) == stacked(packed)
        assert loader.stats()["fast_paths"]["whole batches"]["ran"] == 2 * len(loader)


@pytest.mark.parametrize("seeding", ["worker", "sample"])
def test_documents_that_draw_get_the_same_numbers_as_row_by_row(seeding):
    packed = Packed(Masking(corpus(log_normal(60, 30))), 30)
    fast, plain = (
        joined(Loader(packed, 4, seed=1, num_workers=1, seeding=seeding, native=native))
        for native in (True, False)
    )
    assert fast == plain


@both_modes
@pytest.mark.parametrize("wrong", [9, 11])
def test_a_wrong_length_is_an_error_when_the_document_is_read(split, wrong):
    packed = Packed(corpus([10] * 6), 12, lengths=[10, 10, 10, wrong, 10, 10], split=split)
    with pytest.raises(ValueError, match=f"document 3 has 10 tokens, and lengths says {wrong}"):
        list(Loader(packed, 6))


def test_only_the_row_with_a_bad_document_is_skipped():
    packed = Packed(corpus([10] * 6), 12, lengths=[10, 10, 10, 9, 10, 10], split=False)
    with pytest.warns(RuntimeWarning, match="document 3"):
        (batch,) = Loader(packed, 6, on_error="skip")
    assert sorted(batch["input_ids"][:, 0] // BASE) == [0, 1, 2, 4, 5]


@pytest.mark.parametrize(
    ("documents", "options", "message"),
    [
        (corpus([3, 9]), {"split": False}, "document 1 has the length 9"),
        (corpus([3, 9]), {"lengths": [3]}, "1 lengths for 2 documents"),
        (corpus([3, 9]), {"length": 0}, "length must be positive"),
        (np.arange(9), {}, "needs `lengths`"),
        (np.arange(9), {"lengths": [3, 5]}, "add up to 8 tokens, and the array has 9"),
        ([[1], "some text"], {}, "document 1 must be a sequence of tokens"),
        ([[1], None], {}, "document 1 must be a sequence of tokens"),
        ([{"tokens": [1]}], {}, "document 0 has no 'input_ids', but only"),
        ([[1.5]], {}, "'input_ids' of document 0 are float64"),
        ([{"input_ids": [1, 2], "labels": [1]}], {}, "document 0 has 2 tokens and 1 'labels'"),
        (
            [{"input_ids": [1, 0], "attention_mask": [1, 0]}],
            {},
            "document 0 show that it is padded",
        ),
        (iter([[1]]), {}, "map-style"),
    ],
)
def test_bad_input_at_construction(documents, options, message):
    with pytest.raises((ValueError, TypeError, KeyError), match=message):
        Packed(documents, **{"length": 8, **options})


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ({"input_ids": [1]}, "document 1 has no 'labels'"),
        ({"input_ids": [1], "labels": [0.5]}, "'labels' of document 1 are float64"),
        ({"input_ids": [1], "labels": [1], "weights": [1]}, "document 1 has 'weights'"),
    ],
)
def test_documents_with_unlike_fields(second, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Packed([{"input_ids": [1], "labels": [1]}, second], 8)[0]
