"""Times workers that generate text through the daemon, against as many on plain PyTorch.

Both sides are forked from a parent that has loaded the model, as under a pre-fork web server. That
is plain PyTorch at its leanest, since its workers then share the parent's weights too. With
--load-in-workers, each worker loads the model after the fork instead.
"""

import functools
import hashlib
import os
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

import common
import serving
import torch
from common import FORK, pss
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedModel

import amxgemm
import amxgemm.torch

PROMPT_TOKENS = 8
# Four layers of the shape of Llama 3.2 1B's, and a smaller vocabulary: 1.2 GB in f32.
GENERATED = LlamaConfig(
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=4,
    num_attention_heads=32,
    num_key_value_heads=8,
    vocab_size=32000,
    tie_word_embeddings=True,
)

Loader = Callable[[], PreTrainedModel]


@dataclass
class Trial:
    model: str
    workers: int
    tokens: int
    load_in_workers: bool


@dataclass
class Result:
    tokens_per_second: float
    pss_bytes: int


def work(load: Loader, index: int, threads: int, parent: Connection) -> None:
    """Generates as many tokens as it is asked for, and answers with a digest of all the logits."""
    model = load()
    torch.set_num_threads(threads)
    prompt = list(range(100 * index + 100, 100 * index + 100 + PROMPT_TOKENS))
    logits: list[torch.Tensor] = []
    model.register_forward_hook(lambda module, inputs, output: logits.append(output.logits))
    while True:
        common.generate(model, prompt, parent.recv())
        parent.send(hashlib.sha256(torch.cat(logits, 1).numpy()).digest())
        logits.clear()


def run_server(trial: Trial, load: Loader, threads: int, check_alone: bool) -> Result:
    load = functools.cache(load)
    if not trial.load_in_workers:
        load()
    pipes = [FORK.Pipe() for _ in range(trial.workers)]
    ends = [ours for ours, _ in pipes]
    workers = [
        FORK.Process(target=work, args=(load, index, threads, theirs), daemon=True)
        for index, (_, theirs) in enumerate(pipes)
    ]
    for worker, (_, theirs) in zip(workers, pipes, strict=True):
        worker.start()
        theirs.close()

    def ask(some: list[Connection], tokens: int) -> list[bytes]:
        for end in some:
            end.send(tokens)
        return [end.recv() for end in some]

    ask(ends, 2)  # the first tokens pay for page faults and for connecting
    began = time.perf_counter()
    together = ask(ends, trial.tokens)
    seconds = time.perf_counter() - began
    memory = pss(os.getpid()) + sum(pss(worker.pid) for worker in workers)
    if check_alone and together != [ask([end], trial.tokens)[0] for end in ends]:
        sys.exit("A worker's logits are not the same alone as beside the others")
    for worker in workers:
        worker.kill()
    return Result(trial.workers * trial.tokens / seconds, memory)


def plain(trial: Trial, threads: int) -> Result:
    return run_server(trial, lambda: common.load(trial.model), threads, check_alone=False)


def shared(trial: Trial, store_as: amxgemm.DType | None, check_alone: bool) -> Result:
    def load() -> PreTrainedModel:
        return amxgemm.torch.share(common.load(trial.model), "model", store_as=store_as)

    with serving.daemon() as service:
        result = run_server(trial, load, 1, check_alone)
        result.pss_bytes += pss(service.daemon.pid)
        return result


def save_generated(folder: str) -> None:
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(GENERATED).save_pretrained(folder)


def apart(function: Callable[..., Any], *arguments: object) -> Any:
    """In a process of its own, so that no trial inherits another's memory."""
    with ProcessPoolExecutor(1, FORK, torch.set_num_threads, (1,)) as pool:
        return pool.submit(function, *arguments).result()


def compare(title: str, trial: Trial, types: list[amxgemm.DType], rounds: int) -> None:
    cpus = len(os.sched_getaffinity(0))
    thread_counts = sorted({1, max(cpus // trial.workers, 1), cpus})
    rivals = [f"PyTorch, threads={threads}" for threads in thread_counts]
    results: dict[str, list[Result]] = defaultdict(list)
    for turn in range(rounds):
        for label, threads in zip(rivals, thread_counts, strict=True):
            results[label].append(apart(plain, trial, threads))
        for store_as in None, *types:
            results[f"amxgemm, {store_as or 'default'}"].append(
                apart(shared, trial, store_as, turn == 0)
            )

    speeds = {label: [run.tokens_per_second for run in runs] for label, runs in results.items()}
    best = max(statistics.median(speeds[label]) for label in rivals)
    print(f"\n{title}: {trial.workers} workers, {trial.tokens} tokens each, median of {rounds}")
    print(f"{'':20} tokens/s  lowest highest  over PyTorch  PSS, MiB")
    for label, runs in results.items():
        speed, lowest, highest = (pick(speeds[label]) for pick in (statistics.median, min, max))
        memory = statistics.median(run.pss_bytes for run in runs) / 2**20
        row = f"{label:20} {speed:8.1f} {lowest:7.1f} {highest:7.1f}"
        print(f"{row} {speed / best:12.2f}x {memory:9.0f}", flush=True)


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=32, help="for each worker")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--types", nargs="*", default=["s8"], help="to store weights as, too")
    parser.add_argument("--load-in-workers", action="store_true")
    parser.add_argument("--no-generated", action="store_true", help="only the named model")
    arguments = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads do not survive a fork

    with tempfile.TemporaryDirectory() as folder:
        models = {arguments.model: arguments.model}
        if not arguments.no_generated:
            apart(save_generated, folder)
            models["generated"] = folder
        for title, model in models.items():
            trial = Trial(model, arguments.workers, arguments.tokens, arguments.load_in_workers)
            compare(title, trial, arguments.types, arguments.rounds)


if __name__ == "__main__":
    main()
