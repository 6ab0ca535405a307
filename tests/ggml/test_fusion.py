"""Each pattern that is fused, and near misses that must not be. The weights are f32, so that the
results can be held close to those of ggml's CPU backend."""

import ctypes
import os
from ctypes import c_int, c_void_p

import graphs
import numpy as np
import pytest
from graphs import Graph
from places import BUILD
from service import serve
from work import work_since

ROWS, WIDTH, HIDDEN, EXPERTS = 5, 64, 48, 6
F32 = 4

GLUS = {
    "swiglu": ("swiglu_split",),
    "geglu": ("geglu_split",),
    "geglu_erf": ("geglu_erf_split",),
    "reglu": ("reglu_split",),
    "oai": ("swiglu_oai", 1.702, 0.7),
    "clamp": ("swiglu_clamp", 0.7),
    "quick": ("geglu_quick_split",),
}


@pytest.fixture(scope="module")
def ctl():
    """This process has one connection, and so one daemon."""
    with serve(BUILD) as service:
        os.environ["AMXGEMM_SOCKET"] = str(service.socket)
        graphs.load_backend()
        yield service


def normal(random, *shape):
    return random.normal(0, 1 if shape[0] == ROWS else shape[-1] ** -0.5, shape).astype(np.float32)


def run(ctl, build, **options):
    """Checks the results, and returns the calls and ops that the daemon got."""
    before = work_since(ctl)
    results = []
    for device in (b"AMXGEMM", b"CPU"):
        with Graph(device) as graph:
            outputs = build(graph, np.random.default_rng(0), **options)
            results.append(graph.allocate(outputs).compute())
    np.testing.assert_allclose(*results, atol=2e-3)  # ggml looks GELU up in a table of f16
    assert ctl.status()["weights"] == 0
    return work_since(ctl, before)


def apply_glu(graph, kind, gate, up):
    name, *parameters = GLUS[kind]
    return getattr(graph, name)(gate, up, *parameters)


def attention(graph, random, in_place=False):
    x = graph.input(normal(random, ROWS, WIDTH))
    outputs = []
    for _ in "qkv":
        product = graph.mul_mat(graph.weight(normal(random, HIDDEN, WIDTH)), x)
        outputs.append(graph.expand(graph.scale(product, 2.0)))
        if in_place:
            graph.expand(graph.scale_inplace(x, 0.5))
    return outputs


def feed_forward(graph, random, glu="swiglu", wants_gate=False):
    x = graph.input(normal(random, ROWS, WIDTH))
    gate, up = (graph.mul_mat(graph.weight(normal(random, HIDDEN, WIDTH)), x) for _ in "gu")
    y = graph.mul_mat(graph.weight(normal(random, WIDTH, HIDDEN)), apply_glu(graph, glu, gate, up))
    return [y, graph.sqr(gate)] if wants_gate else [y]


def layer(graph, random, glu="swiglu", per_row=3, biased=False, halves=(), ranks=(), skips=False):
    """As llama.cpp builds it. `halves` says which half of one stack the gate and up are."""
    order = np.argsort(random.random((ROWS, EXPERTS))).astype(np.int32)
    if skips:
        order[1, 0] = -1
    ids = graph.view_2d(graph.input(order), per_row, ROWS, EXPERTS * F32, 0)
    factors = graph.expand(graph.input(normal(random, ROWS, per_row, 1)))
    x = graph.expand(graph.input(normal(random, ROWS, 1, WIDTH)))
    graph.expand(ids)

    def project(n, k, a):
        c = graph.mul_mat_id(graph.weight(normal(random, EXPERTS, n, k)), a, ids)
        return graph.add_id(c, graph.weight(normal(random, EXPERTS, n)), ids) if biased else c

    if halves:
        both, half = project(2 * HIDDEN, WIDTH, x), HIDDEN * F32
        strides = 2 * half, 2 * half * per_row
        gate, up = (graph.view_3d(both, HIDDEN, per_row, ROWS, *strides, i * half) for i in halves)
    else:
        gate, up = project(HIDDEN, WIDTH, x), project(HIDDEN, WIDTH, x)
    terms = graph.mul(project(WIDTH, HIDDEN, apply_glu(graph, glu, gate, up)), factors)
    total, *rest = (
        graph.expand(graph.view_2d(terms, WIDTH, ROWS, per_row * WIDTH * F32, rank * WIDTH * F32))
        for rank in ranks or range(per_row)
    )
    for term in rest:
        total = graph.add(total, term)
    return [total if rest else graph.cont(total)]


def test_products_of_one_input_are_joined(ctl):
    assert run(ctl, attention) == (1, 3)


def test_they_are_not_moved_past_a_change_to_it(ctl):
    assert run(ctl, attention, in_place=True) == (3, 3)


@pytest.mark.parametrize("glu", GLUS)
def test_gates(ctl, glu):
    assert run(ctl, feed_forward, glu=glu) == (2 if glu in ("oai", "clamp", "quick") else 1, 3)


def test_a_gate_that_is_wanted_elsewhere_is_written(ctl):
    assert run(ctl, feed_forward, wants_gate=True) == (2, 3)


@pytest.mark.parametrize(
    "options",
    [
        *({"glu": glu} for glu in GLUS if glu != "quick"),
        {"glu": "oai", "biased": True},
        {"halves": (0, 1)},
        {"halves": (0, 1), "biased": True},
        {"per_row": 1},
        {"per_row": 2},
        {"per_row": EXPERTS},
    ],
    ids=str,
)
def test_a_layer_is_one_op(ctl, options):
    assert run(ctl, layer, **options) == (1, 1)


