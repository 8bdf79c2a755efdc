"""The private parts of torch's loader that libraries use work on `shmloader.DataLoader` too."""

import pytest
import torch
from torch.utils import data

import shmloader
from tests.support import Rows, assert_rows, wait_until


def test_get_iterator_is_shmloaders():
    loader = shmloader.DataLoader(Rows(8), 2, num_workers=1)
    assert_rows(loader._get_iterator(), 4, 2)
    assert loader.stats()["batches"] == 4


def test_an_override_of_get_iterator_is_used():
    class Negating(shmloader.DataLoader):
        def _get_iterator(self):
            return (-batch for batch in super()._get_iterator())

    assert torch.cat(list(Negating(range(3)))).tolist() == [0, -1, -2]


def test_torchs_init_may_be_called_by_name():
    class ByName(data.DataLoader):
        def __init__(self, dataset, **options):
            self.device = "its own"
            data.DataLoader.__init__(self, dataset=dataset, **options)

    class Mixed(ByName, shmloader.DataLoader):
        pass

    loader = Mixed(Rows(8), batch_size=2, num_workers=1)
    assert_rows(loader, 4, 2)
    assert (loader.stats()["batches"], loader.on_error, loader.device) == (4, "raise", "its own")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("terminate", [False, True])
def test_workers_can_be_stopped_through_the_iterator(terminate, persistent):
    loader = shmloader.DataLoader(Rows(40), 2, num_workers=2, persistent_workers=persistent)
    batches = iter(loader)
    next(batches)
    workers = batches._workers
    assert [worker.is_alive() for worker in workers] == [True, True]
    for worker in workers if terminate else ():
        worker.terminate()
        worker.join()
        assert not worker.is_alive()
    batches._shutdown_workers()
    wait_until(lambda: not any(worker.is_alive() for worker in workers))
    assert list(batches) == []
    assert_rows(loader, 20, 2)


def test_an_iterator_without_workers_has_no_list_of_them():
    assert not hasattr(iter(shmloader.DataLoader(range(2))), "_workers")


@pytest.mark.parametrize("typed", [False, True])
def test_a_collator_that_allocates_shared_memory_uses_none_of_torchs(typed):
    def collate(samples):
        first, count = samples[0], sum(sample.numel() for sample in samples)
        if typed:
            storage = first._typed_storage()._new_shared(count, device=first.device)
        else:
            storage = first.untyped_storage()._new_shared(count * first.element_size())
        out = first.new(storage).resize_(len(samples), *first.shape)
        assert not out.is_shared()
        return torch.stack(samples, out=out)

    assert_rows(shmloader.DataLoader(Rows(8), 4, num_workers=1, collate_fn=collate), 2, 4)
    assert torch.UntypedStorage._new_shared(8).is_shared()
