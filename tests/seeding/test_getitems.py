"""With sample seeding, what `__getitems__` gives must not depend on a worker's earlier batches."""

import random

import shmloader


class DrawsNowAndThen:
    def __len__(self):
        return 24

    def __getitem__(self, index):
        raise NotImplementedError

    def __getitems__(self, indices):
        return [(random.random() if index % 12 == 0 else 0, len(indices)) for index in indices]


def test_each_batch_is_judged_by_itself():
    def epoch(workers):
        options = {"num_workers": workers, "seeding": "sample", "seed": 0}
        return list(shmloader.Loader(DrawsNowAndThen(), 3, collate_fn=list, **options))

    assert epoch(0) == epoch(2)
    assert [batch[0][1] for batch in epoch(0)] == [1, 3, 3, 3] * 2
