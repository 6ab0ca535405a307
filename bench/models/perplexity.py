"""Measures what each stored type costs in perplexity, and how much of that is its arithmetic.

It fails if the arithmetic adds 1% to that of f32 on the same stored values, or if our s4 weights
are worse than plainly rounded ones.
"""

import hashlib
import math
import sys
from pathlib import Path

import common
import numpy as np
import serving
import torch
from numpy.typing import NDArray
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

import amxgemm
import amxgemm.torch

# Stored types, with any group size.
CASES = "f32 bf16 fp8 fp8:128 s8 s8:32 s4:32 s4:128 q6_k q4_k"
MOST_FOR_ARITHMETIC = 0.01
K_TYPE_BLOCK = 256


def perplexity(model: PreTrainedModel, windows: torch.Tensor) -> float:
    with torch.inference_mode():
        losses = [model(window[None], labels=window[None]).loss.item() for window in windows]
    return math.exp(sum(losses) / len(losses))


def round_to_four_bits(weight: NDArray[np.float32], group_size: int) -> None:
    """To the nearest of 16 levels that span each group's values and include 0."""
    for first in range(0, weight.shape[1], group_size):
        group = weight[:, first : first + group_size]
        least = np.minimum(group.min(axis=1, keepdims=True), 0)
        greatest = np.maximum(group.max(axis=1, keepdims=True), 0)
        scale = np.where(greatest > least, (greatest - least) / 15, 1)
        zero = np.rint(-least / scale)
        group[:] = (np.clip(np.rint(group / scale) + zero, 0, 15) - zero) * scale


def four_bit_reference(name: str, group_size: int) -> PreTrainedModel:
    """Plain PyTorch on rounded weights. Its activations stay in f32."""
    model = common.load(name)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            round_to_four_bits(module.weight.detach().numpy(), group_size)
        elif isinstance(module, Conv1D):
            round_to_four_bits(module.weight.detach().numpy().T, group_size)
    return model


def shared_model(
    name: str, store_as: amxgemm.DType, group_size: int, activation_bits: int | None
) -> PreTrainedModel:
    """For a K type, matrices that are no whole number of its blocks stay as they are."""
    model = common.load(name)
    misfits = [
        path
        for path, module in model.named_modules()
        if isinstance(module, torch.nn.Linear | torch.nn.Embedding)
        and store_as.endswith("_k")
        and module.weight.shape[1] % K_TYPE_BLOCK
    ]
    return amxgemm.torch.share(
        model,
        "model",
        store_as=store_as,
        group_size=group_size,
        activation_bits=activation_bits,
        exclude=misfits,
    )


def with_stored_values(name: str, shared: PreTrainedModel) -> tuple[PreTrainedModel, set[int]]:
    """Plain PyTorch on the values that the daemon holds, and the precisions that it gave them."""
    model, stored = common.load(name), amxgemm.connect().open_model("model")
    weights = (stored.weight(key) for key, entry in stored.entries.items() if entry.weight_id)
    precisions = {weight.activation_bits for weight in weights}
    for path, module in model.named_modules():
        weight = getattr(shared.get_submodule(path), "weight", None)
        if isinstance(weight, amxgemm.torch.SharedWeight):
            module.weight.detach().copy_(weight)
    return model, precisions - {0}


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=8, help=f"of {common.WINDOW} tokens each")
    parser.add_argument("--cases", nargs="+", default=CASES.split(), metavar="TYPE[:GROUP]")
    parser.add_argument("--activation-bits", type=int, help="by default, the daemon's choice")
    parser.add_argument("--isa", default="auto")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    windows = common.read_windows(arguments.model, arguments.text, arguments.windows)
    digest = hashlib.sha256(arguments.text.read_bytes()).hexdigest()
    print(f"{windows.numel()} tokens of {arguments.text.name}, whose SHA-256 starts {digest[:16]}")

    print(f"plain PyTorch: {perplexity(common.load(arguments.model), windows):.3f}")
    print("stored   bits of A  perplexity  with f32 arithmetic  change")
    missed = []
    for case in arguments.cases:
        store_as, _, group = case.partition(":")
        group_size = int(group or 0)
        with serving.daemon("--isa", arguments.isa):
            model = shared_model(arguments.model, store_as, group_size, arguments.activation_bits)
            ours = perplexity(model, windows)
            model, precisions = with_stored_values(arguments.model, model)
        reference = perplexity(model, windows)
        bits = ", ".join(map(str, sorted(precisions)))
        change = ours / reference - 1
        print(f"{case:8} {bits:>9} {ours:11.3f} {reference:20.3f} {change:+7.2%}", flush=True)
        if not change <= MOST_FOR_ARITHMETIC:
            missed.append(case)
        if store_as == "s4" and group_size:
            rounded = perplexity(four_bit_reference(arguments.model, group_size), windows)
            print(f"{'  plainly rounded':30} {rounded:20.3f}", flush=True)
            if not ours <= rounded:
                missed.append(f"{case}, against plain rounding")
    if missed:
        sys.exit(f"Over the bound: {missed}")


if __name__ == "__main__":
    main()
