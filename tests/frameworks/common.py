import numpy as np

import shmloader

WIDTH = 4096  # so that a batch is a view of its slot, and not a copy


class Rows:
    def __len__(self):
        return 96

    def __getitem__(self, index):
        return np.full(WIDTH, index, np.float32), np.float32(index)


def shard_of_batches():
    for first in shmloader.worker_info().shard(range(0, 96, 8)):
        numbers = np.arange(first, first + 8, dtype=np.float32)
        yield np.repeat(numbers[:, None], WIDTH, axis=1), numbers


def loader(**options):
    return shmloader.Loader(Rows(), batch_size=8, num_workers=2, **options)


def stream(**options):
    return shmloader.Stream(shard_of_batches, num_workers=2, batches_per_epoch=12, **options)


def check_shared_and_kept(batches, convert, address, to_numpy):
    """The framework's array is the batch's memory, and alone keeps that from being reused."""
    kept = []
    with batches:
        for _ in range(3):
            for number, (rows, _) in enumerate(batches):
                assert not rows.flags.owndata
                converted = convert(rows)
                assert address(converted) == rows.ctypes.data
                if number % 4 == 0:
                    kept.append((number, converted))
    assert len(kept) == 9
    for number, converted in kept:
        assert (to_numpy(converted) == np.arange(8)[:, None] + 8 * number).all()
