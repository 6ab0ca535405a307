"""A module and its shared twin, with no need of transformers."""

import copy
import io

import torch
from torch import nn

from amxgemm.torch import share

MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
X = torch.linspace(-1, 1, 40).view(4, 10)


def pair(build=lambda: nn.Linear(10, 8), name="m"):
    torch.manual_seed(0)
    plain = build().eval().requires_grad_(False)
    return plain, share(copy.deepcopy(plain), name)


def saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)
