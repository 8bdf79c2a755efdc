"""Builds dist/: an sdist, and from it a wheel that carries its libraries and their licences."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
DIST = ROOT / "dist"


class Bundled(NamedTuple):
    name: str
    file: str  # how the name of its shared object begins
    headers: str  # Debian's package
    notice_variable: str  # names the licence file where it is somewhere unusual
    # The notice comes from the build machine, so that it is that of the very version in the wheel.
    system_notices: tuple[str, ...]
    acknowledgement: str = ""


BUNDLED = (
    Bundled(
        "libjpeg-turbo",
        "libjpeg",
        "libjpeg-dev",
        "LIBJPEG_NOTICE",
        (
            "usr/share/doc/libjpeg62-turbo/copyright",  # Debian
            "usr/share/doc/libjpeg-turbo8/copyright",  # Ubuntu
            "usr/share/licenses/libjpeg-turbo*/*",  # Fedora, manylinux, Arch
            "usr/share/doc/libjpeg-turbo*/README.ijg",
        ),
        "This software is based in part on the work of the Independent JPEG Group.\n",
    ),
    Bundled(
        "ISA-L",
        "libisal",
        "libisal-dev",
        "ISAL_NOTICE",
        ("usr/share/doc/libisal2/copyright", "usr/share/licenses/isa-l*/*"),
    ),
)


def run(module: str, *arguments: object) -> None:
    subprocess.run([sys.executable, "-m", module, *map(str, arguments)], check=True)


def only(folder: Path, pattern: str) -> Path:
    (path,) = folder.glob(pattern)
    return path


def notice(library: Bundled) -> str:
    if named := os.environ.get(library.notice_variable):
        files = [Path(named)]
    else:
        patterns = library.system_notices
        files = [path for pattern in patterns for path in sorted(Path("/").glob(pattern))]
    if not files:
        sys.exit(
            f"Found no licence of {library.name}. "
            f"Install it, or set {library.notice_variable} to the file."
        )
    heading = f"This wheel carries {library.name}, under the terms below.\n"
    texts = [path.read_text(encoding="utf-8") for path in files]
    return "\n".join([heading + library.acknowledgement, *texts])


def main() -> None:
    notices = {library: notice(library) for library in BUNDLED}
    with TemporaryDirectory() as folder:
        built, repaired, unpacked = (Path(folder, name) for name in ("built", "repaired", "files"))
        run("build", "--outdir", built, ROOT)
        run("auditwheel", "repair", "--wheel-dir", repaired, only(built, "*.whl"))
        run("wheel", "unpack", "--dest", unpacked, only(repaired, "*.whl"))
        contents = only(unpacked, "*")
        licences = only(contents, "*.dist-info") / "licenses"
        for library, text in notices.items():
            if not any(contents.glob(f"shmloader.libs/{library.file}*")):
                sys.exit(
                    f"The wheel has no {library.name}. "
                    f"Install its headers ({library.headers}) and retry."
                )
            (licences / f"LICENSE.{library.name}").write_text(text, encoding="utf-8")

        DIST.mkdir(exist_ok=True)
        for stale in DIST.glob("shmloader-*"):
            stale.unlink()
        run("wheel", "pack", "--dest-dir", DIST, contents)
        shutil.copy(only(built, "*.tar.gz"), DIST)
    print(*sorted(DIST.glob("shmloader-*")), sep="\n")


if __name__ == "__main__":
    main()
