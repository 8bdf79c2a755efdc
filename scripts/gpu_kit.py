"""Packs the wheels that a GPU machine may lack, and runs the GPU's checks from them, offline.

`run` needs only the standard library, and changes nothing in the environment whose torch it uses.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
KIT = ROOT / "dist" / "gpu-kit"
SITE = ROOT / "build" / "gpu-site"
REQUIREMENTS = ROOT / "requirements" / "gpu.txt"
TOTAL_SECONDS, TEST_SECONDS = 450, 170


def wheel_of(name: str, folder: Path = KIT) -> Path:
    return max(folder.glob(f"{name}-*.whl"))


def pack(python_version: str) -> None:
    shutil.rmtree(KIT, ignore_errors=True)
    glibcs = "2014", *(f"_2_{minor}" for minor in range(17, 29))
    download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", KIT]
    download += [f"--python-version={python_version}"]
    download += [f"--platform=manylinux{glibc}_{platform.machine()}" for glibc in glibcs]
    ours = wheel_of("shmloader", ROOT / "dist")
    # The wheel is tagged with the oldest glibc that it runs on, which may be newer than those.
    download += [f"--platform={tag}" for tag in ours.stem.split("-")[-1].split(".")]
    subprocess.run([*download, "pip", ours, "-r", REQUIREMENTS], check=True)
    subprocess.run([*download, "--no-deps", "timm"], check=True)  # it would bring a torch
    print(f"{KIT}: {sum(path.stat().st_size for path in KIT.iterdir()) >> 20} MiB")


def install() -> None:
    """shmloader's wheel, what the environment lacks, and the tests, into one folder."""
    pip = [sys.executable, wheel_of("pip") / "pip", "--isolated", "install", "-q", "--no-index"]
    pip += ["--find-links", KIT, "--root-user-action=ignore", "--break-system-packages"]
    ours = wheel_of("shmloader")
    plan = subprocess.run(
        [*pip, "--dry-run", "--report=-", ours, "-r", REQUIREMENTS], stdout=subprocess.PIPE
    )
    if plan.returncode:
        version = platform.python_version().rpartition(".")[0]
        sys.exit(f"The kit does not suit this Python: run `make gpu-kit GPU_KIT_PYTHON={version}`.")
    lacking = {entry["metadata"]["name"] for entry in json.loads(plan.stdout)["install"]}
    shutil.rmtree(SITE, ignore_errors=True)
    names = sorted(lacking | {"shmloader", "timm"})
    subprocess.run([*pip, "--no-deps", "--no-compile", "--target", SITE, *names], check=True)
    for folder in "tests", "bench":
        shutil.copytree(ROOT / folder, SITE / folder)
    shutil.copy(ROOT / "pyproject.toml", SITE)
    for source in ROOT.glob("shmloader/**/*.py"):
        packed = SITE / source.relative_to(ROOT)
        if not packed.exists() or packed.read_bytes() != source.read_bytes():
            print(f"The kit's wheel, which is what runs, differs from {source}.", flush=True)
            break


def logged(arguments: list[object], log: Path, seconds: float, **variables: str) -> bool:
    """Runs Python in the folder, shows and saves its output as it comes, and says if it passed."""
    command = ["timeout", "--kill-after=5", f"{seconds:.0f}", sys.executable, "-u", *arguments]
    environment = os.environ | {"PYTHONPATH": str(SITE), **variables}
    with subprocess.Popen(["tee", log], stdin=subprocess.PIPE) as tee:
        done = subprocess.run(
            list(map(str, command)), cwd=SITE, env=environment, stdout=tee.stdin, stderr=tee.stdin
        )
    return done.returncode == 0


def run(device: str, results: Path, photos: Path | None) -> None:
    deadline = time.monotonic() + TOTAL_SECONDS
    check = f"import torch, torchvision; torch.ones(1, device={device!r})"
    if subprocess.run([sys.executable, "-c", check]).returncode:
        sys.exit(
            f"{sys.executable} needs torch, torchvision and a working {device} device. Name "
            "another Python in GPU_PYTHON, or rehearse with GPU_DEVICE=cpu."
        )
    install()
    results.mkdir(parents=True, exist_ok=True)
    # In a rehearsal, tests/device runs those in cuda/ over the stand-in.
    folder, kind = ("tests/device", "") if device == "cpu" else ("tests/device/cuda", "gpu")
    # Without capture, a failure's traceback is saved even if time runs out later.
    tests = ["-m", "pytest", "-v", "--capture=no", "--timeout=90", folder]
    variables = {"SHMLOADER_TEST_CUDA": kind, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables["PYTEST_PLUGINS"] = "pytest_timeout"  # and none of the machine's own
    passed = logged(tests, results / "tests.log", TEST_SECONDS, **variables)
    left = deadline - time.monotonic()
    bench = ["-m", "bench.gpu", "--device", device, "--results", results, "--seconds", left - 20]
    bench += ["--photos", photos] if photos else []
    # Should an import ask whether CUDA is available, the experiments' forks can still use it.
    passed &= logged(bench, results / "bench.log", left, PYTORCH_NVML_BASED_CUDA_CHECK="1")
    print(f"{'Passed' if passed else 'FAILED'}. The results are in {results}.")
    sys.exit(not passed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("pack").add_argument("--python-version", default="3.12")
    running = commands.add_parser("run")
    running.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    running.add_argument("--results", type=Path, default=ROOT / "build" / "gpu-results")
    running.add_argument("--photos", type=lambda text: Path(text).resolve())
    arguments = parser.parse_args()
    if arguments.command == "pack":
        pack(arguments.python_version)
    elif not any(KIT.glob("timm-*.whl")):  # the last that is packed
        sys.exit(
            f"{KIT} is missing. Run `make gpu-kit` where there is a network, and copy it here."
        )
    else:
        run(arguments.device, arguments.results.resolve(), arguments.photos)


if __name__ == "__main__":
    main()
