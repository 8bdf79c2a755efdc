import jax
import numpy as np
import pytest

from tests.frameworks.common import check_shared_and_kept, loader, stream


@pytest.mark.parametrize("source", [loader, stream])
@pytest.mark.parametrize("convert", [jax.device_put, jax.dlpack.from_dlpack])
def test_batches_are_not_copied(source, convert):
    batches = source(multiprocessing_context="forkserver")
    check_shared_and_kept(batches, convert, lambda x: x.unsafe_buffer_pointer(), np.asarray)


def test_steps_that_run_behind_the_loop_see_their_own_batch():
    @jax.jit
    def slow_mean(rows):
        return jax.lax.fori_loop(0, 300, lambda _, x: jax.numpy.maximum(x, rows), rows).mean()

    with loader(multiprocessing_context="forkserver") as batches:
        means = [slow_mean(jax.device_put(batch)[0]) for batch in batches]
    assert np.allclose(means, np.arange(12) * 8 + 3.5)
