"""A dataset that a spawned worker can import quickly."""

import random

import numpy as np

from tests.cache.common import encoded, opened

COUNT = 24


class Photos:
    """Random crops of encoded files, a third of which only Pillow decodes."""

    def __init__(self):
        names = "JPEG", "PNG", "WEBP"
        self.files = [encoded(names[seed % 3], seed=seed) for seed in range(COUNT)]

    def __len__(self):
        return COUNT

    def __getitem__(self, index):
        left, top = random.randrange(8), random.randrange(8)
        image = opened(self.files[index]).convert("RGB").crop((left, top, left + 48, top + 40))
        return np.array(image.resize((16, 16)))
