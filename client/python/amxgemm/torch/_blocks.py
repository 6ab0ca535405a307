"""Recognises a feed-forward block by what its `forward` does with a symbol, and not by any name.

That is run once, so it must be able to reach nothing but its input and the module's children.
Whatever else it read could change later, and whatever it wrote would never be written again.
"""

import inspect
from collections.abc import Callable, Iterator
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from torch import nn

from ._activations import activation_of
from ._inventory import is_conv1d
from ._weight import SharedWeight


class Block(NamedTuple):
    """down(activation(gate(x)) * up(x)), as the names of children."""

    activation: str
    gate: str
    up: str  # "" if there is none, and likewise down
    down: str


class _Symbol:
    """The result of calling a child, of a multiplication ("*"), or the input (""). No more."""

    def __init__(self, step: str = "", *operands: "_Symbol") -> None:
        self.step, self.operands = step, operands

    def __mul__(self, other: "_Symbol") -> "_Symbol":
        return _Symbol("*", self, other)

    __bool__ = __eq__ = __imul__ = None  # type: ignore[assignment]


class _Children:
    """Stands for `self`. It notes the calls, of which those of dropouts do nothing."""

    def __init__(self, module: nn.Module, calls: list[str]) -> None:
        def recorder(name: str) -> Callable[[_Symbol], _Symbol]:
            def call(operand: _Symbol) -> _Symbol:
                if type(module._modules[name]) is nn.Dropout:
                    return operand
                calls.append(name)
                return _Symbol(name, operand)

            return call

        vars(self).update({name: recorder(name) for name in module._modules})

    __setattr__ = __delattr__ = None  # type: ignore[assignment, misc]


class _Sequence(_Children):
    def __iter__(self) -> Iterator[Any]:
        return iter(vars(self).values())


def block_of(module: nn.Module) -> Block | None:
    children: dict[str, Any] = module._modules
    layers = {name for name, child in children.items() if _is_shared_linear(child)}
    activations = {name for name, child in children.items() if activation_of(child)}
    dropouts = {name for name, child in children.items() if type(child) is nn.Dropout}
    if not layers or len(activations) != 1 or layers | activations | dropouts != children.keys():
        return None
    if (forward := _confined_forward(module)) is None:
        return None

    calls: list[str] = []
    is_sequence = getattr(type(module), "__iter__", None) is nn.Sequential.__iter__
    try:
        result = forward((_Sequence if is_sequence else _Children)(module, calls), _Symbol())
        block = _parse(result, layers, activations)
    except Exception:  # it does something else
        return None
    return block if block and sorted(calls) == sorted(filter(None, block)) else None


def _confined_forward(module: nn.Module) -> FunctionType | None:
    """Without its globals and defaults. None if it has a closure, or names more than children."""
    forward, children = inspect.getattr_static(type(module), "forward"), module._modules
    if not isinstance(forward, FunctionType) or forward.__closure__:
        return None
    code = forward.__code__
    if any(isinstance(constant, CodeType) for constant in code.co_consts):
        return None
    if any(name not in children for name in code.co_names):
        return None
    if any(getattr(module, name) is not children[name] for name in code.co_names):
        return None
    return FunctionType(code, {"__builtins__": {}})


def _parse(result: _Symbol, layers: set[str], activations: set[str]) -> Block | None:
    def is_of_input(symbol: _Symbol) -> bool:
        return symbol.step in layers and symbol.operands[0].step == ""

    down = up = ""
    if result.step in layers:
        down, (result,) = result.step, result.operands
    if result.step == "*":
        other, result = sorted(result.operands, key=lambda operand: operand.step in activations)
        if not is_of_input(other):
            return None
        up = other.step
    if result.step not in activations or not is_of_input(result.operands[0]):
        return None
    return Block(result.step, result.operands[0].step, up, down)


def _is_shared_linear(module: Any) -> bool:
    is_linear = type(module) is nn.Linear or is_conv1d(module)
    return is_linear and isinstance(module._parameters.get("weight"), SharedWeight)
