"""Tells which of the daemon's activations a module computes, and whether anybody has patched it."""

import sys
from types import BuiltinFunctionType
from typing import Any

from torch import nn
from torch.nn import functional as F
from torch.nn.modules import module as every_module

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
CONV1D = "transformers.pytorch_utils.Conv1D"
_OTHER_CLASSES = (
    "torch.nn.modules.activation.GELU",
    "torch.nn.modules.dropout.Dropout",
    "torch.nn.modules.linear.Linear",
    CONV1D,
)

# learn_classes fills these.
_activations: dict[type, Activation | None] = {}
_forwards: dict[type, Any] = {}  # each class's own


def class_of(value: object) -> str:
    return f"{type(value).__module__}.{type(value).__qualname__}"


def activation_of(function: Any) -> Activation | None:
    if type(function) is nn.GELU:
        return "gelu_tanh" if function.approximate == "tanh" else "gelu"
    return _activations.get(type(function))


def is_defined_in(function: Any, module_name: str) -> bool:
    """A patch may have taken the original's name and module, but not its globals."""
    return getattr(function, "__globals__", {}).get("__name__") == module_name


def learn_classes() -> None:
    """Until this has seen a class unpatched, its modules count as patched."""
    for name in (*_CLASSES, *_OTHER_CLASSES):
        module_name, _, class_name = name.rpartition(".")
        kind = getattr(sys.modules.get(module_name), class_name, None)
        if kind is None or not is_defined_in(kind.forward, module_name):
            continue
        if kind.forward.__qualname__ == f"{class_name}.forward":
            _activations[kind], _forwards[kind] = _CLASSES.get(name), kind.forward


def is_unpatched(module: nn.Module) -> bool:
    """With `is_torch_unpatched`, whether calling it would do just what its class was written to."""
    kind = type(module)
    return kind.forward is _forwards.get(kind) and not (
        module._forward_hooks or module._forward_pre_hooks or "forward" in vars(module)
    )


def _original(function: Any, module_name: str = F.__name__) -> Any:
    is_builtin = isinstance(function, BuiltinFunctionType)
    return function if is_builtin or is_defined_in(function, module_name) else None


_linear, _relu, _gelu, _silu, _dropout = map(
    _original, (F.linear, F.relu, F.gelu, F.silu, F.dropout)
)
_call = _original(nn.Module.__call__, every_module.__name__)


def is_torch_unpatched() -> bool:
    """As far as the calls of those classes go."""
    return (
        F.linear is _linear
        and F.relu is _relu
        and F.gelu is _gelu
        and F.silu is _silu
        and F.dropout is _dropout
        and nn.Module.__call__ is _call
        and not (every_module._global_forward_hooks or every_module._global_forward_pre_hooks)
    )
