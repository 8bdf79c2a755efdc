"""Builds the stand-in for NVIDIA's libraries (see stand_in.h), and gives tests its controls."""

import ctypes
import subprocess
from pathlib import Path

import torch

GIVES_ZEROS, FAILS = 1, 2

_PACKAGES = Path(torch.__file__).parents[1]
# torch's CUDA wheels bring the runtime's headers, and triton those that they include.
_HEADERS = [*_PACKAGES.glob("nvidia/cu*/include"), _PACKAGES / "triton/backends/nvidia/include"]


class Controls(ctypes.Structure):
    """`struct controls` of stand_in.h."""

    _fields_ = tuple(
        (name, ctypes.c_long)
        for name in (
            *("driver_too_old", "register_error", "direct_fault", "sound_copies", "copy_delay"),
            *("started", "registrations", "registered", "direct_copies", "staged_copies"),
        )
    )


def controls():
    return Controls.in_dll(ctypes.CDLL("libcuda.so.1"), "controls")


def can_be_built():
    needed = "cuda_runtime_api.h", "crt/host_defines.h"
    found = all(any((folder / name).exists() for folder in _HEADERS) for name in needed)
    return bool(torch.version.cuda) and found


def build(folder):
    """The environment in which a process takes the stand-in for a machine with four GPUs."""
    library = Path(folder) / "libcuda.so.1"
    flags = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-Wno-unused-parameter", "-pthread"]
    flags += ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    flags += [f"-isystem{headers}" for headers in _HEADERS]
    subprocess.run(["cc", *flags, *Path(__file__).parent.glob("*.c"), "-o", library], check=True)
    library.with_name("libnvidia-ml.so.1").symlink_to(library)
    return {
        "LD_PRELOAD": str(library),
        "LD_LIBRARY_PATH": str(folder),
        "CUDA_VISIBLE_DEVICES": "0,1,2,3",
        "SHMLOADER_TEST_CUDA": "stand-in",
    }
