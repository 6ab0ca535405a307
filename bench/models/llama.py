"""llama.cpp on the daemon against the same build without it, in alternating pairs."""

import argparse
import concurrent.futures
import contextlib
import json
import os
import re
import socket
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import requests
import serving

LLAMA_BIN = Path(os.environ["LLAMA_BIN"])
BACKEND = Path(os.environ["AMXGEMM_BUILD"]) / "libggml-amxgemm.so"
CPUS = len(os.sched_getaffinity(0))
LOAD_BACKENDS = ["-ot", "none=CPU"]
CONTEXT = 512  # tokens in a prompt, in a chunk of text, and in a server's slot


def environment(is_ours: bool) -> dict[str, str]:
    return {**os.environ, **({"GGML_BACKEND_PATH": str(BACKEND)} if is_ours else {})}


def command(program: str, *arguments: object) -> list[str]:
    return [str(word) for word in (LLAMA_BIN / program, *arguments, *LOAD_BACKENDS)]


def check(is_ours: bool, succeeded: bool, log: str) -> None:
    """A backend that was not loaded, or fell back to the CPU, would be timed as stock."""
    if not succeeded or "amxgemm: " in log or ("AMXGEMM" in log) != is_ours:
        raise SystemExit(log)


def run(is_ours: bool, program: str, *arguments: object) -> tuple[str, str]:
    words = command(program, *arguments, "--verbose")
    result = subprocess.run(
        words, env=environment(is_ours), capture_output=True, text=True, errors="replace"
    )
    check(is_ours, result.returncode == 0, result.stderr)
    return result.stdout, result.stderr


def compare(label: str, pairs: int, measure: Callable[[bool], float]) -> None:
    """Prints the median of each side, and the median and range of the pairs' ratios."""
    ours: list[float] = []
    stock: list[float] = []
    for pair in range(pairs):
        for is_ours in (pair % 2 == 0, pair % 2 != 0):
            (ours if is_ours else stock).append(measure(is_ours))
    ratios = [a / b for a, b in zip(ours, stock, strict=True)]
    print(
        f"  {label}: {statistics.median(ours):.5g} against {statistics.median(stock):.5g},"
        f" {statistics.median(ratios):.4f}x ({min(ratios):.2f} to {max(ratios):.2f})",
        flush=True,
    )


# ---- One process ----


def perplexity(model: Path, options: argparse.Namespace) -> None:
    def measure(is_ours: bool) -> float:
        sizes = ["-c", CONTEXT, "-b", CONTEXT, "--chunks", options.chunks, "-t", options.threads[0]]
        output = run(is_ours, "llama-perplexity", "-m", model, "-f", options.text, *sizes)
        return float(re.findall(r"Final estimate: PPL = (\S+)", "".join(output))[0])

    compare("perplexity", 1, measure)


def time_alone(label: str, model: Path, options: argparse.Namespace, *sizes: object) -> None:
    """Stock gets the settings that win a trial. We get the first number of threads."""

    def fastest(is_ours: bool, threads: object, repack: object) -> Any:
        arguments = ["-m", model, *sizes, "-t", threads, "--repack", repack, "-r", 1, "-o", "json"]
        return max(json.loads(run(is_ours, "llama-bench", *arguments)[0]), key=speed_of)

    best = fastest(False, ",".join(map(str, options.threads)), "1,0")
    settings = {True: (options.threads[0], 1), False: (best["n_threads"], int(best["repack"]))}
    compare(
        "{}, against -t {} --repack {}, tokens/s".format(label, *settings[False]),
        options.pairs,
        lambda is_ours: speed_of(fastest(is_ours, *settings[is_ours])),
    )


def speed_of(result: Any) -> float:
    return float(result["avg_ts"])


def decode(model: Path, options: argparse.Namespace) -> None:
    sizes = ["-p", 0, "-n", options.tokens, "-d", options.depth]
    time_alone(f"decoding after {options.depth} tokens", model, options, *sizes)


