"""Measures the memory of four gunicorn workers that serve embeddings, with --preload.

It is the summed PSS after each has answered some batches of 8 x 64 tokens, the daemon included.
"""

import argparse
import os
import socket
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import common
import gunicorn.app.base
import serving
import torch
from transformers import AutoModel

import amxgemm.torch

WORKERS, BATCHES = 4, 3


class Server(gunicorn.app.base.BaseApplication):
    def __init__(self, name: str, is_shared: bool, descriptor: int) -> None:
        self.name, self.is_shared = name, is_shared
        self.settings = {"bind": f"fd://{descriptor}", "workers": WORKERS, "preload_app": True}
        super().__init__()

    def load_config(self) -> None:
        for key, value in (self.settings | {"loglevel": "error", "timeout": 0}).items():
            self.cfg.set(key, value)

    def load(self) -> Any:
        model = AutoModel.from_pretrained(self.name, dtype=torch.float32)
        if self.is_shared:
            amxgemm.torch.share(model, "model")

        def application(_environment: object, start: Any) -> list[bytes]:
            with torch.inference_mode():
                vectors = model(common.BATCH)[0].mean(1)
            start("200 OK", [("Worker", str(os.getpid()))])
            return [vectors.numpy().tobytes()]

        return application


def measure(name: str, *daemons: int) -> int:
    """This process counts too, as it shares the pages of what the server has imported."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        master = common.FORK.Process(
            target=lambda: Server(name, bool(daemons), listener.fileno()).run()
        )
        master.start()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(_: int) -> int:
        with opener.open(url) as reply:
            reply.read()
            return int(reply.headers["Worker"])

    try:
        answered: Counter[int] = Counter()
        with ThreadPoolExecutor(WORKERS) as pool:
            while len(answered) < WORKERS or min(answered.values()) < BATCHES:
                answered.update(pool.map(ask, range(WORKERS)))
        return sum(map(common.pss, [os.getpid(), master.pid, *answered, *daemons]))
    finally:
        master.terminate()
        master.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    name = parser.parse_args().model
    torch.set_num_threads(1)
    plain = measure(name)
    with serving.daemon() as service:
        ours = measure(name, service.daemon.pid)
    print(f"PyTorch {plain >> 20} MiB, amxgemm {ours >> 20} MiB: {ours / plain:.2f}x")


if __name__ == "__main__":
    main()
