"""Makes a feed-forward block one submission, with its activation.

A block is known by what its `forward` does with a symbol, and not by any name. Whenever it could
matter that its layers are called one by one, as with a hook or an adapter, they are.
"""

import copy
import inspect
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules import module as every_module

from . import _products
from ._activations import activation_of, is_unpatched
from ._inventory import is_conv1d
from ._ops import is_plain, is_unobserved
from ._products import LISTED_BYTES
from ._weight import SharedWeight, direct


class _Symbol:
    """The result of calling a child, of a multiplication ("*"), or the input (""). No more."""

    def __init__(self, step: str = "", *operands: "_Symbol") -> None:
        self.step, self.operands = step, operands

    def __mul__(self, other: "_Symbol") -> "_Symbol":
        return _Symbol("*", self, other)


class _Block(NamedTuple):
    """down(activation(gate(x)) * up(x)), as the names of children."""

    activation: str
    gate: str
    up: str  # "" if there is none, and likewise down
    down: str


class _Forward:
    """Stands in for a block's `forward`. Its reference is weak, or a model would be a cycle."""

    def __init__(self, module: nn.Module, block: _Block, kinds: dict[str, Any]) -> None:
        self._module, self._block, self._kinds = weakref.ref(module), block, kinds
        self._original = type(module).forward

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forward, (self._module(), self._block, self._kinds)

    @property
    def __signature__(self) -> inspect.Signature:
        module: Any = self._module()
        return inspect.signature(type(module).forward.__get__(module))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        module: Any = self._module()
        forward = type(module).forward
        is_usual = len(args) == 1 and not (
            kwargs or module.training or torch.compiler.is_compiling()
        )
        if is_usual and forward is self._original:
            out = self._fused(module._modules, args[0])
            if out is not None:
                return out
        return forward(module, *args, **kwargs)

    def _fused(self, children: dict[str, Any], x: Tensor) -> Tensor | None:
        if every_module._global_forward_hooks or every_module._global_forward_pre_hooks:
            return None
        if len(children) != len(self._kinds) or not is_unobserved():
            return None
        for name, kind in self._kinds.items():
            child: Any = children.get(name)
            if kind is not type(child) or not is_unpatched(child):
                return None
            if kind is nn.Dropout and child.training:
                return None

        block, layers = self._block, {}
        for role, name in ("gate", block.gate), ("up", block.up), ("down", block.down):
            if not name:
                continue
            parameters = children[name]._parameters
            weight, bias = parameters.get("weight"), parameters.get("bias", False)  # if pruned
            stored = direct(weight, bias, self._kinds[name] is not nn.Linear)
            if stored is None:
                return None
            if role == "gate":
                first, dtype = stored, weight.floating
            fits = (
                stored.k == first.n
                if role == "down"
                else (stored.n, stored.k) == (first.n, first.k)
            )
            if not fits or weight.floating is not dtype or stored.lanes is not first.lanes:
                return None
            layers[role] = stored.weight, bias
        if not is_plain(x, dtype) or (shape := x.shape)[-1:] != (first.k,):
            return None
        if not 0 < x.nbytes // first.k * first.n <= LISTED_BYTES:
            return None
        activation = activation_of(children[block.activation])
        assert activation
        return _products.feed_forward(first.lanes, x, shape[:-1], activation, **layers)


def fuse(model: nn.Module) -> None:
    for module in model.modules():
        kinds = {name: type(child) for name, child in module._modules.items()}
        if "forward" not in vars(module) and (block := _block_of(module)):
            vars(module)["forward"] = _Forward(module, block, kinds)


def _block_of(module: nn.Module) -> _Block | None:
    children: dict[str, Any] = module._modules
    layers = {name for name, child in children.items() if _is_shared_linear(child)}
    activations = {name for name, child in children.items() if activation_of(child)}
    dropouts = {name for name, child in children.items() if type(child) is nn.Dropout}
    if not layers or len(activations) != 1 or layers | activations | dropouts != children.keys():
        return None

    twin, calls = copy.copy(module), []

    def recorder(name: str) -> Any:
        def call(operand: _Symbol) -> _Symbol:
            calls.append(name)
            return operand if name in dropouts else _Symbol(name, operand)

        return call

    vars(twin)["_modules"] = {name: recorder(name) for name in children}
    try:
        block = _parse(type(module).forward(twin, _Symbol()), layers, activations)
    except Exception:  # it does something else
        return None
    steps = [name for name in calls if name not in dropouts]
    return block if block and sorted(steps) == sorted(filter(None, block)) else None


def _parse(result: _Symbol, layers: set[str], activations: set[str]) -> _Block | None:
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
    return _Block(result.step, result.operands[0].step, up, down)


def _is_shared_linear(module: Any) -> bool:
    is_linear = type(module) is nn.Linear or is_conv1d(module)
    return is_linear and isinstance(module._parameters.get("weight"), SharedWeight)
