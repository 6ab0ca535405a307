"""That the programs of `make test-floor` really run on the oldest libraries."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from service import serve

BUILD = Path(os.environ["AMXGEMM_BUILD"])

# conda-forge has no Jansson 2.13, which is Ubuntu 22.04's. These are all that 2.14 added.
NEW_IN_JANSSON = {
    "json_object_deln",
    "json_object_getn",
    "json_object_iter_key_len",
    "json_object_setn_new",
    "json_object_setn_new_nocheck",
}


def libraries_of(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {Path(line.split(maxsplit=5)[-1]).name for line in lines}


@pytest.mark.parametrize("backend", ["native", "onednn"])
def test_the_daemon_multiplies_on_them(backend):
    generator = np.random.default_rng(1)
    a, w = (generator.integers(-4, 5, (rows, 256)).astype(np.float32) for rows in (40, 96))
    with serve(BUILD, "--backend", backend, "--threads", "2") as ctl:
        ctl.load_array("w", w)
        assert np.array_equal(ctl.matmul("w", a), a @ w.T)
        assert {"libc-2.28.so", "libtbb.so.12.5", "libdnnl.so.2.3"} <= libraries_of(ctl.daemon.pid)


def test_python_runs_on_them():
    assert sys.version_info[:2] == (3, 10)
    assert "libc-2.28.so" in libraries_of("self")


@pytest.mark.parametrize("program", ["amxgemmd", "amxgemmctl"])
def test_no_program_needs_a_later_jansson(program):
    command = ["nm", "--dynamic", "--undefined-only", BUILD / program]
    words = subprocess.check_output(command, text=True).replace("@", " ").split()
    assert "json_object_set_new" in words
    assert not NEW_IN_JANSSON & set(words)
