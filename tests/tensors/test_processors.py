"""transformers' image processors give their own tensors."""

import io

import pytest
import torch
from PIL import Image

from tests.tensors.common import assert_alike
from tests.vision.pictures import encode, noise

transformers = pytest.importorskip("transformers")
backends = pytest.importorskip("transformers.image_processing_backends")

FILES = [
    encode(noise(90, 120)),
    encode(noise(70, 60), mode="L"),
    encode(noise(50, 60), "PNG", "RGBA"),
    encode(noise(50, 60), "PNG", transparency=(255, 255, 255)),
]
STEPS = {"image processor: to tensor", "tensor resize", "image processor: normalize"}


def process(processor, options):
    images = [Image.open(io.BytesIO(data)) for data in FILES]
    return processor(images, do_convert_rgb=True, **options)["pixel_values"]


@pytest.mark.parametrize("native", [True, "verify"])
@pytest.mark.parametrize("model", ["ViT", "CLIP"])
@pytest.mark.parametrize(
    "options", [{"return_tensors": "pt"}, {"do_rescale": False}, {"disable_grouping": False}]
)
def test_a_processor_gives_its_own_pixel_values(model, options, native):
    processor = getattr(transformers, f"{model}ImageProcessor")()
    assert assert_alike(process, processor, options, native=native) >= STEPS


def test_a_models_own_normalising_is_called():
    class Centred(transformers.ViTImageProcessor):
        def normalize(self, image, *arguments, **options):
            return image - torch.mean(image)

    ran = assert_alike(process, Centred(), {})
    assert ran & STEPS == STEPS - {"image processor: normalize"}
