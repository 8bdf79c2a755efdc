"""The recipes as DALI graphs for the CPU. DALI rewrites each `if` on a random value as a branch."""

from typing import Any

from nvidia.dali import fn, types
from nvidia.dali.auto_aug import rand_augment, trivial_augment

from bench.images.recipes import CROPS, JITTER, MEAN, STD, Crop

_RATIO = [3 / 4, 4 / 3]


def outputs(recipe: str, root: str) -> Any:
    files, labels = fn.readers.file(file_root=root, random_shuffle=True, initial_fill=32)
    if recipe in CROPS:
        whole = fn.decoders.image(files)
        return (*[_view(whole, crop) for crop in CROPS[recipe]], labels)
    if recipe == "validation":
        return _to_input(fn.resize(fn.decoders.image(files), resize_shorter=256), 224, 0), labels
    side = 176 if recipe == "trivial_augment" else 224
    images = fn.decoders.image_random_crop(files, random_area=[0.08, 1], random_aspect_ratio=_RATIO)
    kernel = types.INTERP_CUBIC if recipe == "deit" else types.INTERP_LINEAR
    images = fn.resize(images, size=[side, side], interp_type=kernel)
    # Erasing is left out, in DALI's favour.
    if recipe == "own_dataset":
        images = _jitter(images, 0.3, 0.3, 0.3, 0.0)
    elif recipe == "deit":
        images = rand_augment.rand_augment(images, n=2, m=9, shape=[side, side])
    elif recipe == "trivial_augment":
        images = trivial_augment.trivial_augment_wide(images, shape=[side, side])
    return _to_input(images, side, fn.random.coin_flip()), labels


def _view(images: Any, crop: Crop) -> Any:
    images = fn.random_resized_crop(
        images, size=crop.side, random_area=crop.area, interp_type=types.INTERP_CUBIC
    )
    if fn.random.coin_flip(probability=0.8):
        images = _jitter(images, *JITTER)
    if fn.random.coin_flip(probability=0.2):
        images = fn.saturation(images, saturation=0)
    if fn.random.coin_flip(probability=crop.blur):
        images = fn.gaussian_blur(images, sigma=fn.random.uniform(range=[0.1, 2.0]))
    if crop.solarise:  # noqa: SIM102, as the outer test is Python's and the inner one DALI's
        if fn.random.coin_flip(probability=crop.solarise):
            levels = [level if level < 128 else 255 - level for level in range(256)]
            images = fn.lookup_table(
                images, keys=list(range(256)), values=levels, dtype=types.UINT8
            )
    return _to_input(images, crop.side, fn.random.coin_flip())


def _jitter(images: Any, brightness: float, contrast: float, saturation: float, hue: float) -> Any:
    def around(centre: float, spread: float) -> Any:
        return fn.random.uniform(range=[centre - spread, centre + spread]) if spread else centre

    return fn.color_twist(
        images,
        brightness=around(1.0, brightness),
        contrast=around(1.0, contrast),
        saturation=around(1.0, saturation),
        hue=around(0.0, 360 * hue),
    )


def _to_input(images: Any, side: int, mirror: Any) -> Any:
    levels = {"mean": [255 * x for x in MEAN], "std": [255 * x for x in STD]}
    return fn.crop_mirror_normalize(images, crop=(side, side), mirror=mirror, **levels)
