"""A step that torchvision answers with a new image must not hand back the user's own."""

from PIL import Image
from torchvision import transforms

import shmloader
from tests.support import Computed


def test_padding_by_nothing_gives_a_copy():
    cached, pad = Image.new("RGB", (8, 8)), transforms.Compose([transforms.Pad(0)])
    dataset = Computed(4, lambda _: (Image.new("L", (1, 1)), pad(cached) is cached)[1])
    assert list(shmloader.DataLoader(dataset, None)) == [False] * 4
