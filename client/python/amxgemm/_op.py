"""One multiplication, and its form in C."""

from ctypes import addressof
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple, TypedDict

import numpy as np

from ._array import Array, Matrix, dense, matrix
from ._errors import InvalidError
from ._library import ACTIVATIONS, DTYPES, OP, Activation, enumerator, integer
from ._routing import Routing, biases, encode_routing
from ._weight import Weight


@dataclass(slots=True, eq=False)
class Op:
    """out = activation(alpha * a_scales * (a - a_zero_point) @ W.T + bias) * mul + beta * out

    `a` is (..., k) and `out` is (..., n). `mul` has the shape and type of `out`, and may be `out`.
    `bias` has n values and `a_scales` one for each row, both in f32. If the weight is a stack,
    `routing` chooses its experts, and says what `out` is.
    """

    weight: Weight
    a: Array
    out: Array
    _: KW_ONLY
    alpha: float = 1.0
    beta: float = 0.0
    bias: "Array | None" = None
    activation: Activation | None = None
    mul: "Array | None" = None
    a_scales: "Array | None" = None
    a_zero_point: int = 0
    routing: Routing | None = None


class Fused(TypedDict, total=False):
    """The keywords of an Op."""

    alpha: float
    beta: float
    bias: "Array | None"
    activation: Activation | None
    mul: "Array | None"
    a_scales: "Array | None"
    a_zero_point: int
    routing: Routing | None


class Encoded(NamedTuple):
    fields: bytes  # an amxgemm_op
    multiplications: int
    operands: object  # to keep alive while it runs, whatever is assigned to the Op meanwhile


def result_shape(weight: Weight, routing: Routing | None) -> tuple[int, ...]:
    """What one row of `a` becomes."""
    if routing is None:
        return (weight.n,)
    return (routing.down.n,) if routing.down else (*np.shape(routing.experts)[-1:], weight.n)


def encode(op: Op) -> Encoded:
    """It checks sizes, as the library sees only addresses."""
    weight = op.weight
    a = matrix("a", op.a)
    if a.columns != weight.k:
        raise InvalidError(f"a has {a.columns} columns, and the weight's k is {weight.k}")
    out = matrix("out", op.out, written=True)
    rows, columns, size = a.rows, weight.n, a.rows * weight.n * weight.k
    route = routed = None
    if op.routing is not None:
        route, routed = encode_routing(op.routing, weight, a.rows)
        if op.routing.down:
            columns, size = op.routing.down.n, 3 * size * route.per_row
        else:
            rows, size = rows * route.per_row, size * route.per_row
    elif weight.experts:
        raise InvalidError(
            f"the weight is a stack of {weight.experts} experts, and needs a routing"
        )
    _check_like_product("out", out, rows, columns)

    mul_address = mul_stride = 0
    if op.mul is not None:
        mul = matrix("mul", op.mul)
        _check_like_product("mul", mul, a.rows, weight.n)
        if mul.dtype != out.dtype:
            raise InvalidError(f"mul is {mul.dtype}, and out is {out.dtype}")
        mul_address, mul_stride = mul.address, mul.stride

    encoded = OP.pack(
        OP.size,
        op.alpha,
        op.beta,
        weight.id,
        a.rows,
        a.address,
        a.stride,
        out.address,
        out.stride,
        DTYPES[a.dtype],
        DTYPES[out.dtype],
        enumerator("activation", op.activation, ACTIVATIONS),
        integer("a_zero_point", op.a_zero_point, 32),
        dense("a_scales", op.a_scales, "f32", a.rows),
        biases("bias", op.bias, weight),
        mul_address,
        mul_stride,
        0 if route is None else addressof(route),
    )
    operands = weight, op.a, op.out, op.bias, op.mul, op.a_scales, route, routed
    return Encoded(encoded, size, operands)


def _check_like_product(what: str, found: Matrix, m: int, n: int) -> None:
    if found.rows != m or found.columns != n:
        raise InvalidError(f"{what} is {found.rows} x {found.columns}, and the product {m} x {n}")
