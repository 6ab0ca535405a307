"""The daemon's products, on plain tensors whose types and shapes the caller has checked.

These run hundreds of times for each token, so they fill in the ops themselves.
"""

import math
import weakref
from ctypes import addressof, c_size_t, c_void_p, memmove, sizeof, string_at
from typing import NamedTuple

import torch
from torch import Tensor

from .._library import ACTIVATIONS, DTYPES, INTERLEAVED, OP, Activation, Route, libc
from .._routing import Routing
from .._ticket import run
from .._weight import Weight
from ._lanes import SHARED_BYTES, Buffer, Lane, Lanes
from ._stored import Followers, Stored

FLOATING = {
    torch.float32: DTYPES["f32"],
    torch.bfloat16: DTYPES["bf16"],
    torch.float16: DTYPES["f16"],
}
# A list needs all of its matrices at once, and gains nothing at sizes beyond this.
LISTED_BYTES = SHARED_BYTES // 2
_MOST_FOLLOWERS = 7

libc.memcmp.argtypes = [c_void_p, c_void_p, c_size_t]

Shape = tuple[int, ...]
Layer = tuple[Weight, Tensor | None]  # with its bias


class Gating(NamedTuple):
    """What a layer of experts does between its products; see Routing."""

    activation: str
    interleaved: bool = False
    limit: float = 0.0
    slope: float = 0.0
    up_offset: float = 0.0


class _Ahead(NamedTuple):
    """Products that were computed before anybody asked for them."""

    followers: Followers
    input: Buffer
    form: tuple[Shape, torch.dtype, bool]  # the last is inference mode
    results: dict[int, tuple[bytes | None, Tensor]]  # by weight ID, with the bias that each had


def linear(stored: Stored, x: Tensor, shape: Shape, bias: Tensor | None) -> Tensor:
    """Layers that were given the same tensor in turn, as Q, K and V are, become one submission.

    The next time that the first of them runs, its *followers* run with it. Each result is kept
    until it is asked for with the same bytes of input and bias, so a wrong guess costs only time.
    """
    lease = stored.lanes.take()
    lane, weight, a = lease.lane, stored.weight, x.contiguous()
    ahead, latest = lane.ahead, lane.latest  # once, as a fork in another thread clears them
    out = _claim(lane, ahead, weight, a, shape, bias) if ahead else None
    if out is None:
        if latest and latest[0]() is x and latest[1] is not stored.followers:
            if len(latest[1]) < _MOST_FOLLOWERS:
                latest[1].setdefault(weight.id, (weight, bias))
        else:
            lane.latest = weakref.ref(x), stored.followers
        if stored.followers and 0 < a.nbytes <= LISTED_BYTES // 4:
            out = _run_ahead(lane, (weight, bias), stored.followers, a, shape)
        else:
            rows, dtype, floats = shape[:-1], a.dtype, _floats(bias)
            m, out = math.prod(rows), lane.result((*rows, weight.n), dtype)
            op = _pack(weight, m, a.data_ptr(), out.data_ptr(), FLOATING[dtype], floats)
            run(lane.client._connection_for(weight), op, m * weight.n * weight.k, (a, out, floats))
    stored.lanes.put_back(lease)
    return out


def _run_ahead(lane: Lane, leader: Layer, followers: Followers, a: Tensor, shape: Shape) -> Tensor:
    if unclaimed := lane.ahead:
        for key in unclaimed.results:
            unclaimed.followers.pop(key, None)
    rows, dtype, size = shape[:-1], a.dtype, a.nbytes
    m, copy = math.prod(rows), lane.buffer(size)
    memmove(copy.address, a.data_ptr(), size)
    ops, biases, channels = b"", [], 0
    results: dict[int, tuple[bytes | None, Tensor]] = {}
    for weight, bias in filter(None, [leader, *followers.values()]):
        has_room = not ops or m * (channels + weight.n) * dtype.itemsize <= LISTED_BYTES
        # A tensor may have been given another shape since. Equal weights may have one ID.
        fits = bias is None or (bias.is_cpu and bias.shape == (weight.n,))
        if not has_room or not fits or weight.k != shape[-1] or weight.id in results:
            continue
        out, floats = lane.result((*rows, weight.n), dtype), _floats(bias)
        ops += _pack(weight, m, copy.address, out.data_ptr(), FLOATING[dtype], floats)
        results[weight.id] = _bytes(floats), out
        biases.append(floats)
        channels += weight.n
    run(lane.client._connection_for(weight), ops, m * shape[-1] * channels, (copy, results, biases))
    out = results.pop(leader[0].id)[1]
    lane.ahead = _Ahead(followers, copy, (shape, dtype, torch.is_inference_mode_enabled()), results)
    if not results:
        _finish(lane)
    return out


def _claim(
    lane: Lane, ahead: _Ahead, weight: Weight, a: Tensor, shape: Shape, bias: Tensor | None
) -> Tensor | None:
    if weight.id not in ahead.results:
        return None
    bias_then, out = ahead.results.pop(weight.id)
    if ahead.form != (shape, a.dtype, torch.is_inference_mode_enabled()):
        is_right = False
    else:
        is_right = libc.memcmp(ahead.input.address, a.data_ptr(), a.nbytes) == 0
    if not is_right:  # as when a compiler reuses one tensor for another layer's input
        ahead.followers[weight.id] = None
    elif bias_then != (None if bias is None else _bytes(_floats(bias))):
        ahead.followers[weight.id], is_right = (weight, bias), False
    if not ahead.results:
        _finish(lane)
    return out if is_right else None


