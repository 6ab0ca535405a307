"""Stacks and routed ops against NumPy's loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from amxgemm import InvalidError, Op, Routing

EXPERTS = np.array([[[2, 0], [1, 1], [3, 2]]])


def test_a_stack_comes_from_three_dimensions_or_a_list(client, whole):
    w, scales = whole(4, 5, 64, dtype=np.int8), whole(4, 5, 2)
    stack = client.register(w, "s", scales=scales, group_size=32)
    assert (stack.experts, stack.n, stack.k, stack.dtype) == (4, 5, 64, "s8")
    assert client.register(list(w), "s", scales=list(scales), group_size=32) == stack
    assert client.lookup("s").experts == 4
    assert_array_equal(
        client.read_rows(stack, np.arange(20).reshape(4, 5)), w * scales.repeat(32, 2)
    )


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_product_has_a_row_for_each_expert_of_each_row(client, whole, dtype):
    w, bias, a = whole(4, 33, 20), whole(4, 33), whole(1, 3, 20)
    experts = np.tile(EXPERTS, 2).astype(dtype)[..., :2]
    c = client.matmul(client.register(w), a, bias=bias, routing=Routing(experts))
    assert_array_equal(c, np.einsum("btsnk,btk->btsn", w[EXPERTS], a) + bias[EXPERTS])


def project(w, bias, x):
    return np.einsum("btsnk,btsk->btsn", w[EXPERTS], x) + bias[EXPERTS]


def test_a_layer_adds_to_its_output_in_a_list(client, whole):
    gate, up, down = whole(4, 6, 20), whole(4, 6, 20), whole(4, 9, 6)
    biases = whole(4, 6), whole(4, 6), whole(4, 9)
    a, factors, out = whole(1, 3, 20), whole(1, 3, 2), whole(1, 3, 9)
    hidden = np.maximum(project(gate, biases[0], a[:, :, None]), 0)
    y = project(down, biases[2], hidden * project(up, biases[1], a[:, :, None]))
    expected = out + 2 * (factors[..., None] * y).sum(2)

    stacks = {"up": client.register(up), "down": client.register(down)}
    routing = Routing(EXPERTS, factors, **stacks, up_bias=biases[1], down_bias=biases[2])
    fused = {"alpha": 2, "beta": 1, "bias": biases[0], "activation": "relu", "routing": routing}
    client.submit([Op(client.register(gate), a, out, **fused)]).wait()
    assert_array_equal(out, expected)


@pytest.mark.parametrize("bits", [8, 16])
def test_each_expert_of_gate_and_up_has_its_own_order_of_groups(client, whole, bits):
    shuffle = np.random.default_rng(2).permuted
    stacks, values = [], []
    for _ in range(2):
        w, scales = whole(4, 6, 128, dtype=np.int8), whole(4, 6, 4)
        order = shuffle(np.tile(np.arange(128, dtype=np.int32) // 32, (4, 1)), axis=1)
        options = {"group_size": 32, "group_index": order, "activation_bits": bits}
        stacks.append(client.register(w, scales=scales, **options))
        values.append(w * np.take_along_axis(scales, order[:, None], 2))
    a = np.sign(whole(1, 3, 128))
    gate, up = (project(w, np.zeros((4, 6)), a[:, :, None]) for w in values)
    identity = client.register([np.eye(6, dtype=np.float32)] * 4)
    c = client.matmul(stacks[0], a, routing=Routing(EXPERTS, up=stacks[1], down=identity))
    assert_allclose(c, (gate * up).sum(2), atol=0.1)


def test_the_layer_of_gpt_oss(client, whole):
    gate_up, down, bias = whole(4, 20, 12), whole(4, 6, 9), whole(4, 12)
    a = whole(1, 3, 20) / 4
    both = project(gate_up.transpose(0, 2, 1), bias, a[:, :, None].astype(float))
    g, u = np.minimum(both[..., ::2], 7), np.clip(both[..., 1::2], -7, 7)
    expected = np.einsum("btskn,btsk->btn", down[EXPERTS], g / (1 + np.exp(-1.702 * g)) * (u + 1))

    options = {"interleaved": True, "limit": 7, "slope": 1.702, "up_offset": 1}
    routing = Routing(EXPERTS, down=client.register(down, layout="kn"), **options)
    stack = client.register(gate_up, layout="kn")
    c = client.matmul(stack, a, bias=bias, activation="silu", routing=routing)
    assert_allclose(c, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("routing", "message"),
    [
        (None, "a stack of 4 experts, and needs a routing"),
        (Routing(EXPERTS + (1 << 32)), "experts has 4294967298, outside"),
        (Routing(EXPERTS.astype(np.int32) + 1), r"experts\[2\]\[0\] is 4, outside"),
        (Routing(EXPERTS.astype(np.float32)), "experts is f32"),
        (Routing(EXPERTS[:, :2]), "experts has 2 rows, and a has 3"),
        (Routing(EXPERTS, np.ones((3, 1), np.float32)), "factors is 3 x 1 f32, and needs 3 x 2"),
        (Routing(EXPERTS, up_bias=np.ones(5, np.float32)), "up_bias has the shape"),
    ],
)
def test_a_bad_routing_is_named(client, whole, routing, message):
    with pytest.raises(InvalidError, match=message):
        client.matmul(client.register(whole(4, 5, 8)), whole(3, 8), routing=routing)


def test_tables_must_be_stacked_like_the_data(client, whole):
    with pytest.raises(InvalidError, match="scales is for 3 experts, and data has 4"):
        client.register(whole(4, 5, 8, dtype=np.int8), scales=whole(3, 5))
