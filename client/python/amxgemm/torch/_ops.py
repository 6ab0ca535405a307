"""The daemon's work as operators of PyTorch, which tracers record and compilers call.

A weight is given as its handle. Anybody can call an operator, so each checks what it is given.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _python_dispatch

from .._errors import InvalidError, UnsupportedError
from . import _products
from ._products import FLOATING, Gating
from ._stored import Stored, stored_of

_library: Any = torch.library.Library("amxgemm", "DEF")  # type: ignore[no-untyped-call]

_PLAIN = Tensor, torch.nn.Parameter


def is_unobserved() -> bool:
    """Whether no tracer, transform or autocast needs to see this thread's operators.

    If so, a product of plain tensors can skip the dispatcher, which costs more than a small one.
    """
    return not (
        torch._C._len_torch_dispatch_stack()
        or _python_dispatch._is_in_torch_dispatch_mode  # those before the dispatcher too
        or torch._C._is_any_autocast_enabled()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_plain(tensor: Tensor, dtype: torch.dtype) -> bool:
    """Dense values on the CPU, with no lazy flag and no gradient to track."""
    return (
        type(tensor) in _PLAIN
        and tensor.dtype is dtype
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_neg())
        and not (tensor.requires_grad and torch.is_grad_enabled())
    )


def _check_input(stored: Stored, x: Tensor, experts: Tensor | None = None) -> None:
    if x.dtype not in FLOATING or x.shape[-1:] != (stored.k,):
        raise InvalidError(
            f"{stored.names[0][0]} takes rows of {stored.k} float32, bfloat16 or float16 values,"
            f" and got {x.dtype} {list(x.shape)}"
        )
    if experts is not None and not (x.ndim == experts.ndim == 2 and len(x) == len(experts)):
        raise InvalidError(f"experts is {list(experts.shape)}, for an input of {list(x.shape)}")


def _check_shape(what: str, tensor: Tensor | None, *shape: int) -> None:
    if tensor is not None and tensor.shape != shape:
        raise InvalidError(f"{what} is {list(tensor.shape)}, and needs to be {list(shape)}")


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, n: int) -> Tensor:
    stored = stored_of(weight)
    _check_input(stored, x)
    _check_shape("bias", bias, stored.n)
    _check_channels(stored, n)
    return _products.linear(stored, x, x.shape, bias)


def _rows(weight: Tensor, indexes: Tensor, k: int) -> Tensor:
    return torch.from_numpy(stored_of(weight).rows(indexes.numpy()))


def _routed(x: Tensor, weight: Tensor, experts: Tensor, n: int) -> Tensor:
    stored = stored_of(weight)
    _check_input(stored, x, experts)
    _check_channels(stored, n)
    return _products.routed(stored, x, experts)


def _experts(
    x: Tensor,
    gate_up: Tensor,
    down: Tensor,
    experts: Tensor,
    factors: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    activation: str,
    interleaved: bool,
    limit: float,
    slope: float,
    up_offset: float,
) -> Tensor:
    first, second = stored_of(gate_up), stored_of(down)
    _check_input(first, x, experts)
    _check_channels(second, first.k)
    _check_shape("factors", factors, *experts.shape)
    _check_shape("bias", bias, first.experts, first.weight.n)
    _check_shape("down_bias", down_bias, second.experts, second.n)
    gating = Gating(activation, interleaved, limit, slope, up_offset)
    return _products.expert_layer(first, second, x, experts, factors, bias, down_bias, gating)


def _check_channels(stored: Stored, n: int) -> None:
    """A compiler has laid out memory for that many."""
    if stored.n != n:
        raise InvalidError(f"{stored.names[0][0]} has {stored.n} channels, not {n}")


def _needs_derivative(value: object) -> bool:
    if not isinstance(value, Tensor):
        return False
    if torch.is_grad_enabled() and value.requires_grad:
        return True
    unpack: Any = forward_ad.unpack_dual
    return forward_ad._current_level >= 0 and unpack(value).tangent is not None


def _linear_by_values(x: Tensor, weight: Tensor, bias: Tensor | None, n: int) -> Tensor:
    values = ops.rows(weight, torch.arange(n, device="cpu"), x.shape[-1])
    return torch.nn.functional.linear(x, values.to(x.dtype), bias)


def _no_derivative(*_: object) -> Tensor:
    raise UnsupportedError(
        "the daemon's op for experts has no derivative; use torch.no_grad(), or call the model"
        " itself in place of a graph that was captured without gradients"
    )


def _register(
    kernel: Callable[..., Tensor],
    fake: Callable[..., Tensor],
    differentiable: Callable[..., Tensor] | None = None,
) -> None:
    name = kernel.__name__.removeprefix("_")
    _library.define(torch.library.infer_schema(kernel, mutates_args=(), op_name=name))
    _library.impl(name, kernel, "CPU")
    torch.library.register_fake(f"amxgemm::{name}", fake, lib=_library)
    operator = getattr(torch.ops.amxgemm, name).default

    def under_autograd(*args: Any) -> Any:
        """PyTorch's default would take every derivative for zero."""
        if differentiable and any(map(_needs_derivative, args)):
            return differentiable(*args)
        with torch._C._AutoDispatchBelowAutograd():
            return operator(*args)

    if differentiable:
        _library.impl(name, under_autograd, "Autograd")


_register(_linear, lambda x, weight, bias, n: x.new_empty((*x.shape[:-1], n)), _linear_by_values)
_register(_rows, lambda weight, rows, k: rows.new_empty((*rows.shape, k), dtype=torch.float32))
_register(_routed, lambda x, weight, experts, n: x.new_empty((*experts.shape, n)), _no_derivative)
_register(_experts, lambda x, *_: x.new_empty(x.shape), _no_derivative)

ops = torch.ops.amxgemm
