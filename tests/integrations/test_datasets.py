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


class Chain(data.IterableDataset):
    """Its state is that of the streams in its list."""

    def __init__(self, *streams):
        self.streams, self.current = list(streams), 0

    def __iter__(self):
        for self.current in range(self.current, len(self.streams)):  # noqa: B020
            yield from (
                {"id": 100 * self.current + row["id"]} for row in self.streams[self.current]
            )
        self.current = 0

    def state_dict(self):
        return [self.current, *(each.state_dict() for each in self.streams)]

    def load_state_dict(self, state):
        self.current = state[0]
        for each, own in zip(self.streams, state[1:], strict=True):
            each.load_state_dict(own)


@pytest.mark.filterwarnings("ignore:shmloader (worker|replayed)")
@pytest.mark.parametrize("wrap", [lambda stream: stream, Chain])
def test_a_shuffle_buffer_that_dies_with_its_worker_is_filled_again(wrap, tmp_path):
    expected = ids(data.DataLoader(wrap(stream(True)), 3, num_workers=1))
    dataset = wrap(stream(True, DieOnce(tmp_path, expected[5][0])))
    assert ids(shmloader.DataLoader(dataset, 3, num_workers=1)) == expected


@pytest.mark.filterwarnings("error:shmloader replayed")
@pytest.mark.parametrize("stop", [14, 26, 42, 54, 56])
def test_the_streams_in_a_wrapper_use_a_loaded_state_once_and_only_if_they_had_begun(stop):
    def make():
        rows = datasets.Dataset.from_dict({"id": range(112)})
        streams = (rows.to_iterable_dataset() for _ in "ab")
        return shmloader.DataLoader(Chain(*streams), 8, snapshot_every=1)

    first, second = make(), make()
    steps = [(batch, first.state_dict()) for batch in epochs(first, 0, False)]
    second.load_state_dict(steps[stop - 1][1])
    got = ids(epochs(second, (stop - 1) // 28, False))
    assert got == ids(batch for batch, _ in steps[stop:])


def test_a_worker_init_fn_reaches_the_streaming_dataset():
    def choose_epoch(_):
        data.get_worker_info().dataset.set_epoch(2)

    options = {"batch_size": 3, "num_workers": 2, "worker_init_fn": choose_epoch}
    got, expected = (
        kind(stream(True), **options) for kind in (shmloader.DataLoader, data.DataLoader)
    )
    assert ids(got) == ids(expected)
    assert_carried(got.stats(), 8)
