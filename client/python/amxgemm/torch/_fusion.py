"""Makes a feed-forward block one submission, with its activation.

Whenever it could matter that its layers are called one by one, as with a hook or an adapter, they
are.
"""

import inspect
import weakref
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from . import _products
from ._activations import activation_of, is_torch_unpatched, is_unpatched, learn_classes
from ._blocks import Block, block_of
from ._ops import is_plain, is_unobserved
from ._products import LISTED_BYTES
from ._weight import direct


class _Plan(NamedTuple):
    block: Block
    kinds: dict[str, Any]  # of the children
    code: object  # of `forward`, which may be another where the module is unpickled


def _code_of(function: Any) -> object:
    code = getattr(function, "__code__", None)
    return code and (code.co_code, code.co_names)


class _Forward:
    """Stands in for a block's `forward`. Its reference is weak, or a model would be a cycle."""

    def __init__(self, module: nn.Module, plan: _Plan) -> None:
        self._module, self._plan, forward = weakref.ref(module), plan, type(module).forward
        self._block, self._kinds, self._names = plan.block, plan.kinds, list(plan.kinds)
        self._original = forward if _code_of(forward) == plan.code else None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Forward, (self._module(), self._plan)

    def reduce_module(self, protocol: int) -> tuple[Any, ...]:
        """Stands in for its `__reduce_ex__`, or a shallow copy would run the original."""
        module: Any = self._module()
        reduced: Any = object.__reduce_ex__(module, protocol)
        make, arguments, state, *rest = reduced
        state = {key: value for key, value in state.items() if key != "__reduce_ex__"}
        if state.get("forward") is self:
            del state["forward"]
        return _remake, (make, arguments, self._plan), state, *rest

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
        if torch._C._is_torch_function_mode_enabled() or not is_torch_unpatched():
            return None
        if list(children) != self._names or not is_unobserved():  # a Sequential's order counts
            return None
        for name, kind in self._kinds.items():
            child: Any = children[name]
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
    learn_classes()
    for module in model.modules():
        if (
            "forward" not in vars(module)
            and (block := block_of(module))
            and _copies_usually(module)
        ):
            kinds = {name: type(child) for name, child in module._modules.items()}
            _install(module, _Plan(block, kinds, _code_of(type(module).forward)))


def _copies_usually(module: nn.Module) -> bool:
    methods = "__copy__", "__deepcopy__", "__reduce__", "__reduce_ex__", "__getstate__"
    return all(getattr(type(module), m, None) is getattr(nn.Module, m, None) for m in methods)


def _install(module: nn.Module, plan: _Plan) -> None:
    forward = _Forward(module, plan)
    vars(module).update(forward=forward, __reduce_ex__=forward.reduce_module)


def _remake(make: Any, arguments: Any, plan: _Plan) -> nn.Module:
    learn_classes()
    module: nn.Module = make(*arguments)
    _install(module, plan)
    return module
