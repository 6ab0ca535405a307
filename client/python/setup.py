"""Compiles libamxgemm into the package, which loads it with ctypes.

The folder c has links into the repository, which a source distribution replaces with copies.
"""

import re
from glob import glob
from pathlib import Path

from setuptools import Extension, setup


def files(*patterns: str) -> list[str]:
    return sorted(path for pattern in patterns for path in glob(f"c/{pattern}", recursive=True))


library = Extension(
    "amxgemm.libamxgemm",
    sources=files("client/lib/**/*.c", "proto/*.c"),
    depends=files("client/lib/**/*.h", "proto/*.h", "include/*.h"),
    include_dirs=["c", "c/include"],
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-pthread"],
    extra_link_args=["-pthread", "-Wl,--version-script=c/client/lib/libamxgemm.map"],
    py_limited_api=True,  # it uses none of Python's, so one wheel suits every version
)

setup(
    version=re.findall(r"^VERSION := (.+)$", Path("c/Makefile").read_text(), re.MULTILINE)[0],
    ext_modules=[library],
    options={"bdist_wheel": {"py_limited_api": "cp310"}},
)
