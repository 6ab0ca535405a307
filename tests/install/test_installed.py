"""What `make install` and the package deliver works without the source or the build folder."""

import re
import stat
import subprocess
from pathlib import Path

import numpy as np
import pytest
from service import serve
from tree import files_under, run

APP = Path(__file__).with_name("app.c")


@pytest.fixture(scope="module")
def ctl(tree):
    with serve(tree / "bin") as service:
        yield service


def read_manual(tree, name):
    command = ["man", "--warnings", "--manpath", tree / "share/man", name]
    page = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/usr/bin:/bin"})
    assert (page.returncode, page.stderr) == (0, "")
    assert not re.search("@[A-Z]+[ @]", page.stdout)
    return " ".join(page.stdout.split())


def test_the_programs_load_and_multiply(ctl):
    random = np.random.default_rng(1)
    w = random.integers(-128, 128, (70, 300), np.int8)
    a = random.integers(-128, 128, (5, 300), np.int8)
    ctl.load_array("w", w)
    assert np.array_equal(ctl.matmul("w", a, "--output-type", "s32"), a.astype(int) @ w.T)


@pytest.mark.parametrize("compiler, language", [("cc", "c"), ("c++", "c++")])
@pytest.mark.parametrize("static", [False, True], ids=["shared", "static"])
def test_a_program_builds_with_pkg_config(tree, ctl, tmp_path, compiler, language, static):
    app = tmp_path / "app"
    linkage = ["--static"] if static else []
    flags = tree.pkg_config("--cflags", "--libs", *linkage)
    run(compiler, *linkage, "-x", language, APP, *flags, "-o", app)

    assert ("[libamxgemm.so.1]" in run("readelf", "--dynamic", app)) != static
    libraries = "" if static else tree.find("libamxgemm.so").parent
    assert run(app, AMXGEMM_SOCKET=ctl.socket, LD_LIBRARY_PATH=libraries) == "321 654\n"


def test_the_shared_library_carries_the_version(tree):
    [version] = tree.pkg_config("--modversion")
    assert re.fullmatch(r"1\.\d+\.\d+", version)
    assert tree.find("libamxgemm.so").resolve().name == f"libamxgemm.so.{version}"


@pytest.mark.parametrize(
    "unit, program", [("amxgemmd@.service", "amxgemmd"), ("amxgemm-load@.service", "amxgemmctl")]
)
def test_the_units_name_the_installed_programs(tree, unit, program):
    assert f"\nExecStart={tree.prefix}/bin/{program} " in tree.find(unit).read_text()


@pytest.mark.parametrize("program", ["amxgemmd", "amxgemmctl"])
def test_a_programs_manual_has_all_of_its_help(tree, program):
    _usage, entries = run(tree / "bin" / program, "--help").split("\n\n", 1)
    assert " ".join(entries.split()) in read_manual(tree, program)


def test_the_librarys_manual_has_every_exported_function(tree):
    exported = re.findall(r" T (\w+)", run("nm", "--dynamic", tree.find("libamxgemm.so")))
    described = re.findall(r"(amxgemm_\w+)\((?:[^()]|\([^()]*\))+\);", read_manual(tree, "amxgemm"))
    assert exported
    assert sorted(described) == sorted(exported)


def test_the_changelog_comes_with_the_docs(tree):
    assert tree.find("CHANGELOG.md").parent == tree.find("operations.md").parent


def test_everyone_can_read_the_files(tree):
    assert [path for path in (tree / "").rglob("*") if not path.stat().st_mode & stat.S_IROTH] == []


def test_destdir_moves_the_files_but_not_the_paths_in_them(outputs):
    staged = outputs / "staged here/usr/local"
    assert files_under(staged) == files_under(outputs / "prefix")
    assert "\nlibdir=/usr/local/lib\n" in (staged / "lib/pkgconfig/amxgemm.pc").read_text()


def test_uninstall_removes_its_own_files_and_no_others(outputs):
    assert files_under(outputs / "uninstalled") == {Path("usr/local/bin/bystander")}
