"""Measures what the daemon's arithmetic costs in perplexity, on GGUF files of a Llama-like model.

It fails if that adds 1% to the perplexity of f32 arithmetic on the same values.
"""

import os
import subprocess
import sys
from pathlib import Path

import common
import serving
import torch
from perplexity import MOST_FOR_ARITHMETIC, perplexity
from transformers import PreTrainedModel

import amxgemm

GGUF_NAMES = {
    "q_proj": "attn_q",
    "k_proj": "attn_k",
    "v_proj": "attn_v",
    "o_proj": "attn_output",
    "gate_proj": "ffn_gate",
    "up_proj": "ffn_up",
    "down_proj": "ffn_down",
}


def channel_order(path: str, channels: int, head_size: int) -> torch.Tensor:
    """The file's channel for each of the model's. It interleaves the halves of a rotated head."""
    order = torch.arange(channels)
    if path.endswith(("q_proj", "k_proj")):
        return order.view(-1, head_size // 2, 2).transpose(1, 2).flatten()
    return order


def gguf_name(path: str) -> str:
    if path == "lm_head":
        return "token_embd.weight"  # the model's embeddings are tied
    parts = path.split(".")
    return f"blk.{parts[2]}.{GGUF_NAMES[parts[-1]]}.weight"


def compare(model: PreTrainedModel, windows: torch.Tensor) -> tuple[float, float, set[str]]:
    """The perplexities through the daemon and in f32, and the types that it holds."""
    client, types = amxgemm.connect(), set()
    linears = {p: m for p, m in model.named_modules() if isinstance(m, torch.nn.Linear)}
    for path, linear in linears.items():
        weight = client.lookup(gguf_name(path))
        order = channel_order(path, weight.n, model.config.head_dim)
        linear.weight.detach().copy_(torch.from_numpy(client.read_rows(weight, order.numpy())))
        linear.forward = lambda x, weight=weight, order=order: client.matmul(weight, x)[..., order]
        types.add(weight.dtype)
    ours = perplexity(model, windows)
    for linear in linears.values():
        del linear.forward
    return ours, perplexity(model, windows), types


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("files", type=Path, nargs="+", help="the model, as GGUF")
    parser.add_argument("--windows", type=int, default=8, help=f"of {common.WINDOW} tokens each")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    windows = common.read_windows(arguments.model, arguments.text, arguments.windows)
    model = common.load(arguments.model)
    ctl = Path(os.environ["AMXGEMM_BUILD"], "amxgemmctl")
    print("perplexity  with f32 arithmetic  change  file")
    missed = []
    for file in arguments.files:
        with serving.daemon():
            subprocess.run([ctl, "load", file], check=True, stdout=subprocess.DEVNULL)
            ours, reference, types = compare(model, windows)
        change = ours / reference - 1
        print(
            f"{ours:10.3f} {reference:20.3f} {change:+7.2%}  {file.name}:",
            ", ".join(sorted(types)),
            flush=True,
        )
        if not change <= MOST_FOR_ARITHMETIC:
            missed.append(file.name)
    if missed:
        sys.exit(f"Over the bound: {missed}")


if __name__ == "__main__":
    main()
