"""The three classes with each other, under torch's own loader, and without torch."""

import itertools

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import shmloader
from shmloader import BudgetSampler, MixedSampler, Packed
from tests.language.common import BASE, corpus, log_normal
from tests.support import assert_same, run_script


def labelled(lengths):
    return [{"input_ids": tokens, "labels": tokens} for tokens in corpus(lengths)]


@pytest.mark.parametrize("collate_fn", [None, lambda rows: torch.utils.data.default_collate(rows)])
def test_mixed_packed_rows_are_the_same_under_torchs_loader(collate_fn):
    sources = [Packed(labelled(log_normal(80, 64, seed)), 64, split=not seed) for seed in (0, 1)]
    rows, found = ConcatDataset(sources), []
    for kind in torch.utils.data.DataLoader, shmloader.DataLoader:
        sampler, batches = MixedSampler(rows, [3, 1]), []
        options = {"num_workers": 1, "persistent_workers": True, "collate_fn": collate_fn}
        loader = kind(rows, 8, sampler=sampler, **options)
        for epoch in range(2):
            for each in sampler, *sources:
                each.set_epoch(epoch)
            batches += loader
        found.append(batches)
    assert_same(found[1], found[0])
    assert loader.stats()["fast_paths"]["whole batches"]["ran"] == len(batches)
    loader.close()


def test_a_mixture_of_documents_is_packed_or_batched_by_length():
    lengths = log_normal(300, 64)
    documents = corpus(lengths)
    joined = ConcatDataset([documents[:100], documents[100:]])
    order = list(MixedSampler(joined, [3, 1], rank=0, world_size=1))
    mixed = Subset(joined, order)
    tokens = np.concatenate([row["input_ids"] for row in Packed(mixed, 64, lengths=lengths[order])])
    assert sorted(tokens[tokens % BASE == 1] // BASE) == sorted(order)

    def pad(samples):
        return torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, samples)), True)

    stock, ours = (
        list(kind(mixed, batch_sampler=BudgetSampler(lengths[order], 256), collate_fn=pad))
        for kind in (torch.utils.data.DataLoader, shmloader.DataLoader)
    )
    assert_same(ours, stock)
    assert max(batch.numel() for batch in ours) <= 256
    firsts = itertools.chain(*[batch[:, 0].tolist() for batch in ours])
    assert sorted(token // BASE for token in firsts) == sorted(order)


def test_none_needs_torch(tmp_path):
    source = """
        import sys
        sys.modules["torch"] = None
        import shmloader

        rows = shmloader.Packed([[1, 2, 3]] * 8, 4)
        sampler = shmloader.MixedSampler([rows], [1])
        batches = list(shmloader.Loader(rows, 2, sampler=sampler, num_workers=1))
        by_budget = shmloader.BudgetSampler([2] * 6, 6)
        sizes = map(len, shmloader.Loader(range(6), batch_sampler=by_budget))
        print(sum(batch["input_ids"].sum() for batch in batches), *sizes)
    """
    assert run_script(tmp_path, source) == "48 3 3"
