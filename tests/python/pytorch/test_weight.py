"""A shared weight under PyTorch's own features. These need no transformers."""

import copy
import ctypes
import io
import pickle
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from pairs import MODES, X, pair, saved
from torch import nn
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.testing import assert_close

import amxgemm
from amxgemm.torch import SharedWeight, report, share
from amxgemm.torch._stored import Stored

pytestmark = pytest.mark.filterwarnings("error:.*has its own copy")

IDS = torch.tensor([[3, 0], [7, 3]])


def lookup_and_product():
    return nn.Sequential(nn.Embedding(8, 10), nn.Linear(10, 6))


@pytest.fixture
def no_reading(monkeypatch):
    monkeypatch.setattr(Stored, "rows", lambda *_: pytest.fail("the weight's values were read"))


def test_the_layer_and_its_parameter_stay_what_they_were():
    plain, layer = pair()
    assert type(layer) is nn.Linear and isinstance(layer.weight, SharedWeight)
    assert isinstance(layer.weight, nn.Parameter)
    assert_close(
        {key: value.clone() for key, value in layer.state_dict().items()}, plain.state_dict()
    )
    assert (report(layer).moved, report(layer).stayed) == ({"weight": 320}, {"bias": 32})


PRODUCTS = [
    lambda m: m(X),
    lambda m: m(X[0]),
    lambda m: m(X[:0]),
    lambda m: m(X.view(2, 2, 10).transpose(0, 1)),
    lambda m: m(X.T.contiguous().T),
    lambda m: m(torch._neg_view(X)),
    lambda m: m(torch.complex(X, X).conj().imag),
    lambda m: F.linear(X, m.weight, torch._neg_view(m.bias)),
    lambda m: F.linear(X, m.weight, torch.ones(1)),
    lambda m: F.linear(X, weight=m.weight),
    lambda m: F.linear(X, m.weight[2:5], m.bias[2:5]),
    lambda m: F.linear(X, m.weight.chunk(2)[1]),
    lambda m: X @ m.weight.T,
    lambda m: X.expand(2, 3, 4, 10).transpose(0, 1) @ m.weight.mT,
    lambda m: m.weight @ X.T,
    lambda m: m.weight @ X.view(2, 10, 2),
    lambda m: torch.vmap(m)(X),
]


@pytest.mark.parametrize("mode", MODES)
def test_products_run_in_the_daemon(mode, no_reading):
    plain, layer = pair()
    with mode():
        assert_close([use(layer) for use in PRODUCTS], [use(plain) for use in PRODUCTS])


READS = [
    lambda w: w.sum(),
    lambda w: w * 2,
    lambda w: w[-3],
    lambda w: w[2:7][1:3],
    lambda w: w[5:2],
    lambda w: w[::2, 1:],
    lambda w: w[IDS - 4],
    lambda w: w[torch.arange(8) % 2 == 0],
    lambda w: w.T[1:, 2:6],
    lambda w: w.T.reshape(-1),
    lambda w: w.view(4, 20)[1],
    lambda w: w.expand(3, 8, 10)[1],
    lambda w: w.split(3)[2],
    lambda w: w.split([4, 6], 1)[1],
    lambda w: w.double(),
    lambda w: w.bfloat16(),
    lambda w: torch.cat([w, w.data]),
    lambda w: torch.ones(3, 8) @ w,
    lambda w: torch.addmm(torch.ones(8), X, w.T, alpha=2, beta=3),
    lambda w: torch.einsum("nk,mk->mn", w, X),
    lambda w: torch.tensor(w.tolist()),
    lambda w: torch.tensor(np.asarray(w)),
    lambda w: torch.empty(8, 10).copy_(w),
    lambda w: F.layer_norm(w, [10]),
    lambda w: F.embedding(IDS.int(), w, padding_idx=3),
    lambda w: F.embedding(IDS, w.T),
    lambda w: F.embedding(IDS % 4, w[4:]),
    lambda w: F.embedding_bag(IDS, w),
    lambda w: F.linear(X.to_sparse(), w),
    lambda w: F.linear(torch.nested.nested_tensor([X[:1], X[1:]], layout=torch.jagged), w).values(),
]


@pytest.mark.parametrize("mode", MODES)
def test_all_else_gets_the_true_values(mode):
    plain, layer = pair()
    with mode():
        assert_close(
            [use(layer.weight).clone() for use in READS], [use(plain.weight) for use in READS]
        )


def test_mistakes_get_pytorchs_errors():
    _, layer = pair()
    for x in torch.ones(9), torch.ones(2, 10).double(), torch.ones(2, 10).bfloat16():
        with pytest.raises(RuntimeError, match="shapes cannot be multiplied|dtype"):
            layer(x)
    for index in -1, 8:
        with pytest.raises(IndexError):
            F.embedding(torch.tensor([index]), layer.weight)


def test_the_array_interface_refuses_a_view_with_a_lazy_flag(client):
    with pytest.raises(amxgemm.InvalidError, match="resolve_neg"):
        client.matmul(client.register(torch.ones(8, 10)), torch._neg_view(X))


