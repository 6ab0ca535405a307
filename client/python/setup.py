"""Compiles libamxgemm from the repository into the package, which loads it with ctypes."""

import re
from pathlib import Path

from setuptools import Extension, setup

ROOT = Path(__file__).resolve().parents[2]


def files(*patterns: str) -> list[str]:
    return sorted(str(path) for pattern in patterns for path in ROOT.glob(pattern))


library = Extension(
    "amxgemm.libamxgemm",
    sources=files("client/lib/**/*.c", "proto/*.c"),
    depends=files("client/lib/**/*.h", "proto/*.h", "include/*.h"),
    include_dirs=[str(ROOT), str(ROOT / "include")],
    define_macros=[("_GNU_SOURCE", None)],
    extra_compile_args=["-std=c11", "-O3", "-g0", "-ffp-contract=off", "-pthread"],
    extra_link_args=["-pthread", f"-Wl,--version-script={ROOT}/client/lib/libamxgemm.map"],
    py_limited_api=True,  # it uses none of Python's, so one wheel suits every version
)

setup(
    version=re.findall(r"^VERSION := (.+)$", (ROOT / "Makefile").read_text(), re.MULTILINE)[0],
    ext_modules=[library],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
