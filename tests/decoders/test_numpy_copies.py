"""np.ascontiguousarray gives numpy's own array, and copies views of images natively."""

import itertools

import numpy as np

from shmloader._accel import fast_paths
from shmloader._accel.compare import difference
from shmloader._accel.scope import Scope
from shmloader._image.png import noise


def is_taken(*arguments, **options):
    theirs = np.ascontiguousarray(*arguments, **options)
    fast_paths.take()
    with Scope(True).enter():
        ours = np.ascontiguousarray(*arguments, **options)
    assert difference(theirs, ours) is None
    assert all((ours is each) == (theirs is each) for each in arguments)
    return ("np.ascontiguousarray", "") in (fast_paths.take() or ())


def test_every_order_and_direction_of_an_images_axes():
    image = noise(230, 250, 4)
    for source in (image[..., :3].copy(), image[5:, 3:, 1:], image[..., :3].copy("F")):
        for steps in itertools.product((1, -1, 2), (1, -1, -2), (1, -1)):
            view = source[:: steps[0], :: steps[1], :: steps[2]]
            for axes in itertools.permutations(range(3)):
                is_taken(view.transpose(axes))
    image = image[..., :3].copy()
    for view in (np.rot90(image), image[:, ::-1], image[..., ::-1], image.transpose(2, 0, 1)[::-1]):
        assert is_taken(view)
    assert is_taken(np.broadcast_to(image[..., :1], image.shape))


def test_all_else_is_numpys():
    image = noise(120, 130, 3)
    view = image[:, ::-1]
    for array in (image, view[:9], view[..., 0], view.view(np.int8), view.view(np.recarray), [1]):
        assert not is_taken(array)
    assert not is_taken(view, np.float32)
    assert not is_taken(view, dtype=np.float32)
    assert not is_taken(a=view)