def _finish(lane: Lane) -> None:
    ahead, lane.ahead = lane.ahead, None
    if ahead:
        ahead.input.release()


def feed_forward(
    lanes: Lanes,
    x: Tensor,
    rows: Shape,
    activation: Activation,
    gate: Layer,
    up: Layer | None = None,
    down: Layer | None = None,
) -> Tensor:
    """down(activation(gate(x)) * up(x)) in one submission. `rows` is x's shape but for k."""
    lease = lanes.take()
    lane, a, m, (first, _) = lease.lane, x.contiguous(), math.prod(rows), gate
    dtype = a.dtype
    out = lane.result((*rows, (down or gate)[0].n), dtype)
    between = lane.buffer(m * first.n * dtype.itemsize) if down else None
    source, code = a.data_ptr(), FLOATING[dtype]
    hidden = between.address if between else out.data_ptr()
    biases = _floats(gate[1]), _floats(up[1]) if up else None, _floats(down[1]) if down else None

    ops = _pack(up[0], m, source, hidden, code, biases[1]) if up else b""
    fused = ACTIVATIONS[activation], hidden if up else 0
    ops += _pack(first, m, source, hidden, code, biases[0], *fused)
    if down:
        ops += _pack(down[0], m, hidden, out.data_ptr(), code, biases[2])
    work = m * first.n * first.k * (len(ops) // OP.size)
    run(lane.client._connection_for(first), ops, work, (a, out, between, biases))
    if between:
        between.release()
    lanes.put_back(lease)
    return out


def expert_layer(
    gate_up: Stored,
    down: Stored,
    x: Tensor,
    experts: Tensor,
    factors: Tensor,
    bias: Tensor | None,
    down_bias: Tensor | None,
    gating: Gating,
) -> Tensor:
    """For stacks. If gate and up are two, there is no bias."""
    lease = gate_up.lanes.take()
    lane, gate, a, (m, per_row) = lease.lane, gate_up.weight, x.contiguous(), experts.shape
    indexes = experts.clamp(-1, gate.experts).int().contiguous()  # so that none wraps into range
    scales, bias, down_bias = factors.float().contiguous(), _floats(bias), _floats(down_bias)
    route = Route(
        struct_size=sizeof(Route),
        per_row=per_row,
        experts=indexes.data_ptr(),
        factors=scales.data_ptr(),
        up=gate_up.blocks[1][0].id if len(gate_up.blocks) == 2 else 0,
        down=down.weight.id,
        down_bias=0 if down_bias is None else down_bias.data_ptr(),
        flags=gating.interleaved * INTERLEAVED,
        limit=gating.limit,
        slope=gating.slope,
        up_offset=gating.up_offset,
    )
    out = lane.result((m, down.n), a.dtype)
    fused = ACTIVATIONS[gating.activation], 0, addressof(route)
    op = _pack(gate, m, a.data_ptr(), out.data_ptr(), FLOATING[a.dtype], bias, *fused)
    work = m * per_row * (gate_up.n * gate_up.k + down.n * down.k)
    operands = a, out, route, indexes, scales, bias, down_bias
    run(lane.client._connection_for(gate), op, work, operands)
    gate_up.lanes.put_back(lease)
    return out


def routed(stored: Stored, x: Tensor, experts: Tensor) -> Tensor:
    """Each row's product with each expert in its list: m x per_row x n."""
    lease = stored.lanes.take()
    client, a, outs = lease.lane.client, x.detach().contiguous(), []
    for block in stored.blocks:
        outs.append(out := a.new_empty((*experts.shape, block[0].n)))
        if block[0].experts:
            client.matmul(block[0], a, out, routing=Routing(experts.contiguous()))
            continue
        for expert in set(experts.flatten().tolist()):
            if not 0 <= expert < len(block):
                raise IndexError(f"expert {expert} is outside the layer's {len(block)}")
            rows, slots = torch.where(experts == expert)
            out[rows, slots] = client.matmul(block[expert], a[rows])
    stored.lanes.put_back(lease)
    return torch.cat(outs, -1) if len(outs) > 1 else outs[0]


def _pack(
    weight: Weight,
    m: int,
    a: int,
    c: int,
    dtype: int,
    bias: Tensor | None,
    activation: int = 0,
    mul: int = 0,
    route: int = 0,
) -> bytes:
    # fmt: off
    return OP.pack(
        OP.size, 1.0, 0.0, weight.id, m, a, 0, c, 0, dtype, dtype, activation,
        0, 0, 0 if bias is None else bias.data_ptr(), mul, 0, route,
    )
    # fmt: on


def _floats(bias: Tensor | None) -> Tensor | None:
    return None if bias is None else bias.float().contiguous()


def _bytes(floats: Tensor | None) -> bytes | None:
    return None if floats is None else string_at(floats.data_ptr(), floats.nbytes)
