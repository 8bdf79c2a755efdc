"""Pillow-SIMD rounds otherwise than Pillow. `make test-pillow-simd` runs this with it."""

import io

import PIL
import pytest
from PIL import Image, ImageEnhance
from torchvision import transforms as v1

from shmloader._accel import fast_paths
from shmloader._accel.ops import DIFFERS
from shmloader._accel.scope import Scope
from tests.vision.comparing import outcome, ran
from tests.vision.pictures import encode, noise

pytestmark = pytest.mark.skipif("post" not in PIL.__version__, reason="needs Pillow-SIMD")

STEPS = {
    "grey": lambda image: image.convert("L"),
    "contrast": lambda image: ImageEnhance.Contrast(image).enhance(1.2),
    "resize": v1.Resize(100),
    "jitter": v1.ColorJitter(0.4, 0.4, 0.4),
    "policy": v1.RandAugment(4),
}


@pytest.mark.parametrize("name", STEPS)
def test_a_step_that_it_computes_otherwise_is_left_to_it(name):
    def run():
        return [transform(Image.open(io.BytesIO(data)).convert("RGB")) for data in files]

    files = [encode(noise(224, 224, seed)) for seed in range(8)]
    transform = v1.Compose([STEPS[name], v1.ToTensor()])
    assert outcome(lambda: Scope(True).run(run)) == outcome(run)
    counts = fast_paths.take()
    assert "ToTensor" in ran(counts) and DIFFERS in {reason for _, reason in counts}
