"""Checks a tiny model of each of transformers' architectures, shared and from the daemon alone.

It fails if any gives another output than plain PyTorch, or is accepted and then does not run.
"""

import argparse
import gc
import logging
import math
import resource
import sys
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from pathlib import Path
from typing import Any

import common
import serving
import tiny
import tiny_inputs
import torch
import transformers
from torch.utils._pytree import tree_leaves

import amxgemm
import amxgemm.torch

CPU_SECONDS = 6  # for finding a model and an input that run; and then as long again, twice
MEMORY_BYTES = 6 << 30
TOLERANCE = 1e-3  # of an output's largest magnitude
REFUSALS = amxgemm.InvalidError, amxgemm.UnsupportedError, amxgemm.NotFoundError


def outputs(model: Any, inputs: tiny.Settings) -> list[torch.Tensor]:
    torch.manual_seed(1)  # some models draw noise
    with torch.no_grad():
        leaves = tree_leaves(model(**deepcopy(inputs)))
    return [leaf.clone() for leaf in leaves if isinstance(leaf, torch.Tensor) and leaf.numel()]


def agree(ours: list[torch.Tensor], theirs: list[torch.Tensor]) -> bool:
    def is_close(a: torch.Tensor, b: torch.Tensor) -> bool:
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        scale = float(b.double().nan_to_num(0, 0, 0).abs().max())
        return torch.allclose(a.double(), b.double(), rtol=0, atol=TOLERANCE * scale)

    return len(ours) == len(theirs) and all(map(is_close, ours, theirs))


def describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((each for each in reversed(frames) if "/models/" in each.filename), frames[-1])
    return f"{Path(frame.filename).name}:{frame.lineno}: {error!r:.300}"


def find(kind: str, class_name: str) -> tuple[Any, tiny.Settings, list[torch.Tensor]] | str:
    """A model, an input and its output in plain PyTorch; or else why there is none."""
    failures: list[str] = []
    try:
        configurations = list(tiny.configurations(kind, class_name))
    except Exception as error:
        return describe(error)
    for configure in configurations:
        try:
            model = tiny.build(class_name, configure)
            candidates = list(tiny_inputs.inputs(model, kind))
        except Exception as error:
            failures.append(describe(error))
            if isinstance(error, MemoryError | ImportError):  # and a wider one would be no better
                break
            continue
        if not candidates:
            return "it takes none of the inputs that are tried"
        for inputs in candidates:
            try:
                expected = outputs(model, inputs)
            except Exception as error:
                failures.append(describe(error))
                continue
            # A comparison of NaNs, or of values that have underflowed, would say nothing.
            peaks = [float(tensor.double().abs().max()) for tensor in expected]
            if not any(map(math.isnan, peaks)) and max(peaks, default=0) > 1e-30:
                return model, inputs, expected
            failures.append("its output is empty, NaN or next to zero")
    return "; ".join(list(dict.fromkeys(failures))[:3])


def check(kind: str, class_name: str, tell: Callable[[tuple[str, str]], None]) -> None:
    """The last thing that it tells is the verdict, even if it then dies."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, 3 * CPU_SECONDS))
    tell(("not built", "it takes too long"))
    if isinstance(found := find(kind, class_name), str):
        return tell(("not built", found))
    resource.setrlimit(resource.RLIMIT_CPU, (3 * CPU_SECONDS, 3 * CPU_SECONDS))
    tell(("broken", "it died"))
    model, inputs, expected = found
    ways = {
        "shared": lambda: amxgemm.torch.share(model, "model", replace=True),
        "from the daemon": lambda: amxgemm.torch.from_pretrained("model"),
    }
    for way, make in ways.items():
        ours = None
        try:
            ours = make()
            if not agree(outputs(ours, inputs), expected):
                return tell(("wrong", way))
        except Exception as error:
            is_refusal = ours is None and isinstance(error, REFUSALS)
            return tell(("refused" if is_refusal else "broken", f"{way}: {describe(error)}"))
    tell(("same", f"{amxgemm.torch.report(model).fraction_moved:.1%} moved"))


def verdict(kind: str, class_name: str) -> tuple[str, str]:
    receiver, sender = common.FORK.Pipe(duplex=False)
    child = common.FORK.Process(target=check, args=(kind, class_name, sender.send))
    child.start()
    child.join()
    latest = "broken", "it did not start"
    while receiver.poll():
        latest = receiver.recv()
    return latest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="model types; by default, all")
    parser.add_argument("--part", default="0/1", help="I/N: every Nth of them, from the Ith")
    arguments, classes = parser.parse_args(), tiny.classes()
    first, step = map(int, arguments.part.split("/"))
    kinds = (arguments.kinds or list(classes))[first::step]
    print(f"{len(kinds)} model types of transformers {transformers.__version__}")
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    logging.disable()
    for kind in "llava", "mixtral", "detr":  # so that the children need not import what most use
        getattr(transformers, classes[kind])
    gc.freeze()  # or each child would copy the pages of all that is imported

    counts: Counter[str] = Counter()
    with serving.daemon(threads=1):
        for kind in kinds:
            outcome, detail = verdict(kind, classes[kind])
            counts[outcome] += 1
            print(f"{kind:36} {outcome:10} {detail}", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.most_common()))
    sys.exit(bool(counts["wrong"] or counts["broken"]))


if __name__ == "__main__":
    main()
