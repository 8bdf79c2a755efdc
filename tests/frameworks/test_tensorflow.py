import numpy as np
import pytest
import tensorflow as tf

from tests.frameworks.common import check_shared_and_kept, loader, stream


@pytest.mark.parametrize("source", [loader, stream])
def test_batches_are_not_copied_over_dlpack(source):
    check_shared_and_kept(
        source(multiprocessing_context="forkserver"),
        lambda rows: tf.experimental.dlpack.from_dlpack(rows.__dlpack__()),
        lambda tensor: np.from_dlpack(tensor).ctypes.data,
        lambda tensor: (tensor + 0).numpy(),
    )
