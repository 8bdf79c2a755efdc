"""Builds dist/: an sdist, and from it a wheel that carries libjpeg-turbo and its licence."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"

# The notice comes from the build machine, so that it is that of the very version in the wheel.
SYSTEM_NOTICES = (
    "usr/share/doc/libjpeg62-turbo/copyright",  # Debian
    "usr/share/doc/libjpeg-turbo8/copyright",  # Ubuntu
    "usr/share/licenses/libjpeg-turbo*/*",  # Fedora, manylinux, Arch
    "usr/share/doc/libjpeg-turbo*/README.ijg",
)
ACKNOWLEDGEMENT = (
    "This wheel carries libjpeg-turbo, under the terms below.\n"
    "This software is based in part on the work of the Independent JPEG Group.\n"
)


def run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def libjpeg_notice() -> str:
    if named := os.environ.get("LIBJPEG_NOTICE"):
        files = [Path(named)]
    else:
        files = [path for pattern in SYSTEM_NOTICES for path in sorted(Path("/").glob(pattern))]
    if not files:
        sys.exit(
            "Found no licence of libjpeg-turbo. Install it, or set LIBJPEG_NOTICE to the file."
        )
    return "\n".join([ACKNOWLEDGEMENT, *(path.read_text(encoding="utf-8") for path in files)])


def main() -> None:
    notice = libjpeg_notice()
    with TemporaryDirectory() as folder:
        built, repaired, unpacked = (Path(folder, name) for name in ("built", "repaired", "files"))
        run("build", "--outdir", built, ROOT)
        run("auditwheel", "repair", "--wheel-dir", repaired, only(built, "*.whl"))
        run("wheel", "unpack", "--dest", unpacked, only(repaired, "*.whl"))
        contents = only(unpacked, "*")
        if not any(contents.glob("shmloader.libs/libjpeg*")):
            sys.exit("The wheel has no libjpeg-turbo. Install its headers (libjpeg-dev) and retry.")
        licences = only(contents, "*.dist-info") / "licenses"
        (licences / "LICENSE.libjpeg-turbo").write_text(notice, encoding="utf-8")

        DIST.mkdir(exist_ok=True)
        for stale in DIST.glob("shmloader-*"):
            stale.unlink()
        run("wheel", "pack", "--dest-dir", DIST, contents)
        shutil.copy(only(built, "*.tar.gz"), DIST)
    print(*sorted(DIST.glob("shmloader-*")), sep="\n")


if __name__ == "__main__":
    main()
