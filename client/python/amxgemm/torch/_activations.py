"""Tells which of the daemon's activations a module or a function computes."""

import functools
from typing import Any

from torch import nn

from .._library import Activation

# By name, so that transformers need not be installed. A subclass may compute anything.
_CLASSES: dict[str, Activation] = {
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.SiLU": "silu",
    "transformers.activations.SiLUActivation": "silu",
    "transformers.activations.GELUActivation": "gelu",
    "transformers.activations.GELUTanh": "gelu_tanh",
    "transformers.activations.NewGELUActivation": "gelu_tanh",
}


def class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def activation_of(function: Any) -> Activation | None:
    if type(function) is nn.GELU:
        return "gelu_tanh" if function.approximate == "tanh" else "gelu"
    kind: Any = type(function)
    return _by_class(kind)


@functools.cache
def _by_class(kind: type) -> Activation | None:
    return _CLASSES.get(f"{kind.__module__}.{kind.__qualname__}")


def is_unpatched(module: nn.Module) -> bool:
    """Whether calling it would do just what its class does, so that the call can be left out."""
    return not (module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module))