@pytest.mark.parametrize(
    ("options", "ops"),
    [
        ({"glu": "quick"}, 3),
        ({"halves": (1, 0)}, 2),
        ({"ranks": (0, 1)}, 3),
        ({"ranks": (0, 1, 1)}, 3),
    ],
    ids=str,
)
def test_what_is_nearly_a_layer_is_done_in_parts(ctl, options, ops):
    assert run(ctl, layer, **options) == (2, ops)


def test_skipped_experts_are_left_to_ggml(ctl):
    assert run(ctl, layer, skips=True) == (0, 0)


def test_rows_are_read_from_the_daemon(ctl):
    table = normal(np.random.default_rng(0), HIDDEN, WIDTH)
    rows = np.array([7, 0, 7, HIDDEN - 1], np.int32)
    with Graph(b"AMXGEMM") as graph:
        graph.allocate([graph.get_rows(graph.weight(table), graph.input(rows))])
        assert np.array_equal(graph.compute(), table[rows].ravel())
        assert ctl.status()["weights"] == 1


@pytest.mark.parametrize("usage", [graphs.USAGE_WEIGHTS, graphs.USAGE_ANY])
def test_a_tensor_that_changes_gives_new_results(ctl, usage):
    random = np.random.default_rng(0)
    x, old, new = normal(random, ROWS, WIDTH), *(normal(random, HIDDEN, WIDTH) for _ in "on")
    with Graph(b"AMXGEMM", usage) as graph:
        weight = graph.weight(old)
        graph.allocate([graph.mul_mat(weight, graph.input(x))])
        np.testing.assert_allclose(graph.compute(), (x @ old.T).ravel(), atol=1e-4)
        assert ctl.status()["weights"] == 1
        for tensor, values in graph.values.items():
            if tensor != weight:
                graph.set(tensor, values)
        if usage == graphs.USAGE_WEIGHTS:
            graph.set(weight, new)
        else:
            ctypes.memmove(graphs.call("get_data", weight), new.ctypes.data, new.nbytes)
        np.testing.assert_allclose(graph.compute(), (x @ new.T).ravel(), atol=1e-4)
        assert ctl.status()["weights"] == 0


def test_a_new_tensor_in_an_old_ones_place_is_not_taken_for_it(ctl):
    random = np.random.default_rng(0)
    x, old, new = normal(random, ROWS, WIDTH), *(normal(random, HIDDEN, WIDTH) for _ in "on")
    with Graph(b"AMXGEMM") as first, Graph(b"AMXGEMM") as second:
        weight = first.weight(old)
        first.allocate([first.mul_mat(weight, first.input(x))]).compute()
        place = graphs.call("get_data", weight)
        successor = graphs.call("dup_tensor", second.context, weight)
        graphs.call("backend_tensor_alloc", first.buffer, successor, place)
        ctypes.memmove(place, new.ctypes.data, new.nbytes)
        second.weight(old)  # since it must have some buffer of its own
        second.allocate([second.mul_mat(successor, second.input(x))])
        np.testing.assert_allclose(second.compute(), (x @ new.T).ravel(), atol=1e-4)
        assert ctl.status()["weights"] == 1


# ---- ggml's CPU path ----


def test_a_tiny_product_is_not_skipped(ctl):
    a, b = np.array([[[1, 2, 3]], [[4, 5, 6]]], np.float32)
    with Graph(b"AMXGEMM") as graph:
        table = graph.weight(np.concatenate([a, b]))
        rows = (graph.view_2d(table, 3, 1, 3 * F32, row * 3 * F32) for row in (0, 1))
        assert graph.allocate([graph.mul_mat(*rows)]).compute() == [32]


def test_a_weight_that_leaves_the_daemon_gets_ggmls_usual_kernel(ctl):
    """The tiled one, which rounds in a way of its own."""
    results = []
    for device in (b"AMXGEMM", b"CPU"):
        random = np.random.default_rng(0)
        with Graph(device) as graph:
            weight = graph.quantised_weight(graphs.Q4_K, normal(random, 256, 1024))
            graph.allocate([graph.mul_mat(weight, graph.input(normal(random, 128, 1024)))])
            graph.compute()
            for tensor, values in graph.values.items():
                graph.set(tensor, values)
            results.append(graph.compute())
    assert np.array_equal(*results)


@pytest.mark.parametrize("threads", [1, 3, 6])
def test_a_backend_that_is_given_no_threads_follows_one_that_was(ctl, threads):
    """As an image encoder's does the model's."""
    counts = set()
    count = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int, c_int, c_void_p)(
        lambda _result, _source, _index, total, _context: counts.add(total)
    )
    with Graph(b"AMXGEMM") as model, Graph(b"AMXGEMM") as encoder:
        registry = graphs.call("backend_reg_by_name", b"AMXGEMM")
        setter = graphs.call(
            "backend_reg_get_proc_address", registry, b"ggml_backend_set_n_threads"
        )
        ctypes.CFUNCTYPE(None, c_void_p, c_int)(setter)(model.backends[0], threads)
        large = encoder.weight(np.zeros(1 << 22, np.float32))
        encoder.allocate([encoder.map_custom1(large, count, -1, None)]).compute()
    assert counts == {threads}