NEW = {"weight": torch.full((8, 10), 0.5), "bias": torch.ones(8)}


@pytest.mark.parametrize(
    "change",
    [
        lambda m: m.load_state_dict(NEW, strict=False),
        lambda m: setattr(m.weight, "data", NEW["weight"].clone()),
        lambda m: m.weight.mul_(2),
        lambda m: ctypes.memset(m.weight.data_ptr(), 0, 8),
        lambda m: m.weight.__setitem__(1, 5.0),
        lambda m: nn.init.constant_(m.weight, 3),
        lambda m: torch.add(NEW["weight"], 1, out=m.weight),
        lambda m: F.embedding(IDS, m.weight, max_norm=0.1),
    ],
)
def test_a_change_to_the_parameter_is_honoured(change):
    plain, layer = pair()
    other = copy.deepcopy(layer)
    before = other(X)
    with pytest.warns(UserWarning, match="has its own copy"):
        change(layer)
    change(plain)
    assert_close(layer(X), plain(X))
    assert not report(layer).moved
    assert torch.equal(other(X), before)


@pytest.mark.parametrize("mode", MODES)
def test_a_change_through_a_view_is_refused(mode):
    plain, layer = pair()
    for view in [
        lambda w: w.data,
        lambda w: w.detach(),
        lambda w: w.T,
        lambda w: w[0],
        lambda w: w[:, 1:][2],
        lambda w: w.view(-1),
        lambda w: w.unbind()[1],
        lambda w: w.data.contiguous(),
    ]:
        with mode(), pytest.raises(amxgemm.UnsupportedError, match="would change"):
            view(layer.weight).zero_()
    with pytest.raises(ValueError, match="read-only"):
        layer.weight.numpy()[0] = 1
    with pytest.raises(amxgemm.UnsupportedError, match="clone"):
        layer.weight.data.data_ptr()
    assert_close(layer(X), plain(X))


@pytest.mark.parametrize(
    "change", [lambda w: w.mul_(2), lambda w: w.add_(w.data), lambda w: setattr(w, "data", w * 3)]
)
def test_earlier_views_follow_a_change_as_in_pytorch(change):
    def outcome(layer):
        w = layer.weight
        views = [w.data, w.detach().T, w.data[1], w.data[2:6].T[3], w.data.split(3)[1], w.half()]
        views.append(layer.state_dict()["weight"])
        change(w)
        w[2] = 7
        return (
            [view.clone() for view in views],
            F.linear(X, views[0]),
            copy.deepcopy(views[0])[2] + 0,
        )

    with pytest.warns(UserWarning, match="has its own copy"):
        assert_close(*map(outcome, pair()))


def test_a_parameter_that_becomes_local_keeps_its_gradient_hooks_and_attributes():
    def train(layer):
        weight, seen = layer.weight.requires_grad_(), []
        weight.tag = "kept"
        weight.register_hook(lambda gradient: gradient * 2)
        weight.register_post_accumulate_grad_hook(lambda _: seen.append(1))
        optimiser = torch.optim.SGD([weight], lr=0.1)
        for _ in range(2):
            layer(X).square().sum().backward()
            optimiser.step()
        assert weight.tag == "kept"
        return weight.detach(), weight.grad, seen

    with pytest.warns(UserWarning, match="has its own copy"):
        assert_close(*map(train, pair()))


def test_a_change_is_honoured_while_another_thread_compiles():
    def backend(graph, _):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(setattr, layer.weight, "data", NEW["weight"]).result()
        return graph

    _, layer = pair()
    with pytest.warns(UserWarning, match="has its own copy"):
        torch.compile(lambda x: x + 1, backend=backend)(X)
    assert_close(layer(X), F.linear(X, NEW["weight"], layer.bias))


def test_a_change_behind_the_subclasss_back_is_refused():
    _, layer = pair()
    with torch._C.DisableTorchFunctionSubclass(), pytest.raises(RuntimeError, match="incompatible"):
        layer.weight.data = NEW["weight"]


def test_its_own_state_and_other_layers_weights():
    (plain, layer), taker = pair(), nn.Linear(10, 8, bias=False)
    layer.load_state_dict(layer.state_dict())
    assert isinstance(layer.weight, SharedWeight)
    taker.load_state_dict({"weight": layer.weight})
    assert_close(taker(X), F.linear(X, plain.weight))
    with pytest.raises(RuntimeError, match="incompatible"):
        taker.weight.data = layer.weight.data


def test_types_and_autocast(no_reading):
    plain, layer = pair()
    with torch.autocast("cpu", dtype=torch.bfloat16):
        assert_close(layer(X), plain(X), rtol=0, atol=0.02)
    for dtype in torch.float16, torch.bfloat16:
        x = X.to(dtype)
        assert_close(layer.to(dtype)(x), plain.to(dtype)(x), rtol=0, atol=0.02)
        assert isinstance(layer.weight, SharedWeight) and layer.weight.dtype == dtype


