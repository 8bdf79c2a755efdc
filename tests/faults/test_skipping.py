import warnings

import pytest
from torch.utils.data import IterableDataset

import shmloader
from tests.support import Computed, Streamed

pytestmark = pytest.mark.filterwarnings("ignore:shmloader skipped")
WORKERS = pytest.mark.parametrize("workers", [0, 2])
BAD = (1, 4, 5)


def load(index):
    if index in BAD:
        raise OSError(f"cannot read {index}")
    return index


class Batchwise(Computed):
    def __getitems__(self, indices):
        return [self.make(index) for index in indices]


def skipping(dataset, batch_size=2, **options):
    return shmloader.DataLoader(dataset, batch_size, on_error="skip", **options)


@WORKERS
@pytest.mark.parametrize("kind", [Computed, Batchwise])
def test_failing_samples_are_dropped_warned_of_and_listed(kind, workers):
    loader = skipping(kind(8, load), num_workers=workers)
    with pytest.warns(RuntimeWarning, match="skipped sample 1: OSError: cannot read 1"):
        assert [batch.tolist() for batch in loader] == [[0], [2, 3], [6, 7]]
    expected = [{"index": index, "error": f"OSError: cannot read {index}"} for index in BAD]
    assert loader.stats()["skipped"] == expected


@WORKERS
def test_without_batching(workers):
    assert list(skipping(Computed(7, load), None, num_workers=workers)) == [0, 2, 3, 6]


@WORKERS
@pytest.mark.parametrize("length", [5, 10**9])
def test_a_dataset_that_fails_throughout_raises(length, workers):
    with pytest.raises((RuntimeError, ZeroDivisionError), match="failed in a row") as caught:
        list(skipping(Computed(length, lambda _: 1 / 0), 50, num_workers=workers))
    assert "division by zero" in str(caught.value)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_iterator_that_can_go_on_is_skipped_over(workers):
    class Mapped(IterableDataset):
        def __iter__(self):
            return map(load, range(8))

    batches = skipping(Mapped(), num_workers=workers)
    assert [batch.tolist() for batch in batches] == [[0, 2], [3, 6], [7]]


@WORKERS
def test_a_generator_is_not_cut_short_silently(workers):
    with pytest.raises(OSError, match="a generator cannot go on"):
        list(skipping(Streamed(8, hook=load), num_workers=workers))


def test_a_warning_turned_into_an_error_loses_no_batch():
    batches = iter(skipping(Computed(4, load), num_workers=1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        with pytest.raises(RuntimeWarning):
            next(batches)
    assert [batch.tolist() for batch in batches] == [[0], [2, 3]]
