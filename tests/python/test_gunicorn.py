"""A service of four workers outlives its daemon, which has no service manager."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from service import TIMEOUT_SECONDS, serve

import amxgemm

WORKERS = 4
OUTPUT = [13.0, 42.0]


def publish(daemon):
    with amxgemm.connect(daemon.socket).build_model("m") as draft:
        draft.add_weight("weight", np.float32([[1, 2], [10, 12]]))
        draft.add_tensor("bias", np.float32([10, 20]))


@contextlib.contextmanager
def gunicorn(daemon, options):
    """Yields its address."""
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(daemon.folder / "http"))
        listener.listen()
        address = listener.getsockname()
        command = [sys.executable, "-m", "gunicorn", "application", f"--workers={WORKERS}"]
        command += [f"--bind=fd://{listener.fileno()}", *options]
        environment = daemon.environment | {"HOME": str(daemon.folder), "XDG_RUNTIME_DIR": ""}
        server = subprocess.Popen(
            command, cwd=Path(__file__).parent, env=environment, pass_fds=[listener.fileno()]
        )
    try:
        yield address
    finally:
        server.terminate()
        server.wait(TIMEOUT_SECONDS)


def ask_every_worker(address):
    """A worker that has accepted a request waits for all of it, so the next one goes to another."""
    outputs, deadline = {}, time.monotonic() + TIMEOUT_SECONDS
    while len(outputs) < WORKERS:
        assert time.monotonic() < deadline
        peers = [socket.socket(socket.AF_UNIX) for _ in range(WORKERS)]
        for peer in peers:
            peer.settimeout(TIMEOUT_SECONDS)
            peer.connect(address)
        time.sleep(0.02)
        for peer in peers:
            peer.sendall(b"GET / HTTP/1.0\r\n\r\n")
        for peer in peers:
            with peer, peer.makefile("rb") as response:
                pid, output = json.loads(response.read().partition(b"\r\n\r\n")[2])
            assert outputs.setdefault(pid, output) == output
    return outputs


@pytest.mark.parametrize("options", [[], ["--preload"]], ids=["each", "preload"])
def test_the_same_workers_answer_once_the_model_is_back(daemon, options):
    publish(daemon)
    with gunicorn(daemon, options) as address:
        before = ask_every_worker(address)
        assert list(before.values()) == [OUTPUT] * WORKERS
        daemon.restart()
        assert ask_every_worker(address) == dict.fromkeys(before, "NotFoundError")
        publish(daemon)
        assert ask_every_worker(address) == before


def test_the_same_workers_answer_at_once_from_a_state_folder(tmp_path):
    with serve(os.environ["AMXGEMM_BUILD"], "--state-dir", tmp_path / "state") as daemon:
        publish(daemon)
        with gunicorn(daemon, ["--preload"]) as address:
            before = ask_every_worker(address)
            assert list(before.values()) == [OUTPUT] * WORKERS
            daemon.restart()
            assert ask_every_worker(address) == before
