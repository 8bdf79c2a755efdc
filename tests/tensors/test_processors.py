"""transformers' image processors give their own tensors."""

import io

import numpy as np
import pytest
import torch
from PIL import Image

from tests.tensors.common import assert_alike
from tests.vision.pictures import encode, noise

transformers = pytest.importorskip("transformers")
pytest.importorskip("transformers.image_processing_backends")

FILES = [
    encode(noise(90, 120)),
    encode(noise(70, 60), mode="L"),
    encode(noise(50, 60), "PNG", "RGBA"),
    encode(noise(50, 60), "PNG", transparency=(255, 255, 255)),
]
TO_TENSOR, RESIZE, NORMALIZE, BATCH = (
    f"image processor: {step}" for step in ("to tensor", "resize", "normalize", "batch")
)
AS_TENSOR = {"return_tensors": "pt"}


def process(processor, options):
    images = [Image.open(io.BytesIO(data)) for data in FILES]
    values = processor(images, do_convert_rgb=True, **options)["pixel_values"]
    return type(values), torch.as_tensor(values) if type(values) is np.ndarray else values


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize(
    ("name", "options", "steps"),
    [
        ("ViTImageProcessor", AS_TENSOR, {TO_TENSOR, "tensor resize", BATCH}),
        ("ViTImageProcessor", {"do_rescale": False}, {NORMALIZE}),
        ("CLIPImageProcessor", AS_TENSOR, {TO_TENSOR, "tensor resize", BATCH}),
        ("CLIPImageProcessor", {"disable_grouping": False, **AS_TENSOR}, {NORMALIZE}),
        ("ViTImageProcessorPil", {"do_rescale": False, **AS_TENSOR}, {RESIZE, BATCH}),
        ("CLIPImageProcessorPil", {"return_tensors": "np"}, {RESIZE, BATCH}),
    ],
)
def test_a_processor_gives_its_own_pixel_values(name, options, steps, native):
    assert assert_alike(process, getattr(transformers, name)(), options, native=native) >= steps


def test_an_image_of_one_pixel_keeps_the_librarys_strides():
    processor = transformers.ViTImageProcessor()
    assert_alike(lambda: processor(Image.new("RGB", (1, 1), (9, 8, 7)))["pixel_values"])


@pytest.mark.parametrize("name", ["ViTImageProcessor", "ViTImageProcessorPil"])
def test_images_of_unequal_size_fail_as_in_the_library(name):
    processor = getattr(transformers, name)(do_resize=False)
    with pytest.raises(ValueError, match="Unable to convert"):
        process(processor, AS_TENSOR)
    assert BATCH not in assert_alike(process, processor, AS_TENSOR)


@pytest.mark.parametrize("name", ["ViTImageProcessor", "ViTImageProcessorPil"])
def test_a_models_own_normalising_is_called(name):
    class Centred(getattr(transformers, name)):
        def normalize(self, image, *arguments, **options):
            return image - image.mean()

    ran = assert_alike(process, Centred(), AS_TENSOR)
    assert ran & {TO_TENSOR, RESIZE}
    assert not ran & {NORMALIZE, BATCH}
