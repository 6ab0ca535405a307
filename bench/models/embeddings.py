"""Measures the memory of four gunicorn workers that serve embeddings, with --preload.

It is the summed PSS after each has answered some batches of 8 x 64 tokens, the daemon included.
Plain PyTorch maps only the rows of the table that it has looked up. So there are two loads: batches
from the whole vocabulary, as a server soon sees, and one batch over and over.
"""

import argparse
import os
import re
import socket
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import common
import gunicorn.app.base
import serving
import torch
from transformers import AutoModel

import amxgemm.torch

WORKERS, BATCHES = 4, 3


class Server(gunicorn.app.base.BaseApplication):
    def __init__(self, name: str, is_varied: bool, is_shared: bool, descriptor: int) -> None:
        self.name, self.is_varied, self.is_shared = name, is_varied, is_shared
        self.settings = {"bind": f"fd://{descriptor}", "workers": WORKERS, "preload_app": True}
        super().__init__()

    def load_config(self) -> None:
        for key, value in (self.settings | {"loglevel": "error", "timeout": 0}).items():
            self.cfg.set(key, value)

    def load(self) -> Any:
        model = AutoModel.from_pretrained(self.name, dtype=torch.float32)
        if self.is_shared:
            amxgemm.torch.share(model, "model")

        def application(environment: Any, start: Any) -> list[bytes]:
            torch.manual_seed(int(environment["QUERY_STRING"]))
            varied = torch.randint_like(common.BATCH, model.config.vocab_size)
            with torch.inference_mode():
                vectors = model(varied if self.is_varied else common.BATCH)[0].mean(1)
            start("200 OK", [("Worker", str(os.getpid()))])
            return [vectors.numpy().tobytes()]

        return application


def inherited_bytes() -> int:
    """This process's share of the pages that the server got from it through the fork."""
    rollup = Path("/proc/self/smaps_rollup").read_text()
    sizes = {key: 1024 * int(kib) for key, kib in re.findall(r"(\w+): +(\d+) kB", rollup)}
    return sizes["Pss"] - sizes["Private_Clean"] - sizes["Private_Dirty"]


def measure(name: str, is_varied: bool, *daemons: int) -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/"
        master = common.FORK.Process(
            target=lambda: Server(name, is_varied, bool(daemons), listener.fileno()).run()
        )
        master.start()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def ask(number: int) -> int:
        with opener.open(f"{url}?{number}") as reply:
            reply.read()
            return int(reply.headers["Worker"])

    try:
        answered: Counter[int] = Counter()
        with ThreadPoolExecutor(WORKERS) as pool:
            while len(answered) < WORKERS or min(answered.values()) < BATCHES:
                first = answered.total()
                answered.update(list(pool.map(ask, range(first, first + WORKERS))))
        return inherited_bytes() + sum(map(common.pss, [master.pid, *answered, *daemons]))
    finally:
        master.terminate()
        master.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    name = parser.parse_args().model
    torch.set_num_threads(1)
    for load, is_varied in ("the whole vocabulary", True), ("one batch", False):
        plain = measure(name, is_varied)
        with serving.daemon() as service:
            ours = measure(name, is_varied, service.daemon.pid)
        print(f"{load}: PyTorch {plain >> 20} MiB, amxgemm {ours >> 20} MiB: {ours / plain:.2f}x")


if __name__ == "__main__":
    main()
