"""Builds the C extensions. All other metadata is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup


def extension(name: str, folder: str) -> Extension:
    """One module from all the C files of a folder, on the stable ABI of Python 3.11."""
    return Extension(
        name,
        sources=sorted(glob(f"{folder}/*.c")),
        depends=sorted(glob(f"{folder}/*.h")),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=["-std=c11", "-O3", "-Wall", "-Wextra", "-fvisibility=hidden"],
        py_limited_api=True,
    )


setup(
    ext_modules=[
        extension("shmloader._core", "csrc"),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
