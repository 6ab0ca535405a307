"""What `make` says of the libraries that it finds."""

from pathlib import Path

import pytest
from tree import run

CHECKOUT = Path(__file__).parents[2]


def check(folder):
    build = folder / "build"
    run("make", "-C", CHECKOUT, f"BUILD={build}", f"DEPS={folder}", build / "prerequisites.ok")


def test_each_library_that_is_too_old_is_named(tmp_path):
    (tmp_path / "include/oneapi/tbb").mkdir(parents=True)
    (tmp_path / "include/oneapi/tbb/version.h").write_text("#define TBB_INTERFACE_VERSION 12040")
    (tmp_path / "include/xxhash.h").write_text("#define XXH_VERSION_NUMBER 704")
    with pytest.raises(AssertionError) as refusal:
        check(tmp_path)
    message = str(refusal.value)
    assert "oneTBB 2021.5" in message and "xxHash 0.8" in message
    assert "apt-get install libtbb-dev libxxhash-dev\n" in message
    assert "dnf install xxhash-devel\n" in message
