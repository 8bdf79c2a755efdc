"""Installs shmloader outside the checkout, as its users do, and runs its commands there.

Each Python gets one environment with torch and one without. They are kept between runs, since
torch is gigabytes. The git source installs the last commit, not the working tree.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("wheel", "sdist", "git")
QUICK_BENCH = ("bench", "--json", "--rounds", "1", "--seconds", "0.02", "--batch-size", "4")
WHAT_IS_LOADED = """
import json, psutil, shmloader, shmloader.vision
jpeg = shmloader.vision.backend().jpeg
maps = [entry.path for entry in psutil.Process().memory_maps()]
print(json.dumps({"package": shmloader.__file__, "jpeg": jpeg, "maps": maps}))
"""


class Failure(Exception):
    pass


def expect(condition: bool, otherwise: str) -> None:
    if not condition:
        raise Failure(otherwise)


def run(*command: object, cwd: Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = list(map(str, command))
    try:
        done = subprocess.run(words, cwd=cwd, env=environment, capture_output=True, text=True)
    except OSError as error:
        raise Failure(f"cannot run {words[0]}: {error.strerror}") from None
    expect(done.returncode == 0, f"{' '.join(words)}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def built(pattern: str) -> Path:
    found = list((ROOT / "dist").glob(pattern))
    expect(len(found) == 1, f"expected one dist/{pattern}; run make dist")
    return found[0]


def url(source: str) -> str:
    if source == "git":
        commit = run("git", "rev-parse", "HEAD", cwd=ROOT).strip()
        # pip 23, which Python 3.11 and 3.12 bring, refuses a URL with no host.
        return f"git+{ROOT.as_uri().replace('file://', 'file://localhost')}@{commit}"
    return built("*.whl" if source == "wheel" else "*.tar.gz").as_uri()


def check_wheel_contents() -> None:
    with zipfile.ZipFile(built("*-cp311-abi3-manylinux*.whl")) as wheel:
        names = wheel.namelist()
    for part in ("libs/libjpeg", "LICENSE.libjpeg-turbo", "py.typed", "_core.pyi", ".abi3.so"):
        expect(any(part in name for name in names), f"the wheel lacks {part}")


def environment(python: str, with_torch: bool, work: Path) -> Path:
    version = run(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')", cwd=ROOT)
    venv = work / f"python{version.strip()}-{'torch' if with_torch else 'bare'}"
    if not (venv / "bin/pip").exists():
        run(python, "-m", "venv", venv, cwd=ROOT)
    return venv


def check_installation(venv: Path, source: str, with_torch: bool) -> None:
    pip, python, command = (venv / "bin" / name for name in ("pip", "python", "shmloader"))
    run(pip, "uninstall", "--yes", "shmloader", cwd=venv)
    with suppress(Failure):  # pip's cache may be off
        run(pip, "cache", "remove", "shmloader", cwd=venv)  # or an earlier build would be reused
    run(pip, "install", f"shmloader{'[torch]' if with_torch else ''} @ {url(source)}", cwd=venv)

    loaded = json.loads(run(python, "-c", WHAT_IS_LOADED, cwd=venv))
    expect(loaded["package"].startswith(str(venv)), f"imported {loaded['package']}")
    expect("libjpeg-turbo" in loaded["jpeg"], f"JPEGs are decoded by {loaded['jpeg']}")
    if source == "wheel":
        own_copy = any("shmloader.libs/libjpeg" in path for path in loaded["maps"])
        expect(own_copy, "the wheel does not use its own libjpeg-turbo")

    run(command, "doctor", cwd=venv)
    results = json.loads(run(command, *QUICK_BENCH, cwd=venv))
    expect(bool(results["machine"]["torch"]) == with_torch, "torch is not as the test assumes")
    for workload in results["workloads"]:
        errors = [row["error"] for row in workload["rows"] if row["error"]]
        expect(not errors, f"{workload['name']}: {errors}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pythons", nargs="+", default=[sys.executable])
    parser.add_argument("--sources", nargs="+", choices=SOURCES, default=SOURCES)
    parser.add_argument(
        "--torch", nargs="+", choices=("without", "with"), default=("without", "with")
    )
    parser.add_argument(
        "--work", type=Path, default=Path(tempfile.gettempdir(), "shmloader-install")
    )
    arguments = parser.parse_args()
    cases = [
        (python, torch, source)
        for python in arguments.pythons
        for torch in arguments.torch
        for source in arguments.sources
    ]
    failures = 0
    for python, torch, source in cases:
        print(f"{python}, {torch} torch, from {source}: ", end="", flush=True)
        try:
            if source == "wheel":
                check_wheel_contents()
            venv = environment(python, torch == "with", arguments.work.resolve())
            check_installation(venv, source, torch == "with")
            print("ok")
        except Failure as failure:
            failures += 1
            print(f"FAILED\n{failure}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
