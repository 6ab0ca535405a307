"""The daemon's products, on plain tensors whose types and shapes the caller has checked.

These run hundreds of times for each token, so they fill in the ops themselves.
"""

import weakref
from ctypes import addressof, c_size_t, c_void_p, memmove, sizeof, string_at
from typing import NamedTuple

import torch
from torch import Tensor

from .._library import ACTIVATIONS, DTYPES, INTERLEAVED, OP, Activation, Route, libc
from .._routing import Routing
from .._ticket import run
from .._weight import Weight
from ._lanes import SHARED_BYTES, Buffer, Lane
from ._stored import Stored

FLOATING = {
    torch.float32: DTYPES["f32"],
    torch.bfloat16: DTYPES["bf16"],
    torch.float16: DTYPES["f16"],
}
# A list needs all of its matrices at once, and gains nothing at sizes beyond this.
LISTED_BYTES = SHARED_BYTES // 2
_MOST_FOLLOWERS = 7

libc.memcmp.argtypes = [c_void_p, c_void_p, c_size_t]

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

    followers: list[Layer]
    input: Buffer
    form: tuple[torch.Size, torch.dtype]
    results: dict[int, tuple[bytes | None, Tensor]]  # by weight ID, with the bias that each had


def linear(stored: Stored, x: Tensor, bias: Tensor | None) -> Tensor:
    """Layers that were given the same tensor in turn, as Q, K and V are, become one submission.

    The next time that the first of them runs, its *followers* run with it. Each result is kept
    until it is asked for with the same bytes of input and bias, so a wrong guess costs only time.
    """
    lease = stored.lanes.take()
    lane, weight = lease.lane, stored.weight
    a, floats = x.contiguous(), _floats(bias)
    ahead, latest = lane.ahead, lane.latest  # once, as a fork in another thread clears them
    out = _claim(lane, ahead, weight, a, floats) if ahead else None
    if out is None:
        if latest and latest[0]() is x and latest[1] is not stored.followers:
            _follow(latest[1], weight, bias)
        else:
            lane.latest = weakref.ref(x), stored.followers
        if stored.followers and 0 < a.nbytes <= LISTED_BYTES // 4:
            out = _run_ahead(lane, (weight, bias), stored.followers, a)
        else:
            m = a.numel() // weight.k
            out = lane.result(a, m, weight.n)
            op = _pack(weight, m, a.data_ptr(), out.data_ptr(), FLOATING[a.dtype], floats)
            run(lane.client._connection_for(weight), op, m * weight.n * weight.k, (a, out, floats))
    stored.lanes.put_back(lease)
    return out


def _follow(followers: list[Layer], weight: Weight, bias: Tensor | None) -> None:
    if len(followers) < _MOST_FOLLOWERS and all(weight.id != other.id for other, _ in followers):
        followers.append((weight, bias))


def _run_ahead(lane: Lane, leader: Layer, followers: list[Layer], a: Tensor) -> Tensor:
    if unclaimed := lane.ahead:
        unclaimed.followers.clear()
    m, dtype = a.numel() // leader[0].k, FLOATING[a.dtype]
    copy = lane.buffer(a.nbytes)
    memmove(copy.address, a.data_ptr(), a.nbytes)
    ops, results, biases, channels = [], [], [], 0
    for weight, bias in leader, *followers:
        if ops and m * (channels + weight.n) * a.itemsize > LISTED_BYTES:
            break
        if bias is not None and not (bias.is_cpu and bias.shape == (weight.n,)):
            break  # it has been changed since
        out, floats = lane.result(a, m, weight.n), _floats(bias)
        ops.append(_pack(weight, m, copy.address, out.data_ptr(), dtype, floats))
        results.append((weight.id, (_bytes(floats), out)))
        biases.append(floats)
        channels += weight.n
    connection = lane.client._connection_for(leader[0])
    run(connection, b"".join(ops), a.numel() * channels, (copy, results, biases))
    lane.ahead = _Ahead(followers, copy, (a.shape, a.dtype), dict(results[1:]))
    if len(results) == 1:
        _finish(lane)
    return results[0][1][1]


def _claim(
    lane: Lane, ahead: _Ahead, weight: Weight, a: Tensor, floats: Tensor | None
) -> Tensor | None:
    if weight.id not in ahead.results:
        return None
    bias, out = ahead.results.pop(weight.id)
    is_right = (
        ahead.form == (a.shape, a.dtype)
        and bias == _bytes(floats)
        and out.is_inference() == torch.is_inference_mode_enabled()
        and libc.memcmp(ahead.input.address, a.data_ptr(), a.nbytes) == 0
    )
    if not is_right:
        ahead.followers.clear()
    if not is_right or not ahead.results:
        _finish(lane)
    return out if is_right else None


def _finish(lane: Lane) -> None:
    ahead, lane.ahead = lane.ahead, None
    if ahead:
        ahead.input.release()


def feed_forward(
    stored: Stored,
    x: Tensor,
    activation: Activation,
    gate: Layer,
    up: Layer | None,
    down: Layer | None,
) -> Tensor:
    """down(activation(gate(x)) * up(x)) in one submission. `stored` is any of the three."""
    lease = stored.lanes.take()
    lane, a, dtype = lease.lane, x.contiguous(), FLOATING[x.dtype]
    n, k = gate[0].n, gate[0].k
    m = a.numel() // k
    out = lane.result(a, m, down[0].n if down else n)
    between = lane.buffer(m * n * a.itemsize) if down else None
    hidden = between.address if between else out.data_ptr()
    biases = [_floats(layer[1]) if layer else None for layer in (gate, up, down)]

    ops = _pack(up[0], m, a.data_ptr(), hidden, dtype, biases[1]) if up else b""
    fused = ACTIVATIONS[activation], hidden if up else 0
    ops += _pack(gate[0], m, a.data_ptr(), hidden, dtype, biases[0], *fused)
    if down:
        ops += _pack(down[0], m, hidden, out.data_ptr(), dtype, biases[2])
    work = m * n * k * (len(ops) // OP.size)
    run(lane.client._connection_for(gate[0]), ops, work, (a, out, between, biases))
    if between:
        between.release()
    stored.lanes.put_back(lease)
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
    out = lane.result(a, m, down.n)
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
        for expert in experts.unique().tolist():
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
