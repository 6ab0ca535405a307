"""Runs llama.cpp's own programs: on the backend, or as stock if there is no `ctl`."""

import contextlib
import os
import re
import socket
import subprocess
import time

from places import BACKEND, LLAMA_BIN
from service import TIMEOUT_SECONDS

LOAD_BACKENDS = ["-ot", "none=CPU"]
CHUNKS = 12


def environment(ctl):
    return {**ctl.environment, "GGML_BACKEND_PATH": str(BACKEND)} if ctl else dict(os.environ)


def run(ctl, program, *arguments, **variables):
    """Returns all that it printed."""
    command = [LLAMA_BIN / program, *arguments]
    result = subprocess.run(
        command, env=environment(ctl) | variables, capture_output=True, text=True, errors="replace"
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-2000:]
    return result.stdout + result.stderr


@contextlib.contextmanager
def listening(ctl, program, *arguments):
    """Runs a server, and gives its address."""
    with socket.create_server(("127.0.0.1", 0)) as vacancy:
        host, port = vacancy.getsockname()
    command = [LLAMA_BIN / program, "--host", host, "--port", str(port), *arguments]
    with subprocess.Popen(command, env=environment(ctl)) as server:
        try:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while True:
                with socket.socket() as probe:
                    if probe.connect_ex((host, port)) == 0:
                        break
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            yield f"{host}:{port}"
        finally:
            server.kill()


def perplexity(ctl, model, *options, loader=LOAD_BACKENDS, **variables):
    """Of the first two chunks, as the last lines of the log can be lost at exit; and the log."""
    command = ["-m", model, "-f", __file__, "-c", "64", "-b", "64", "--chunks", str(CHUNKS)]
    log = run(
        ctl,
        "llama-perplexity",
        *loader,
        *command,
        "-t",
        "1",
        "--verbose",
        *options,
        **variables,
    )
    return float(re.search(r"\[2\]([\d.]+),", log)[1]), log


def gpu():
    """ggml's RPC device stands in for one."""
    return listening(None, "ggml-rpc-server", "--threads", "1")