def prompt(model: Path, options: argparse.Namespace) -> None:
    # Warming up would read the prompt twice. So our time includes finding the weights.
    time_alone(f"a prompt of {CONTEXT}", model, options, "-p", CONTEXT, "-n", 0, "--no-warmup")


# ---- Servers ----


class Server:
    def __init__(self, process: subprocess.Popen[bytes], url: str, log: Path) -> None:
        self.process, self.url, self.log = process, url, log

    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            raise SystemExit(self.log.read_text(errors="replace"))
        with contextlib.suppress(requests.ConnectionError):
            return requests.get(f"{self.url}/health").ok
        return False

    def complete(self, first_token: int, tokens: int) -> int:
        request = {"prompt": [first_token], "n_predict": tokens, "ignore_eos": True}
        reply = requests.post(f"{self.url}/completion", json=request | {"temperature": 0})
        reply.raise_for_status()
        return int(reply.json()["tokens_predicted"])

    def private_mib(self) -> float:
        """All that is resident but mapped files and the KV cache. Activations count."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        resident = sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) / 1024
        caches = re.findall(r"KV buffer size = *(\S+)", self.log.read_text(errors="replace"))
        return resident - float(caches[-1])


@contextlib.contextmanager
def serve(is_ours: bool, model: Path, slots: int, threads: int) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as vacancy:
        host, port = vacancy.getsockname()
    sizes = ["-np", slots, "-c", slots * CONTEXT, "-t", threads, "--cache-ram", 0, "--fit", "off"]
    words = command("llama-server", "-m", model, "--host", host, "--port", port, "-lv", 4, *sizes)
    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(words, env=environment(is_ours), stdout=log, stderr=log) as process,
    ):
        try:
            server = Server(process, f"http://{host}:{port}", Path(log.name))
            yield server
            check(is_ours, process.poll() is None, server.log.read_text(errors="replace"))
        finally:
            process.kill()


def total_speed(servers: list[Server], tokens: int) -> float:
    """Each gets a request at once. They differ, so that a mixture's go to different experts."""
    with concurrent.futures.ThreadPoolExecutor(len(servers)) as pool:
        began = time.perf_counter()
        counts = [pool.submit(s.complete, 1000 + 100 * i, tokens) for i, s in enumerate(servers)]
        return sum(count.result() for count in counts) / (time.perf_counter() - began)


def crowd(model: Path, options: argparse.Namespace) -> None:
    count, threads = options.processes, max(1, CPUS // options.processes)
    with contextlib.ExitStack() as stack:
        ours, stock = (
            [stack.enter_context(serve(is_ours, model, 1, threads)) for _ in range(count)]
            for is_ours in (True, False)
        )
        slots = count * [stack.enter_context(serve(False, model, count, CPUS))]
        while not all(server.is_ready() for server in ours + stock + slots):
            time.sleep(0.1)

        def race(label: str, rivals: list[Server]) -> None:
            compare(
                f"{count} servers against {label}, tokens/s",
                options.pairs,
                lambda is_ours: total_speed(ours if is_ours else rivals, options.tokens),
            )

        race("as many", stock)
        race(f"one with {count} slots", slots)
        compare(
            "private memory of a server, MiB",
            1,
            lambda is_ours: max(server.private_mib() for server in (ours if is_ours else stock)),
        )


def main() -> None:
    parts = {part.__name__: part for part in (perplexity, decode, prompt, crowd)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="for perplexity")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=64, help="to decode")
    parser.add_argument("--depth", type=int, default=0, help="tokens before those, for one process")
    parser.add_argument("--chunks", type=int, default=8, help=f"of {CONTEXT} tokens of the text")
    parser.add_argument("--processes", type=int, default=6)
    parser.add_argument("--threads", type=int, nargs="+", default=[CPUS, max(1, CPUS // 2)])
    options = parser.parse_args()

    for model in options.models:
        print(f"{model.name}, on the daemon against stock", flush=True)
        with serving.daemon() as daemon:
            daemon.run("load", model)  # so that it is not packed again for each run
            for part in options.parts:
                parts[part](model, options)


if __name__ == "__main__":
    main()
