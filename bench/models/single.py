"""Times one worker through the daemon, against plain PyTorch at its best thread count, in f32.

A model that generates decodes tokens one by one. Any other encodes a batch of 8 x 64 tokens. The
sides take turns, and a ratio is the median of the ratios within turns.
"""

import argparse
import copy
import os
import statistics
import time
from collections.abc import Callable

import common
import serving
import torch
from transformers import AutoConfig, AutoModel, PreTrainedModel

import amxgemm.torch

MODELS = [
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ibm-granite/granite-3.1-1b-a400m-instruct",
    "google-bert/bert-base-uncased",
    "sentence-transformers/all-MiniLM-L6-v2",
]
SETTLING_SECONDS = 0.25  # OpenMP's threads spin for up to 0.2 s after their work


def task(model: PreTrainedModel, tokens: int) -> Callable[[], torch.Tensor]:
    if model.can_generate():
        return lambda: torch.tensor(common.generate(model, [100], tokens))
    return torch.inference_mode()(lambda: model(common.BATCH)[0])


def seconds_for(run: Callable[[], object], threads: int, repeats: int) -> float:
    torch.set_num_threads(threads)
    began = time.perf_counter()
    for _ in range(repeats):
        run()
    seconds = (time.perf_counter() - began) / repeats
    time.sleep(SETTLING_SECONDS * (threads > 1))
    return seconds


def compare(name: str, tokens: int, rounds: int) -> None:
    generates = "CausalLM" in AutoConfig.from_pretrained(name).architectures[0]
    plain = common.load(name) if generates else AutoModel.from_pretrained(name, dtype=torch.float32)
    same_values = {id(parameter): parameter for parameter in plain.parameters()}
    shared = amxgemm.torch.share(copy.deepcopy(plain, same_values), name)
    ours, theirs = task(shared, tokens), task(plain, tokens)
    torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=1e-3)

    thread_counts = sorted({1, len(os.sched_getaffinity(0))})
    repeats = max(round(0.3 / seconds_for(ours, 1, 1)), 1)
    sides = [(run, threads) for run in (ours, theirs) for threads in thread_counts]
    turns = [{side: seconds_for(*side, repeats) for side in sides} for _ in range(rounds)]
    medians = {side: statistics.median(turn[side] for turn in turns) for side in sides}
    best = min(((theirs, threads) for threads in thread_counts), key=medians.__getitem__)
    unit, scale = ("token", 1000 / tokens) if generates else ("batch", 1000)
    print(f"{name}: PyTorch {medians[best] * scale:.1f} ms a {unit}, with {best[1]} threads")
    for threads in thread_counts:
        ratios = sorted(turn[best] / turn[ours, threads] for turn in turns)
        print(
            f"  shared, with threads={threads}: {medians[ours, threads] * scale:.1f} ms,"
            f" {statistics.median(ratios):.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            flush=True,
        )
    amxgemm.torch.unshare(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="append", help=f"by default, {', '.join(MODELS)}")
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    with serving.daemon():
        for name in arguments.model or MODELS:
            compare(name, arguments.tokens, arguments.rounds)


if __name__ == "__main__":
    main()
