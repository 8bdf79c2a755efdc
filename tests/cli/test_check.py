from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image

from shmloader.cli._measuring.check import first_difference, leaves


@dataclass(slots=True)
class Slotted:
    value: object


class Cyclic:
    def __init__(self, value):
        self.value = value
        self.itself = self


def compare(expected, actual):
    return first_difference(list(leaves(expected, "batch")), list(leaves(actual, "batch")))


MAKERS = {
    "bfloat16": lambda x: torch.full((2, 3), x, dtype=torch.bfloat16),
    "scalar tensor": torch.tensor,
    "strided": lambda x: (torch.arange(6) * x)[::2],
    "sparse": lambda x: (torch.eye(2) * x).to_sparse(),
    "conjugate": lambda x: torch.tensor([x * 1j]).conj(),
    "nan": lambda x: np.array([np.nan, x]),
    "dates": lambda x: np.array([x], "datetime64[D]"),
    "objects": lambda x: np.array([[x], "a"], object),
    "image": lambda x: Image.new("L", (2, 2), x),
    "nested": lambda x: {"a": [(None, f"text {x}")], "b": torch.empty(0), "c": []},
    "set": lambda x: {x, "a"},
    "slots": lambda x: Slotted(torch.tensor([x])),
    "cycle": Cyclic,
    "range": range,
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_equal_values_match_and_others_do_not(make):
    assert compare(make(1), make(1)) is None
    assert "has other values" in compare(make(1), make(2))


@pytest.mark.parametrize(
    ("expected", "actual", "difference"),
    [
        ([1], (1,), "batch is tuple, not list"),
        ([1, 2], [1], "found nothing in place of batch[1]"),
        ({"a": 1}, {"b": 1}, "found batch['b'] in place of batch['a']"),
        (np.zeros(2, "i4"), np.zeros(2, "f4"), "is ndarray float32 (2,), not ndarray int32 (2,)"),
        (torch.zeros(2, 3), torch.zeros(3, 2), "(3, 2), not Tensor torch.float32 (2, 3)"),
    ],
)
def test_a_difference_of_form_is_named(expected, actual, difference):
    assert difference in compare(expected, actual)
