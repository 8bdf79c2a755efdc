"""states-v1.json has states as they were first written, each with the indices that followed it.

It is never regenerated: a stored state must go on in the same order in every release.
"""

import json
import zlib
from pathlib import Path

import pytest

from shmloader import BudgetSampler, Loader, MixedSampler, Packed

LENGTHS = [1 + number * number % 97 for number in range(600)]
SAMPLERS = {
    "MixedSampler": lambda **ranks: MixedSampler(
        [5, 70, 10**10], [0.2, 0.5, 0.3], num_samples=101, seed=3, **ranks
    ),
    "BudgetSampler": lambda **ranks: BudgetSampler(LENGTHS, 400, seed=3, **ranks),
}


def rest_of(kind, state):
    """What one of four ranks gets from the state on, in that epoch and at the start of the next."""
    sampler = SAMPLERS[kind](rank=1, world_size=4)
    sampler.load_state_dict(state)
    rest = list(sampler)
    sampler.set_epoch(sampler.epoch + 1)
    return rest + list(sampler)[:5]


def checksum_of_rows(split):
    packed = Packed([[n] * length for n, length in enumerate(LENGTHS)], 128, split=split, seed=3)
    packed.set_epoch(2)
    (batch,) = Loader(packed, len(packed))
    return zlib.crc32(batch["input_ids"].astype("<i8").tobytes())


@pytest.fixture(scope="module")
def stored():
    return json.loads(Path(__file__).with_name("states-v1.json").read_text())


@pytest.mark.parametrize("kind", SAMPLERS)
def test_a_stored_state_goes_on_as_it_did(stored, kind):
    assert rest_of(kind, stored[kind]["state"]) == stored[kind]["rest"]


def test_the_rows_that_a_state_counts_never_change(stored):
    assert [checksum_of_rows(split) for split in (True, False)] == stored["Packed"]
