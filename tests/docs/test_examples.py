"""The scripts in examples/. The one for MXNet runs in tests/frameworks."""

import re
import subprocess
import sys

import pytest

from tests.support import ROOT, SHARED, script_environment
from tests.vision.pictures import make_folder


def run_example(name, *arguments, cwd):
    command = [sys.executable, ROOT / "examples" / name, *arguments]
    result = subprocess.run(
        command, cwd=cwd, env=script_environment(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.long
def test_training_on_images_gives_torchs_losses(tmp_path):
    folder = SHARED / "data" / "flowers"
    folder = folder if folder.is_dir() else make_folder(tmp_path / "images")
    printed = run_example("train_images.py", folder, "--epochs=2", "--compare", cwd=tmp_path)
    assert "losses are equal" in printed


@pytest.mark.long
def test_deepar_trains_with_both_loaders(tmp_path):
    pytest.importorskip("gluonts.torch")
    printed = run_example("gluonts_deepar.py", "--seeds=1", "--epochs=1", cwd=tmp_path)
    stock, ours = map(float, re.findall(r"MASE by seed: (\S+)", printed))
    assert ours == pytest.approx(stock, rel=0.5)
