"""Builds the C extensions. All other metadata is in pyproject.toml."""

import os
import sysconfig
import tempfile
from glob import glob
from pathlib import Path
from typing import NamedTuple

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError

CORE_FOLDERS = "csrc", "csrc/memory", "csrc/transport", "csrc/random", "csrc/worker", "csrc/accel"
IMAGE_MODULE = "shmloader._image._native"
PNG_MODULE = "shmloader._image._png"

# Plain libjpeg has the same header and library names, but not these functions.
TURBO_PROBE = """
#include <stdio.h>
#include <jpeglib.h>
#if LIBJPEG_TURBO_VERSION_NUMBER < 2000006
#error "region decoding needs libjpeg-turbo 2.0.6 or later"
#endif
int probe(void) { return jpeg_skip_scanlines(NULL, JCS_EXT_RGB); }
"""
ISAL_PROBE = """
#include <isa-l.h>
#if ISAL_VERSION < ISAL_MAKE_VERSION(2, 30, 0)
#error "PNG decoding needs ISA-L 2.30 or later"
#endif
int probe(void) { return isal_inflate(0); }
"""


class Library(NamedTuple):
    """A system library that a module is linked to if it is there."""

    name: str  # for the linker
    macro: str  # tells the C code
    probe: str  # builds only with a version that will do
    switch: str  # the environment variable that leaves it out
    absence: str


OPTIONAL_LIBRARIES = {
    IMAGE_MODULE: Library(
        "jpeg",
        "HAVE_LIBJPEG_TURBO",
        TURBO_PROBE,
        "SHMLOADER_NO_LIBJPEG",
        "building without libjpeg-turbo: JPEG decoding will not be sped up",
    ),
    PNG_MODULE: Library(
        "isal",
        "HAVE_ISAL",
        ISAL_PROBE,
        "SHMLOADER_NO_ISAL",
        "building without ISA-L: PNG decoding will not be sped up",
    ),
}


def extension(name: str, *folders: str) -> Extension:
    """One module from all the C files of some folders, on the stable ABI of Python 3.11."""
    return Extension(
        name,
        sources=sorted(path for folder in folders for path in glob(f"{folder}/*.c")),
        depends=sorted({path for folder in ("csrc", *folders) for path in glob(f"{folder}/*.h")}),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["-std=c11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden"],
        py_limited_api=True,
    )


class BuildExtensions(build_ext):
    """Links the decoders to their libraries where the system has them."""

    def build_extension(self, ext: Extension) -> None:
        if ext.name == IMAGE_MODULE:
            # A fused multiply-add rounds once where Pillow and torch round twice.
            ext.extra_compile_args.append("-ffp-contract=off")
        if library := OPTIONAL_LIBRARIES.get(ext.name):
            if self.has(library):
                ext.define_macros.append((library.macro, "1"))
                ext.libraries.append(library.name)
            else:
                self.warn(library.absence)
            self.rebuild_if_libraries_changed(ext)
        super().build_extension(ext)

    def has(self, library: Library) -> bool:
        if os.environ.get(library.switch):
            return False
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(library.probe)
            try:
                objects = self.compiler.compile([str(source)], output_dir=folder)
                # Unlike an executable, a shared object is linked with the user's LDFLAGS.
                self.compiler.link_shared_object(
                    objects, "probe.so", folder, libraries=[library.name]
                )
            except CCompilerError:
                return False
        return True

    def rebuild_if_libraries_changed(self, ext: Extension) -> None:
        """Otherwise installing the headers and building again would keep the old module."""
        stamp = Path(self.build_temp, f"{ext.name}.libraries")
        if not stamp.exists() or stamp.read_text() != str(ext.libraries):
            Path(self.get_ext_fullpath(ext.name)).unlink(missing_ok=True)
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(str(ext.libraries))


if sysconfig.get_config_var("Py_GIL_DISABLED"):
    raise SystemExit(
        "shmloader does not support free-threaded Python: its C code relies on the GIL and on the "
        "stable ABI. Install it into a standard build, such as python3.14 in place of python3.14t."
    )

setup(
    ext_modules=[
        extension("shmloader._core", *CORE_FOLDERS),
        extension(IMAGE_MODULE, "csrc/image"),
        extension(PNG_MODULE, "csrc/png"),
        extension("shmloader.timeseries._gather", "csrc/windows"),
        extension("shmloader.integrations._dlpack", "csrc/dlpack"),
        extension("shmloader._batched._gather", "csrc/gather"),
        extension("shmloader._packing._native", "csrc/packing"),
        extension("shmloader._image.cache._native", "csrc/cache"),
    ],
    cmdclass={"build_ext": BuildExtensions},
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
