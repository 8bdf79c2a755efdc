"""The tasks that an async `__getitem__` starts draw from streams that belong to its sample."""

import asyncio
import random

import pytest

import shmloader

SIZE = 48


async def draw(index, delay=0):
    await asyncio.sleep(0.0005 * ((index + delay) % 3))
    return random.getrandbits(60)


async def directly(index):
    return [random.getrandbits(60), await draw(index), await draw(index), random.getrandbits(60)]


async def in_helpers(index):
    first = random.getrandbits(60)
    second = await asyncio.wait_for(asyncio.ensure_future(draw(index)), 30)
    return [first, second, await asyncio.create_task(draw(index)), random.getrandbits(60)]


def side_by_side(delay):
    async def load(index):
        asyncio.create_task(draw(index)).cancel()
        await asyncio.sleep(0)
        return await asyncio.gather(draw(index, delay), draw(index), draw(index, -delay))

    return load


def draws_of(load, **options):
    class Remote:
        def __len__(self):
            return SIZE

        async def __getitem__(self, index):
            return await load(index)

    loader = shmloader.Loader(Remote(), 8, collate_fn=list, seed=0, seeding="sample", **options)
    return [number for batch in loader for sample in batch for number in sample]


@pytest.mark.parametrize(("workers", "concurrency"), [(0, 2), (1, 32)])
def test_a_helper_draws_what_a_direct_await_would(workers, concurrency):
    assert draws_of(in_helpers, num_workers=workers, concurrency=concurrency) == draws_of(directly)


@pytest.mark.filterwarnings("error")
def test_helpers_side_by_side_draw_the_same_whichever_is_faster():
    found = draws_of(side_by_side(1))
    assert len(set(found)) == 3 * SIZE
    assert found == draws_of(side_by_side(2), concurrency=3)