def test_a_type_that_the_daemon_lacks_makes_it_local():
    plain, layer = pair()
    with pytest.warns(UserWarning, match="has its own copy"):
        layer.double()
    assert_close(layer(X.double()), plain.double()(X.double()))


def test_gradients_pass_through():
    def gradient(model):
        x = X.clone().requires_grad_()
        return torch.autograd.grad(model.train()(x).square().sum(), x)

    assert_close(*map(gradient, pair()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_derivatives_pass_through_the_operator():
    def derivatives(function):
        with forward_ad.dual_level():
            tangent = forward_ad.unpack_dual(function(forward_ad.make_dual(X, X.cos()))).tangent
        x = X.clone().requires_grad_()
        gradient = torch.autograd.grad(function(x).square().sum(), x)
        return tangent, gradient, torch.func.jvp(function, (X,), (X.cos(),))

    plain, layer = pair()
    for ours in layer, lambda x: torch.ops.amxgemm.linear(x, layer.weight.handle, layer.bias, 8):
        assert_close(derivatives(ours), derivatives(plain))


def test_hooks_and_pruning():
    plain, layer = pair()
    for each in plain, layer:
        each.register_forward_hook(lambda module, inputs, output: output + 1)
        prune.l1_unstructured(each, "weight", 0.5)
    assert_close(layer(X), plain(X))


def exported(model, *, saved=False, decomposed=False):
    program = torch.export.export(model, (IDS,))
    program = program.run_decompositions() if decomposed else program
    if saved:
        torch.export.save(program, file := io.BytesIO())
        program = torch.export.load(file)
    return program.module()


CAPTURES = {
    "make_fx": lambda model: make_fx(model)(IDS),
    "symbolic_trace": torch.fx.symbolic_trace,
    "compile": lambda model: torch.compile(model, fullgraph=True, backend="aot_eager"),
    "export": exported,
    "export, decomposed": lambda model: exported(model, decomposed=True),
    "export, saved": lambda model: exported(model, saved=True),
    "export, decomposed and saved": lambda model: exported(model, saved=True, decomposed=True),
    "deepcopy": copy.deepcopy,
    "multiprocessing": lambda model: pickle.loads(ForkingPickler.dumps(model)),
}
if hasattr(torch.jit, "trace"):
    CAPTURES["jit"] = lambda model: torch.jit.trace(model, IDS)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_capture_has_the_weights(daemon, capture):
    plain, model = pair(lookup_and_product)
    captured, ops = CAPTURES[capture](model), daemon.status()["ops"]
    assert_close(captured(7 - IDS), plain(7 - IDS))
    assert capture == "export, saved" or daemon.status()["ops"] > ops


def test_a_file_has_the_values_and_needs_no_daemon(daemon):
    plain, model = pair(lookup_and_product)
    whole = saved(model)
    torch.save(model.state_dict(), file := io.BytesIO())
    daemon.restart()
    assert_close(whole(IDS), plain(IDS))
    assert_close(torch.load(io.BytesIO(file.getvalue()), weights_only=True), plain.state_dict())


@pytest.mark.parametrize("mode", MODES)
def test_pytorchs_transformer(mode, no_reading):
    plain, model = pair(lambda: nn.Transformer(32, 4, 1, 1, 48, batch_first=True))
    source, target = torch.randn(2, 5, 32), torch.randn(2, 3, 32)
    with mode():
        assert_close(model(source, target), plain(source, target))
    assert all(model.get_parameter(path).ndim == 1 for path in report(model).stayed)


def test_it_warns_if_much_stays():
    def build():
        return nn.Sequential(nn.Conv1d(64, 64, 9), nn.Linear(10, 8))

    with pytest.warns(UserWarning, match=r"\(0.2%\) are in the daemon.*largest here: 0.weight"):
        share(build(), "m")


def test_a_large_local_tensor_is_not_copied():
    model = nn.Sequential(nn.Linear(600, 600), nn.Linear(600, 600))
    address = model[0].weight.data_ptr()
    assert share(model, "m", exclude=["0"])[0].weight.data_ptr() == address


def test_local_tensors_stay_themselves_and_keep_their_aliases(tmp_path):
    torch.save({"a": torch.ones(8, 10), "b": torch.ones(8), "c": torch.ones(2)}, tmp_path / "file")
    layer, mapped, array = nn.Linear(10, 8), torch.load(tmp_path / "file", mmap=True), np.zeros(3)
    layer.weight, layer.bias = nn.Parameter(mapped["a"]), nn.Parameter(mapped["b"])
    layer.half_bias = layer.bias[:4]
    layer.register_buffer("counts", counts := torch.zeros(6))
    layer.register_buffer("last", counts[-1:])
    layer.register_buffer("array", torch.from_numpy(array))
    layer.scale = scale = nn.Parameter(mapped["c"])
    share(layer, "m")
    for changed in layer.bias, counts, array:
        changed += 1
    assert [layer.half_bias[0], layer.last[0], layer.array[0]] == [2, 1, 1]
    assert layer.scale is scale and scale.data_ptr() != mapped["c"].data_ptr()
