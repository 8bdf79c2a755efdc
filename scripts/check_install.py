"""Installs shmloader outside the checkout, as its users do, and runs its commands there.

Each Python gets one environment with torch and one without. They are kept between runs, since
torch is gigabytes. The git source installs the last commit, not the working tree.

A Python is a command, or "conda:3.12" for conda-forge's, which needs micromamba, mamba or conda.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCES = ("wheel", "sdist", "git")
QUICK_BENCH = ("bench", "--json", "--rounds", "1", "--seconds", "0.02", "--batch-size", "4")
WHAT_IS_LOADED = """
import json, psutil, shmloader, shmloader.vision
decoders = shmloader.vision.backend()._asdict()
records = shmloader.SharedList(["a"] * 1000)
maps = [entry.path for entry in psutil.Process().memory_maps()]
print(json.dumps({"package": shmloader.__file__, "maps": maps, **decoders}))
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
    bundled = "libs/libjpeg", "LICENSE.libjpeg-turbo", "libs/libisal", "LICENSE.ISA-L"
    for part in (*bundled, "py.typed", "_core.pyi", ".abi3.so"):
        expect(any(part in name for name in names), f"the wheel lacks {part}")


def conda_python(name: str, work: Path, *packages: str) -> Path:
    prefix = work / name
    if not (prefix / "bin/python").exists():
        tool = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
        expect(tool is not None, "conda-forge's Python needs micromamba, mamba or conda on PATH")
        channel = "--override-channels", "--channel", "conda-forge"
        run(tool, "create", "--yes", "--prefix", prefix, *channel, *packages, cwd=ROOT)
    return prefix / "bin/python"


def environment(python: str, with_torch: bool, work: Path) -> Path:
    maker = "python"
    if python.startswith("conda:"):
        maker, wanted = python.split(":")
        python = str(conda_python(f"conda{wanted}", work, f"python={wanted}"))
    version = run(python, "-c", "import sys; print(*sys.version_info[:2], sep='.')", cwd=ROOT)
    venv = work / f"{maker}{version.strip()}-{'torch' if with_torch else 'bare'}"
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
    expect("ISA-L" in loaded["png"], f"PNGs are decoded by {loaded['png']}")
    expect(any("memfd:" in path for path in loaded["maps"]), "SharedList is not in a memfd")
    if source == "wheel":
        for library in ("libjpeg", "libisal"):
            own_copy = any(f"shmloader.libs/{library}" in path for path in loaded["maps"])
            expect(own_copy, f"the wheel does not use its own {library}")

    run(command, "doctor", cwd=venv)
    results = json.loads(run(command, *QUICK_BENCH, cwd=venv))
    expect(bool(results["machine"]["torch"]) == with_torch, "torch is not as the test assumes")
    for workload in results["workloads"]:
        errors = [row["error"] for row in workload["rows"] if row["error"]]
        expect(not errors, f"{workload['name']}: {errors}")


def check_free_threading_is_refused(work: Path) -> None:
    python = conda_python("conda-free-threaded", work, "python-freethreading", "pip")
    try:
        run(python, "-m", "pip", "install", "--no-deps", url("sdist"), cwd=work)
    except Failure as failure:
        expect("does not support free-threaded" in str(failure), f"another error: {failure}")
    else:
        raise Failure("it was installed")


def check_case(python: str, with_torch: bool, source: str, work: Path) -> None:
    if source == "wheel":
        check_wheel_contents()
    check_installation(environment(python, with_torch, work), source, with_torch)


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
    work = arguments.work.resolve()
    cases = {
        f"{python}, {torch} torch, from {source}": partial(
            check_case, python, torch == "with", source, work
        )
        for python in arguments.pythons
        for torch in arguments.torch
        for source in arguments.sources
    }
    if any(python.startswith("conda:") for python in arguments.pythons):
        cases["free-threaded Python is refused"] = partial(check_free_threading_is_refused, work)
    failures = 0
    for name, check in cases.items():
        print(f"{name}: ", end="", flush=True)
        try:
            check()
            print("ok")
        except Failure as failure:
            failures += 1
            print(f"FAILED\n{failure}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
