"""Programs that were compiled and linked against the last release run on today's build."""

import os
import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest
from service import TIMEOUT_SECONDS, Service, serve

BUILD = Path(os.environ["AMXGEMM_BUILD"])
RELEASE = Path(os.environ["AMXGEMM_RELEASE"])
LINKAGES = {
    "static": [f"{RELEASE}/build/libamxgemm.a"],
    "dynamic": [f"-L{RELEASE}/build", "-lamxgemm"],
}


@dataclass
class Programs:
    linkage: str
    every_call: Path
    worker: Path


def run(*command: str | Path, **variables: str) -> str:
    environment = os.environ | variables
    done = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def today(daemon: Service) -> dict[str, str]:
    return {"AMXGEMM_SOCKET": str(daemon.socket), "LD_LIBRARY_PATH": str(BUILD)}


@pytest.fixture(scope="module", params=LINKAGES)
def programs(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Programs:
    folder = tmp_path_factory.mktemp(request.param)
    flags = ["-O2", "-D_GNU_SOURCE", f"-I{RELEASE}/include", *LINKAGES[request.param], "-lm"]
    for source in [Path(__file__).with_name("every_call.c"), RELEASE / "client/examples/worker.c"]:
        run("cc", source, *flags, "-o", folder / source.stem)
    return Programs(request.param, folder / "every_call", folder / "worker")


@pytest.fixture
def daemon() -> Iterator[Service]:
    with serve(BUILD) as service:
        yield service


def test_the_program_makes_every_call_of_the_release() -> None:
    exported = re.findall(r" T (\w+)", run("nm", "--dynamic", RELEASE / "build/libamxgemm.so"))
    source = Path(__file__).with_name("every_call.c").read_text()
    assert exported
    assert [name for name in exported if f"{name}(" not in source] == []


def test_only_a_dynamic_program_loads_todays_library(programs: Programs) -> None:
    loaded = run("ldd", programs.every_call, LD_LIBRARY_PATH=str(BUILD))
    assert (f"{BUILD}/libamxgemm.so" in loaded) == (programs.linkage == "dynamic")


@pytest.mark.parametrize("transport", ["ring", "socket"])
def test_every_call_works_before_and_after_a_restart(
    programs: Programs, daemon: Service, transport: str
) -> None:
    with subprocess.Popen(
        ["timeout", str(TIMEOUT_SECONDS), programs.every_call, transport],
        env=os.environ | today(daemon),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as program:
        assert program.stdout and program.stdout.readline() == "right\n"
        daemon.restart()
        assert program.communicate("\n")[0] == "right\n"
    assert program.returncode == 0


def test_the_example_worker_gets_right_results(programs: Programs, daemon: Service) -> None:
    assert run(programs.worker, **today(daemon)).endswith("results checked\n")
