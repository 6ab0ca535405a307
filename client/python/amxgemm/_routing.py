"""Which experts of a stack each row visits, and its form in C."""

from ctypes import sizeof
from dataclasses import KW_ONLY, dataclass

import numpy as np

from . import _library as c
from ._array import Array, Matrix, dense, matrix
from ._errors import InvalidError
from ._weight import Weight


@dataclass(slots=True, eq=False)
class Routing:
    """For an op on a stack. `experts` is (..., per_row) integers: a list for each row of `a`.

    Without `down`, `out` is (..., per_row, n): each row's product with each expert in its list.

    With `down`, the op is a whole layer whose gate is its weight, and `out` is (..., down.n):

        g = min(a @ W[e].T + bias[e], limit)
        u = clamp(a @ up[e].T + up_bias[e], -limit, limit) + up_offset
        out = alpha * sum(factor * ((activation(g) * u) @ down[e].T + down_bias[e])) + beta * out

    `factors` is f32 in the shape of `experts`, and each bias is experts x n. Without `up`, a weight
    with 2 * down.k channels holds gate and up, as halves or `interleaved`; otherwise u is 1. With a
    `slope`, "silu" is g * sigmoid(slope * g). gpt-oss has limit 7, slope 1.702 and up_offset 1.
    """

    experts: Array
    factors: "Array | None" = None
    _: KW_ONLY
    up: Weight | None = None
    down: Weight | None = None
    up_bias: "Array | None" = None
    down_bias: "Array | None" = None
    interleaved: bool = False
    limit: float = 0.0
    slope: float = 0.0
    up_offset: float = 0.0


def biases(what: str, array: "Array | None", weight: Weight) -> int:
    """The address of an optional bias, which for a stack has a row for each expert."""
    if weight.experts:
        return dense(what, array, "f32", weight.experts, weight.n)
    return dense(what, array, "f32", weight.n)


def encode_routing(routing: Routing, weight: Weight, m: int) -> tuple[c.Route, object]:
    """Also returns what it points to."""
    if not weight.experts:
        raise InvalidError("the op has a routing, but its weight is not a stack")
    indexes = _as_int32(routing.experts, weight.experts)
    experts = matrix("experts", indexes)
    if experts.dtype != "s32":
        raise InvalidError(f"experts is {experts.dtype}, and needs int32 or int64")
    if experts.rows != m:
        raise InvalidError(f"experts has {experts.rows} rows, and a has {m}")
    factors = Matrix(0, m, experts.columns, 0, "f32")
    if routing.factors is not None:
        factors = matrix("factors", routing.factors)
    if (factors.rows, factors.columns, factors.dtype) != (m, experts.columns, "f32"):
        raise InvalidError(
            f"factors is {factors.rows} x {factors.columns} {factors.dtype}, and needs"
            f" {m} x {experts.columns} f32"
        )
    route = c.Route(
        struct_size=sizeof(c.Route),
        per_row=experts.columns,
        experts=experts.address,
        ldexperts=experts.stride,
        factors=factors.address,
        ldfactors=factors.stride,
        up=routing.up.id if routing.up else 0,
        down=routing.down.id if routing.down else 0,
        up_bias=biases("up_bias", routing.up_bias, weight),
        down_bias=biases("down_bias", routing.down_bias, routing.down or weight),
        flags=routing.interleaved * c.INTERLEAVED,
        limit=routing.limit,
        slope=routing.slope,
        up_offset=routing.up_offset,
    )
    return route, (indexes, routing.factors, routing.up_bias, routing.down_bias)


def _as_int32(experts: Array, count: int) -> Array:
    """topk and argsort give int64, which no op can write, so a copy hides nothing."""
    if not str(getattr(experts, "dtype", "")).endswith("int64"):
        return experts
    wide = np.asarray(experts)
    outside = wide[(wide < 0) | (wide >= count)]
    if outside.size:
        raise InvalidError(f"experts has {outside[0]}, outside the stack's {count} experts")
    return wide.astype(np.int32, order="C")
