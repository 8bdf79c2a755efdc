"""Builds a revision in a folder, and imports the shmloader of either side."""

import importlib
import subprocess
import sys
from pathlib import Path
from typing import Any

CHECKOUT = Path(__file__).resolve().parents[2]


def build(revision: str, folder: Path) -> None:
    archive = subprocess.run(["git", "archive", revision], cwd=CHECKOUT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(f"git cannot export {revision!r}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    # Compiled beforehand, or each round would do it again.
    for step in (["setup.py", "build_ext", "--inplace"], ["-m", "compileall", "shmloader"]):
        done = subprocess.run([sys.executable, *step], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{revision} does not build:\n{done.stdout}{done.stderr}")


def import_from(root: Path) -> Any:
    """In place of the shmloader that is imported. Call it in a process that is forked for that."""
    for name in [name for name in sys.modules if name.partition(".")[0] == "shmloader"]:
        del sys.modules[name]
    sys.path.insert(0, str(root))
    package = importlib.import_module("shmloader")
    if not Path(str(package.__file__)).is_relative_to(root):
        raise RuntimeError(f"imported {package.__file__}, and not the shmloader in {root}")
    return package
