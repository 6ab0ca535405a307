"""Saves the weight and the input of each linear layer as a model reads a text, for outliers.py."""

from pathlib import Path

import common
import numpy as np
import torch


def main() -> None:
    parser = common.parser(__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("out", type=Path, help="an .npz file, for NAME.w and NAME.a")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    model = common.load(arguments.model)
    layers = {
        layer: name for name, layer in model.named_modules() if isinstance(layer, torch.nn.Linear)
    }
    arrays = {}

    def keep(layer: torch.nn.Linear, inputs: tuple[torch.Tensor]) -> None:
        arrays[f"{layers[layer]}.w"] = layer.weight.detach().numpy()
        arrays[f"{layers[layer]}.a"] = inputs[0][0].numpy().copy()

    for layer in layers:
        layer.register_forward_pre_hook(keep)
    with torch.inference_mode():
        model(common.read_windows(arguments.model, arguments.text, 1))
    np.savez(arguments.out, allow_pickle=False, **arrays)


if __name__ == "__main__":
    main()
