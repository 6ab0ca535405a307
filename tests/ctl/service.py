"""A private daemon, and amxgemmctl pointed at it."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest

TIMEOUT_SECONDS = 60
ALICE, BOB = 60001, 60002  # they need no accounts


class Control:
    """amxgemmctl, pointed at the socket in a folder."""

    def __init__(self, build, folder):
        self.program = build / "amxgemmctl"
        self.folder = folder
        self.socket = folder / "socket"
        # Even a command line with no --socket must not reach the machine's own daemon.
        self.environment = {**os.environ, "AMXGEMM_SOCKET": str(self.socket)}

    def start(self, *arguments, through=(), **options):
        defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "env": self.environment}
        command = [*through, self.program, *arguments]
        return subprocess.Popen(command, encoding="utf-8", **defaults | options)

    def finish(self, process, status=0):
        try:
            out, err = process.communicate(timeout=TIMEOUT_SECONDS)
        finally:
            process.kill()
        assert process.returncode == status, err
        # A sanitizer exits with 1, as an expected failure does.
        assert all(line.startswith("amxgemmctl: ") for line in (err or "").splitlines()), err
        return subprocess.CompletedProcess(process.args, status, out, err)

    def run(self, *arguments, status=0, **options):
        return self.finish(self.start(*arguments, **options), status)

    def fail(self, *arguments, **options):
        """Returns the message."""
        return self.run(*arguments, status=1, **options).stderr

    def fail_to_load(self, path, content):
        """Writes a file that must be refused by name, and returns the message."""
        path.write_bytes(content)
        error = self.fail("load", path.name, cwd=path.parent)
        assert error.startswith(f"amxgemmctl: {path.name}: ")
        return error

    def status(self):
        return json.loads(self.run("status", "--json").stdout)

    def list(self, **options):
        return json.loads(self.run("list", "--json", **options).stdout)

    def weights(self, **options):
        return {weight["name"]: weight for weight in self.list(**options)}

    def models(self, **options):
        models = json.loads(self.run("models", "--json", **options).stdout)
        return {model["name"]: model for model in models}

    def entries(self, model):
        entries = json.loads(self.run("show", "--json", "--", model).stdout)["entries"]
        return {entry["name"]: entry for entry in entries}

    def await_checks(self):
        while self.status()["unchecked_weights"] > 0:
            time.sleep(0.01)

    def load_array(self, name, array, *options):
        path = self.folder / f"{name}.npy"
        np.save(path, array)
        return self.run("load", path, *options)

    def matmul(self, name, a, *options):
        np.save(self.folder / "a.npy", a)
        self.run("matmul", *options, "--", name, self.folder / "a.npy", self.folder / "c.npy")
        return np.load(self.folder / "c.npy")

    def read(self, name):
        """A weight's values, as amxgemm_read_rows gives them."""
        self.run("read", "--", name, self.folder / "read.npy")
        return np.load(self.folder / "read.npy")


class Service(Control):
    def __init__(self, build, folder, options):
        super().__init__(build, folder)
        self.command = [build / "amxgemmd", "--socket", self.socket, "--threads", "1", *options]
        self.daemon = subprocess.Popen(self.command)

    def crash(self):
        self.daemon.kill()
        self.daemon.wait()

    def restart(self, through=(), **options):
        self.crash()
        self.daemon = subprocess.Popen([*through, *self.command], **options)
        self.status()

    def admit_other_users(self):
        """They get a copy of the program, as the build may be out of their reach."""
        if os.geteuid() != 0:
            pytest.skip("acting as other users takes root")
        self.program = shutil.copy(self.program, self.folder)
        self.folder.chmod(0o755)
        self.socket.chmod(0o666)


def user(uid):
    """The options that run a command as that user."""
    return {"user": uid, "group": uid, "extra_groups": []}


@contextlib.contextmanager
def socket_folder():
    # A socket's path has room for 107 bytes, which $TMPDIR may not leave.
    with tempfile.TemporaryDirectory(prefix="ctl", dir="/tmp") as folder:
        yield Path(folder)


@contextlib.contextmanager
def serve(build, *options):
    with socket_folder() as folder:
        service = Service(Path(build).resolve(), folder, options)
        try:
            service.status()  # the library waits for the socket
            yield service
            service.daemon.terminate()
            assert service.daemon.wait(TIMEOUT_SECONDS) == 0
        finally:
            service.crash()
