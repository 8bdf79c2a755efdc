"""albumentations gives each transform generators of its own, which every worker would clone."""

import os

import numpy as np
import pytest

import shmloader
from tests.seeding.common import only_at_length, seeded_loader
from tests.support import seed_everything

pytestmark = only_at_length
IMAGE = np.random.default_rng(0).integers(0, 256, (48, 48, 3), np.uint8)


class Pictures:
    def __init__(self, seed=None):
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks the network
        import albumentations as a

        noise = a.OneOf([a.GaussNoise(), a.MultiplicativeNoise(elementwise=True)], p=1)
        self.transform = a.Compose([a.RandomCrop(32, 32), a.HorizontalFlip(), noise], seed=seed)

    def __len__(self):
        return 24

    def __getitem__(self, index):
        return self.transform(image=IMAGE)["image"]


def pictures(batches):
    return [np.asarray(picture).tobytes() for batch in batches for picture in batch]


def two_epochs(loader):
    return pictures(loader) + pictures(loader)


@pytest.mark.filterwarnings("ignore::shmloader.DataWarning")
def test_it_repeats_itself_under_torchs_seeding():
    assert len(set(two_epochs(shmloader.DataLoader(Pictures(), 4, num_workers=2)))) == 12


@pytest.mark.parametrize("seed", [None, 7])
@pytest.mark.parametrize(
    ("batch_size", "workers", "options"),
    [(4, 2, {}), (5, 3, {}), (8, "auto", {}), (4, 1, {"multiprocessing_context": "spawn"})],
)
def test_each_sample_has_its_own_augmentation(seed, batch_size, workers, options):
    expected = two_epochs(seeded_loader(Pictures(seed), 1, 0))
    assert len(set(expected)) == 48
    assert two_epochs(seeded_loader(Pictures(seed), batch_size, workers, **options)) == expected


@pytest.mark.filterwarnings("ignore::shmloader.DataWarning")
@pytest.mark.parametrize("seeding", ["worker", "sample"])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_resume_goes_on_with_its_augmentations(seeding, workers):
    def make():
        seed_everything(0)
        return shmloader.DataLoader(Pictures(7), 4, num_workers=workers, seeding=seeding)

    loader = make()
    batches = iter(loader)
    for _ in range(3):
        next(batches)
    state, expected = loader.state_dict(), pictures(batches)
    resumed = make()
    resumed.load_state_dict(state)
    assert pictures(resumed) == expected
