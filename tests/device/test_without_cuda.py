import copy
import pickle

import pytest
import torch

import shmloader
from shmloader._runtime.pool.pool import Poller
from shmloader._transport.codec import Codec
from tests.support import Rows, assert_rows


def test_cpu():
    assert_rows(shmloader.DataLoader(Rows(4), 2, num_workers=1, device="cpu"), 2, 2)


@pytest.mark.parametrize("clone", [copy.copy, lambda loader: pickle.loads(pickle.dumps(loader))])
def test_auto_stays_open_in_a_copy(clone):
    loader = clone(shmloader.DataLoader(Rows(4), 2, device="auto"))
    assert vars(loader)["device"] == "auto"  # from which Lightning rebuilds it in each rank
    assert loader.device.type == ("cuda" if torch.cuda.is_available() else "cpu")


def test_a_subclass_may_have_a_device_of_its_own():
    class Loader(shmloader.DataLoader):
        def __init__(self, dataset):
            self.device = "auto"
            super().__init__(dataset, 2)

    loader = Loader(Rows(4))
    assert loader.device == "auto"
    assert_rows(loader, 2, 2)


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine without a GPU")
def test_the_warning_about_pinning_points_at_the_users_line():
    with pytest.warns(UserWarning, match="no accelerator") as caught:
        iter(shmloader.DataLoader(Rows(4), pin_memory=True))
    assert caught[0].filename == __file__


def test_a_batch_that_is_being_decoded_as_its_epoch_ends_is_not_discarded_too(monkeypatch):
    """The staging thread can meet that. Either would release a worker's GPU tensor."""
    decode, opened, discarded = Codec.decode, [], []

    def decode_as_the_epoch_ends(codec, layout, *more):
        opened.append(layout)
        pool.end(epoch)
        return decode(codec, layout, *more)

    with shmloader.DataLoader(Rows(4), 2, num_workers=1, persistent_workers=True) as loader:
        batches = iter(loader)
        pool = loader._engine._workers.persistent.pool
        while len(pool.results) < 2:
            pool.poll(Poller(), 1)
        first, second = pool.results.values()
        epoch = first.task.epoch
        monkeypatch.setattr(Codec, "decode", decode_as_the_epoch_ends)
        monkeypatch.setattr(Codec, "discard", lambda _, layout: discarded.append(id(layout)))
        assert_rows([pool.decode(first)], 1, 2)
        assert discarded == [id(second.payload)]
        with pytest.raises(RuntimeError, match="epoch has ended"):
            pool.decode(second)
        assert len(opened) == 1
    del batches
