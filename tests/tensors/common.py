"""Random tensors, and the comparison of a call with and without the ops."""

import torch
from torch.utils._pytree import tree_flatten

from shmloader._accel import fast_paths
from shmloader._accel.scope import Visit
from tests.vision.pictures import noise, smooth


def side(random):
    return random.randint(100, 125) if random.random() < 0.85 else random.randint(1, 12)


def channels_last(images):
    return images.movedim(-3, -1).contiguous().movedim(-1, -3)


def with_margin(images):
    return torch.nn.functional.pad(images, [1, 2, 3, 4])


LAYOUTS = [
    lambda images: images.contiguous(),
    channels_last,
    lambda images: with_margin(images).contiguous()[..., 3:-4, 1:-2],
    lambda images: channels_last(with_margin(images))[..., 3:-4, 1:-2],
    lambda images: channels_last(torch.cat([images, images], -2))[..., : images.shape[-2], :],
    lambda images: channels_last(torch.cat([images, images], -3))[..., : images.shape[-3], :, :],
    lambda images: images.mT.contiguous().mT,
    lambda images: images[..., :1, :, :].expand(images.shape),
]


def picture(height, width, seed=0):
    return torch.tensor(noise(height, width, seed)).permute(2, 0, 1)


def random_images(random, channels=(3, 3, 3, 3, 1, 1, 4)):
    """Noise, gradients or flat patches; alone or several; in any layout."""
    kind, count = random.randrange(3), random.choice([0, 0, 0, 1, 2])
    pixels = (smooth if kind else noise)(side(random), side(random), random.randrange(99))
    pixels = torch.tensor(pixels // 64 * 37 + 50 if kind == 2 else pixels).permute(2, 0, 1)
    pixels = torch.cat([pixels, ~pixels])[: random.choice(channels)]
    layout = random.choice(LAYOUTS[:4] + LAYOUTS)
    if count == 1 and random.random() < 0.5:
        return layout(pixels)[None]
    return layout(torch.stack([pixels, pixels // 2][:count]) if count else pixels)


def outcome(function, *arguments):
    torch.manual_seed(5)
    try:
        result = function(*arguments)
    except Exception as error:
        result = type(error), str(error)
    return result, torch.get_rng_state()


def assert_alike(function, *arguments, native=True):
    """The same result or error, and the same draws. Returns the steps that ran natively."""
    inputs = [each for each in tree_flatten(arguments)[0] if torch.is_tensor(each)]
    before = [each.clone() for each in inputs]
    theirs, structure = tree_flatten(outcome(function, *arguments))
    fast_paths.take()
    with Visit(native):
        ours, our_structure = tree_flatten(outcome(function, *arguments))
    assert our_structure == structure
    for one, other in zip(theirs, ours, strict=True):
        assert type(one) is type(other)
        if torch.is_tensor(one):
            assert_same_tensor(one, other, inputs)
        else:
            assert one == other
    assert all(map(torch.equal, inputs, before))
    assert all(each.untyped_storage().resizable() for each in inputs)
    return {step for step, reason in fast_paths.take() or () if not reason}


def assert_same_tensor(theirs, ours, inputs):
    assert (theirs.dtype, theirs.shape, vars(theirs)) == (ours.dtype, ours.shape, vars(ours))
    assert theirs.clone().numpy().tobytes() == ours.clone().numpy().tobytes()
    assert theirs.stride() == ours.stride()
    assert theirs.untyped_storage().resizable() <= ours.untyped_storage().resizable()
    for memory in (each.untyped_storage().data_ptr() for each in inputs):
        shares = [each.untyped_storage().data_ptr() == memory for each in (theirs, ours)]
        assert shares[0] == shares[1]
