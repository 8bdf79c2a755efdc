"""Hugging Face's datasets, map-style and streaming."""

import itertools

import pytest
from torch.utils import data

import shmloader
from shmloader._fetch.dataset_state import keeps_state
from tests.integrations.common import assert_carried
from tests.support import DieOnce, assert_same, seed_everything

datasets = pytest.importorskip("datasets")
pytestmark = pytest.mark.filterwarnings("ignore:shmloader replays")


def table():
    columns = {"id": range(24), "text": [f"row {n}" for n in range(24)]}
    return datasets.Dataset.from_dict({**columns, "x": [[n / 2] * 3 for n in range(24)]})


def stream(shuffle=False, hook=None):
    dataset = table().to_iterable_dataset(num_shards=4)
    dataset = dataset.shuffle(seed=1, buffer_size=5) if shuffle else dataset
    return dataset.map(lambda row: (hook and hook(row["id"])) or row)


def epochs(loader, first=0, set_epoch=True):
    for epoch in range(first, 3):
        if set_epoch:
            loader.dataset.set_epoch(epoch)
        yield from loader


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


@pytest.mark.parametrize("form", [None, "torch", "numpy"])
def test_map_style_gives_torchs_batches_and_resumes(form):
    def make(kind=shmloader.DataLoader):
        seed_everything(1)
        return kind(table().with_format(form), 5, shuffle=True, num_workers=2)

    expected, loader = list(make(data.DataLoader)), make()
    first = list(itertools.islice(loader, 2))
    state, resumed = loader.state_dict(), make()
    resumed.load_state_dict(state)
    assert_same([*first, *resumed], expected)
    assert_carried(resumed.stats(), 3)


@pytest.mark.parametrize("persistent", [False, True])
def test_streaming_gives_torchs_batches_and_follows_set_epoch(persistent):
    options = {"batch_size": 3, "num_workers": 2, "persistent_workers": persistent}
    loader = shmloader.DataLoader(stream(shuffle=True), **options)
    got = list(epochs(loader))
    assert_same(got, list(epochs(data.DataLoader(stream(shuffle=True), **options))))
    assert sorted(itertools.chain(*ids(got[:8]))) == list(range(24))
    assert ids(got[:8]) != ids(got[8:16])
    assert_carried(loader.stats(), 24)


@pytest.mark.parametrize("set_epoch", [False, True])
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_streaming_resumes(workers, persistent, shuffle, set_epoch):
    def make():
        options = {"num_workers": workers, "persistent_workers": persistent}
        return shmloader.DataLoader(stream(shuffle), 3, **options)

    loader = make()
    steps = [(batch, loader.state_dict()) for batch in epochs(loader, 0, set_epoch)]
    for step in (2, 7, 8):
        resumed = make()
        resumed.load_state_dict(steps[step][1])
        got = ids(epochs(resumed, step // 8, set_epoch))
        assert got == ids(batch for batch, _ in steps[step + 1 :]), f"after step {step}"
        if workers:
            assert_carried(resumed.stats(), len(got))


def test_the_numpy_loader_keeps_the_rows_of_a_shuffle_buffer_too():
    expected = ids(shmloader.Loader(stream(shuffle=True), 3))
    first, second = (shmloader.Loader(stream(shuffle=True), 3) for _ in range(2))
    seen = ids(itertools.islice(first, 2))
    second.load_state_dict(first.state_dict())
    assert seen + ids(second) == expected


def test_a_stream_whose_steps_cannot_be_read_is_replayed_with_a_warning(monkeypatch):
    dataset = stream()
    monkeypatch.delattr(datasets.iterable_dataset, "BufferShuffledExamplesIterable")
    with pytest.warns(RuntimeWarning, match="cannot tell .*BufferShuffledExamplesIterable"):
        assert not keeps_state(dataset)


@pytest.mark.filterwarnings("ignore:.*worker")
@pytest.mark.parametrize("set_epoch", [False, True])
@pytest.mark.parametrize("batch", [0, 4])
def test_streaming_survives_a_killed_worker(batch, set_epoch, tmp_path):
    options = {"batch_size": 3, "num_workers": 2, "persistent_workers": True}
    expected = ids(epochs(data.DataLoader(stream(), **options), 0, set_epoch))
    loader = shmloader.DataLoader(stream(hook=DieOnce(tmp_path, expected[batch][1])), **options)
    assert ids(epochs(loader, 0, set_epoch)) == expected
    assert loader.stats()["restarts"] == 1
    assert_carried(loader.stats(), 24)


def test_a_shuffle_buffer_that_dies_with_its_worker_is_not_lost_in_silence(tmp_path):
    loader = shmloader.DataLoader(stream(True, DieOnce(tmp_path, 9)), 3, num_workers=2)
    with pytest.raises(RuntimeError, match="not restarted"):
        list(loader)


def test_a_worker_init_fn_reaches_the_streaming_dataset():
    def choose_epoch(_):
        data.get_worker_info().dataset.set_epoch(2)

    options = {"batch_size": 3, "num_workers": 2, "worker_init_fn": choose_epoch}
    got, expected = (
        kind(stream(True), **options) for kind in (shmloader.DataLoader, data.DataLoader)
    )
    assert ids(got) == ids(expected)
    assert_carried(got.stats(), 8)
