"""Real libraries give the same batches and weights after `enable()`, through shared memory."""

import pytest

from bench.libraries.catalogue import LIBRARIES
from tests.support import run_script

SMALL_SHM = "mount -t tmpfs -o size=64m tmpfs /dev/shm"


@pytest.mark.parametrize("name", LIBRARIES)
def test_library(name, tmp_path):
    run_script(tmp_path, f"from tests.libraries import checks; checks.everything({name!r})")


def test_monais_thread_workers_stay_on_torch(tmp_path):
    run_script(tmp_path, "from tests.libraries import checks; checks.monais_threads()")


def test_torch_geometric_in_a_dev_shm_of_64_mb(tmp_path):
    source = "from tests.libraries import checks; checks.large_graphs({})"
    expected = run_script(tmp_path, source.format(False))
    with pytest.raises(AssertionError, match=r"shared memory|No space left"):
        run_script(tmp_path, source.format(False), SMALL_SHM)
    assert run_script(tmp_path, source.format(True), SMALL_SHM) == expected
