"""A process that uses llama-cpp-python, and a handle by which a test commands it."""

import ctypes
import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from places import BACKEND, LLAMA_BIN


class Worker:
    """Without a `ctl` it is stock llama.cpp."""

    def __init__(self, ctl=None, **variables):
        self.log_file = tempfile.TemporaryFile("w+")  # noqa: SIM115
        environment = (ctl.environment if ctl else os.environ) | variables
        environment.pop("PYTHONUNBUFFERED", None)  # under which a long answer can be cut short
        self.process = subprocess.Popen(
            [sys.executable, __file__, *([BACKEND] if ctl else [])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self.log_file,
            env={**environment, "LLAMA_CPP_LIB_PATH": str(LLAMA_BIN), "OMP_NUM_THREADS": "1"},
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        self.log_file.close()

    def ask(self, *command):
        print(json.dumps(command, default=str), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline()
        assert answer, self.log()
        return json.loads(answer)

    def open(self, path, **options):
        """The other commands are for the model that was opened last."""
        self.ask("open", path, options)
        return self

    def logits(self, command="logits"):
        return np.array(self.ask(command))

    def figure(self, name):
        """From /proc/PID/status; in bytes, if it is a size."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        number, unit = re.search(rf"^{name}:\s*(\d+)( kB)?", status, re.MULTILINE).groups()
        return int(number) * (1024 if unit else 1)

    def log(self):
        return os.pread(self.log_file.fileno(), 1 << 24, 0).decode(errors="replace")

    def warnings(self):
        return [line for line in self.log().splitlines() if line.startswith("amxgemm: ")]


class Commands:
    def __init__(self, backend):
        import llama_cpp

        self.llama_cpp, self.models = llama_cpp, []
        self.library = ctypes.CDLL(llama_cpp.llama_cpp._lib._name, ctypes.RTLD_GLOBAL)
        if backend:
            self.library.ggml_backend_load(backend[0].encode())

    def add_gpu(self, address):
        add_server = ctypes.CDLL(LLAMA_BIN / "libggml-rpc.so").ggml_backend_rpc_add_server
        add_server.restype = ctypes.c_void_p
        self.library.ggml_backend_register(ctypes.c_void_p(add_server(address.encode())))

    def open(self, path, options):
        defaults = {"n_gpu_layers": -1, "n_threads": 1, "n_threads_batch": 1, "logits_all": True}
        self.models.append(self.llama_cpp.Llama(path, **defaults | options))

    def close(self):
        self.models.pop().close()

    def logits(self):
        """Of a prompt, and of two more tokens."""
        model = self.models[-1]
        model.reset()
        for tokens in (range(3, 43), [7], [9]):
            model.eval(list(tokens))
        return model.scores[: model.n_tokens].tolist()

    def tokens(self, count):
        self.models[-1].eval([5] * count)

    def logits_in_child(self):
        reader, writer = os.pipe()
        child = os.fork()
        if child == 0:
            with open(writer, "w") as pipe:
                json.dump(self.logits(), pipe)
            self.close()
            os._exit(0)
        os.close(writer)
        with open(reader) as pipe:
            logits = json.load(pipe)
        assert os.waitpid(child, 0)[1] == 0
        return logits


if __name__ == "__main__":
    commands = Commands(sys.argv[1:])
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        print(json.dumps(getattr(commands, name)(*arguments)), flush=True)
