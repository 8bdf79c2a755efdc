"""Runs the tests in cuda/ through torch's real CUDA bindings, over the stand-in runtime."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.device import stand_in
from tests.support import ROOT, script_environment


@pytest.mark.timeout(600)
@pytest.mark.skipif(not stand_in.can_be_built(), reason="needs a CUDA wheel of torch")
def test_the_cuda_paths(tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-rs", Path(__file__).with_name("cuda")],
        cwd=ROOT,
        env=script_environment(**stand_in.build(tmp_path)),
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
