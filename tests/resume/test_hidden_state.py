"""What a state leaves out may show in no batch near the checkpoint, but only much later."""

import itertools
import random

import numpy as np
import pytest

import shmloader
from tests.model import awkward_streams as awkward
from tests.resume.test_checks import flat
from tests.resume.test_exact import stored


class DropsDuplicates(awkward.Wrapper):
    def __iter__(self):
        seen = set()
        for item in self.sources[0]:
            if item % 380 not in seen:
                seen.add(item % 380)
                yield item


class Sliced(awkward.Wrapper):
    def __iter__(self):
        return itertools.islice(self.sources[0], 350)


class Limited(awkward.Wrapper):
    limit = 350

    def __iter__(self):
        for count, item in enumerate(self.sources[0]):
            if count >= self.limit:
                return
            yield item


class MixesInRarely(awkward.Wrapper):
    def __iter__(self):
        chance = np.random.default_rng(1)  # its first hit comes late
        for item in self.sources[0]:
            yield -item if chance.random() < 0.005 else item


class ManyBuckets(awkward.Wrapper):
    def __iter__(self):
        buckets = {length: [] for length in range(40)}
        for item in self.sources[0]:
            if item % 97 < 2:
                buckets[item % 40].append(item)
            else:
                yield item
        yield from itertools.chain(*buckets.values())


class SavesOnlyThisEpoch:
    epoch, order = 0, None

    def __iter__(self):
        self.epoch += 1
        self.order = self.order or random.Random(self.epoch).sample(range(400), 400)
        while self.order:
            yield self.order.pop()

    def state_dict(self):
        return list(self.order or ())

    def load_state_dict(self, state):
        self.order = list(state)


class Careful(awkward.Skips):
    """Its state is whole, and it has the same kinds of locals."""

    def __iter__(self):
        start, self.start = self.start, 0
        order, known = self.order(), {1, 2}
        random.Random(0).shuffle(order)
        for count, item in enumerate(itertools.islice(order, start, 390)):
            chance = random.Random(item)
            if count == 0 or count % 100 == 1:
                print(count, item in known)
            self.position = start + count + 1
            yield item + chance.randrange(2)


def resumed_and_undisturbed(make, workers, epochs_before=0):
    options = {"num_workers": workers, "persistent_workers": bool(workers), "snapshot_every": 1}
    with (
        shmloader.Loader(make(), 5, **options) as first,
        shmloader.Loader(make(), 5, **options) as second,
    ):
        for _ in range(epochs_before):
            list(first)
        batches = iter(first)
        list(itertools.islice(batches, 53))
        second.load_state_dict(stored(first.state_dict()))
        return flat([*second, *second]), flat([*batches, *first])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize(
    ("wrapper", "finding"),
    [
        (DropsDuplicates, "the size of .*seen"),
        (Sliced, "the count of iterator"),
        (Limited, "the count of .*count"),
        (MixesInRarely, "the state of .*chance"),
        (ManyBuckets, "buckets.* held"),
    ],
)
def test_it_is_replayed(wrapper, finding, workers):
    with pytest.warns(RuntimeWarning, match=f"replayed 53 batches.*{finding}"):
        resumed, undisturbed = resumed_and_undisturbed(lambda: wrapper(awkward.Skips()), workers)
    assert resumed == undisturbed


@pytest.mark.parametrize("workers", [0, 1])
def test_a_count_of_epochs_that_only_the_next_one_shows_is_named(workers):
    with pytest.raises(ValueError, match=r"dataset\.epoch fell short by 2"):
        resumed_and_undisturbed(SavesOnlyThisEpoch, workers, 2)


@pytest.mark.filterwarnings("error:shmloader")
@pytest.mark.parametrize("make", [Careful, awkward.Whole])
def test_a_whole_state_is_not_replayed(make):
    resumed, undisturbed = resumed_and_undisturbed(make, 0, 1)
    assert resumed == undisturbed
