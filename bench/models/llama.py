"""llama.cpp on the daemon against the same build without it, in alternating pairs."""

import argparse
import json
import os
import re
import statistics
import subprocess
from collections.abc import Callable
from pathlib import Path

import serving

LLAMA_BIN = Path(os.environ["LLAMA_BIN"])
BACKEND = Path(os.environ["AMXGEMM_BUILD"]) / "libggml-amxgemm.so"
CPUS = len(os.sched_getaffinity(0))
LOAD_BACKENDS = ["-ot", "none=CPU"]
CONTEXT = 512  # tokens in a prompt, and in a chunk of text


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


def perplexity(model: Path, options: argparse.Namespace) -> None:
    def measure(is_ours: bool) -> float:
        sizes = ["-c", CONTEXT, "-b", CONTEXT, "--chunks", options.chunks, "-t", options.threads[0]]
        output = run(is_ours, "llama-perplexity", "-m", model, "-f", options.text, *sizes)
        return float(re.findall(r"Final estimate: PPL = (\S+)", "".join(output))[0])

    compare("perplexity", 1, measure)


def time_alone(label: str, model: Path, options: argparse.Namespace, *sizes: object) -> None:
    """Stock gets its best number of threads each time. We get the first."""

    def measure(is_ours: bool) -> float:
        threads = ",".join(map(str, options.threads[:1] if is_ours else options.threads))
        arguments = ["-m", model, *sizes, "-t", threads, "-r", 1, "-o", "json"]
        results = json.loads(run(is_ours, "llama-bench", *arguments)[0])
        return max(float(result["avg_ts"]) for result in results)

    compare(f"{label}, tokens/s", options.pairs, measure)


def decode(model: Path, options: argparse.Namespace) -> None:
    sizes = ["-p", 0, "-n", options.tokens, "-d", options.depth]
    time_alone(f"decoding after {options.depth} tokens", model, options, *sizes)


def prompt(model: Path, options: argparse.Namespace) -> None:
    # Warming up would read the prompt twice. So our time includes finding the weights.
    time_alone(f"a prompt of {CONTEXT}", model, options, "-p", CONTEXT, "-n", 0, "--no-warmup")


def main() -> None:
    parts = {part.__name__: part for part in (perplexity, decode, prompt)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="for perplexity")
    parser.add_argument("models", type=Path, nargs="+", help="GGUF files")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--pairs", type=int, default=5)
    parser.add_argument("--tokens", type=int, default=64, help="to decode")
    parser.add_argument("--depth", type=int, default=0, help="tokens before those")
    parser.add_argument("--chunks", type=int, default=8, help=f"of {CONTEXT} tokens of the text")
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
