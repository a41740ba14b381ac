"""Builds the C extension if it can. docs/install.md has the options."""

import os
import sys
import sysconfig
import tempfile
from pathlib import Path

from setuptools import Extension, setup

WINDOWS = sys.platform == "win32"
# A fused multiply-add rounds once, so its floats would differ from NumPy's.
GCC_FLAGS = "-std=c11 -O3 -ffp-contract=off -fvisibility=hidden -Wall -Wextra -Wconversion"
MSVC_FLAGS = "/std:c11 /O2 /fp:precise"
HOMEBREW = ["/opt/homebrew/opt/jpeg-turbo", "/usr/local/opt/jpeg-turbo"]


def jpeg_prefix() -> Path | None:
    """Where libjpeg-turbo is, or None to leave that to the compiler."""
    if chosen := os.environ.get("AIOLOADER_JPEG_PREFIX"):
        return Path(chosen).absolute()
    conda = os.environ.get("CONDA_PREFIX")
    prefixes = [Path(conda, "Library" if WINDOWS else "")] if conda else []
    for prefix in [*prefixes, *map(Path, HOMEBREW)]:
        header = prefix / "include/jconfig.h"
        if header.is_file() and b"LIBJPEG_TURBO_VERSION" in header.read_bytes():
            return prefix
    return None


def extension() -> Extension:
    prefix = jpeg_prefix()
    folders = [prefix / "lib", prefix / "lib64"] if prefix else []
    libraries = [str(folder) for folder in folders if folder.is_dir()]
    return Extension(
        "aioloader.codecs._native",
        sources=sorted(path.as_posix() for path in Path("native").glob("*.c")),
        include_dirs=[str(prefix / "include")] if prefix else [],
        library_dirs=libraries,
        libraries=["jpeg"] if WINDOWS else ["jpeg", "m"],
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        extra_compile_args=(MSVC_FLAGS if WINDOWS else GCC_FLAGS).split(),
        extra_link_args=[] if WINDOWS else [f"-Wl,-rpath,{folder}" for folder in libraries],
        py_limited_api=True,
        optional=os.environ.get("AIOLOADER_REQUIRE_NATIVE") != "1",
    )


has_stable_abi = sys.implementation.name == "cpython" and not sysconfig.get_config_var(
    "Py_GIL_DISABLED"
)
# In ./build, what an earlier build left would go into the wheel: an old extension, deleted modules.
with tempfile.TemporaryDirectory() as folder:
    setup(
        ext_modules=[extension()] if has_stable_abi else [],
        options={
            "build": {"build_base": folder},
            "bdist_wheel": {"py_limited_api": "cp311"} if has_stable_abi else {},
        },
    )
