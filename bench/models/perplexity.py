"""Measures what each stored type costs in perplexity, and fails if that is over its bound."""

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

# The stored type, its group size, and the most that it may add to its reference's perplexity.
CASES: list[tuple[amxgemm.DType, int, float]] = [
    ("f32", 0, 0.0001),
    ("bf16", 0, 0.01),
    ("s8", 0, 0.03),
    ("s8", 32, 0.03),
    ("s4", 32, 0),
    ("s4", 128, 0),
]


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


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=8, help=f"of {common.WINDOW} tokens each")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    windows = common.read_windows(arguments.model, arguments.text, arguments.windows)
    digest = hashlib.sha256(arguments.text.read_bytes()).hexdigest()
    print(f"{windows.numel()} tokens of {arguments.text.name}, whose SHA-256 starts {digest[:16]}")

    plain = perplexity(common.load(arguments.model), windows)
    print(f"plain PyTorch: {plain:.3f}")
    print("stored  group  perplexity  reference  change   bound")
    missed = []
    for store_as, group_size, bound in CASES:
        with serving.daemon():
            model = common.load(arguments.model)
            amxgemm.torch.share(model, "model", store_as=store_as, group_size=group_size)
            ours = perplexity(model, windows)
        reference = plain
        if store_as == "s4":
            reference = perplexity(four_bit_reference(arguments.model, group_size), windows)
        change = ours / reference - 1
        row = f"{store_as:6} {group_size:6} {ours:11.3f} {reference:10.3f}"
        print(f"{row} {change:+7.2%} {bound:7.2%}", flush=True)
        if not change <= bound:
            missed.append((store_as, group_size))
    if missed:
        sys.exit(f"Over the bound: {missed}")


if __name__ == "__main__":
    main()
