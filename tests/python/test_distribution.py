"""The source distribution, from which `make wheel` has built the package under test."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

from service import TIMEOUT_SECONDS

WHEELS = Path(os.environ["AMXGEMM_BUILD"]) / "wheel"


def test_it_has_the_librarys_sources_and_no_link_to_the_repository():
    (path,) = WHEELS.glob("*.tar.gz")
    with tarfile.open(path) as archive:
        members = archive.getmembers()
    assert not [member.name for member in members if member.issym() or ".." in member.name]
    assert any(member.name.endswith("/include/amxgemm.h") and member.size for member in members)


def test_its_wheel_installs_and_multiplies(tmp_path):
    def python(*arguments):
        options = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": ""}, "text": True}
        command = [sys.executable, *arguments]
        return subprocess.check_output(command, timeout=TIMEOUT_SECONDS, **options)

    (wheel,) = WHEELS.resolve().glob("*.whl")
    python("-m", "pip", "install", "--no-deps", "--no-index", "--target", ".", wheel)
    program = """if True:
        import amxgemm, numpy
        client, w = amxgemm.connect(), numpy.float32([[3, 4]])
        print(amxgemm.__path__[0], client.matmul(client.register(w), w))"""
    assert python("-c", program) == f"{tmp_path}/amxgemm [[25.]]\n"
