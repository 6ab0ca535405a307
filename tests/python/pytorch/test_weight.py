"""A shared weight under PyTorch's own features. These need no transformers."""

import copy
import ctypes
import io
import pickle
import threading
import weakref
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from forking import in_child
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn import functional as F
from torch.nn.utils import prune
from torch.testing import assert_close

import amxgemm
from amxgemm.torch import SharedWeight, report, share
from amxgemm.torch._stored import Stored

pytestmark = pytest.mark.filterwarnings("error:.*has its own copy")

MODES = [torch.enable_grad, torch.no_grad, torch.inference_mode]
X = torch.linspace(-1, 1, 40).view(4, 10)
IDS = torch.tensor([[3, 0], [7, 3]])


def pair(build=lambda: nn.Linear(10, 8), name="m"):
    torch.manual_seed(0)
    plain = build().eval().requires_grad_(False)
    return plain, share(copy.deepcopy(plain), name)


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


def saved(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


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


def test_workers_run_after_the_parent_has_used_many_threads(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    torch.set_num_threads(2)
    layer = share(nn.Linear(10, 4096), "m", threads=None)
    x = torch.ones(64, 10)
    expected = layer(x).tanh()
    assert torch.get_num_threads() == 2
    assert in_child(lambda: torch.equal(layer(x).tanh(), expected))
    share(nn.Linear(10, 8), "other")
    assert torch.get_num_threads() == 1


def test_short_lived_threads_share_a_connection(monkeypatch):
    plain, layer = pair()
    monkeypatch.setattr(amxgemm._client, "Connection", None)
    results, x = [], torch.ones(4096, 10)
    for _ in range(5):
        thread = threading.Thread(target=lambda: results.append(layer(x)))
        thread.start()
        thread.join()
    assert_close(results, [plain(x)] * 5)


class Block(nn.Module):
    def __init__(self, width=10):
        super().__init__()
        self.gate, self.up = nn.Linear(10, width), nn.Linear(10, width)
        self.down, self.act = nn.Linear(width, 10), nn.SiLU()

    def forward(self, x):
        return self.down(self.act(self.gate(x)) * self.up(x))


class Residual(Block):
    def forward(self, x):
        return x + super().forward(x)


@pytest.fixture
def submissions(monkeypatch):
    """The number of ops in each."""
    from amxgemm.torch import _products

    counts, run = [], _products.run

    def counting(connection, ops, *rest):
        counts.append(len(ops) // _products.OP.size)
        run(connection, ops, *rest)

    monkeypatch.setattr(_products, "run", counting)
    return counts


def test_a_feed_forward_block_is_one_submission_unless_that_would_show(submissions):
    plain, block = pair(Block)
    assert_close(block(X), plain(X))
    assert torch.equal(copy.deepcopy(block)(X), block(X))
    assert submissions == [3, 3, 3]
    for patch in [
        lambda m: m.up.register_forward_hook(lambda module, inputs, output: output * 2),
        lambda m: m.act.register_forward_pre_hook(lambda module, inputs: inputs[0] + 1),
        lambda m: setattr(m, "act", nn.Tanh()),
        lambda m: setattr(m, "down", nn.Sequential(m.down, nn.ReLU())),
        lambda m: setattr(m.gate, "forward", torch.cos),
        lambda m: setattr(m.down, "weight", nn.Parameter(torch.ones(10, 10))),
    ]:
        ours, theirs = copy.deepcopy(block), copy.deepcopy(plain)
        patch(ours), patch(theirs)
        assert_close(ours(X), theirs(X))
    assert_close(saved(block)(X), plain(X))
    assert_close(torch.compile(block, fullgraph=True, backend="aot_eager")(X), plain(X))


def test_a_model_is_freed_without_the_garbage_collector():
    _, block = pair(Block)
    block(X)
    version = weakref.ref(block.up.weight.handle.stored.version)
    del block
    assert version() is None


@pytest.mark.parametrize("mode", MODES)
def test_layers_with_one_input_are_one_submission_and_never_stale(submissions, mode):
    plain, block = pair(Residual)
    with mode():
        first = block(X)
        assert torch.equal(block(X), first)
        assert submissions == [1, 1, 1, 2, 1]
        assert_close(first, plain(X))

    def changed_input(model, x):
        model.gate(x)
        x.numpy()[0] += 1
        return model.up(x)

    def changed_bias(model, x):
        model.gate(x)
        model.up.bias.numpy()[0] += 1
        return model.up(x)

    def asked_twice(model, x):
        model.gate(x)
        model.up(x).zero_()
        return model.up(x)

    for use in changed_input, changed_bias, asked_twice:
        plain, block = pair(Residual)
        with mode():
            block(X), block(X)
            assert_close(use(block, X.clone()), use(plain, X.clone()))


def test_a_layer_whose_input_proved_different_is_not_guessed_again(submissions):
    _, block = pair(Residual)
    for _ in range(4):
        x = X.clone()
        block.gate(x)
        block.up(x.add_(1))
    assert submissions == [1, 1, 2, 1, 1, 1, 1, 1]


def test_results_in_shared_memory_are_never_overwritten():
    plain, layer = pair(lambda: nn.Linear(10, 1 << 16))
    inputs = [torch.full((16, 10), float(i)) for i in range(20)]  # more than a lane has
    kept = [layer(x)[-1] for x in inputs]
    assert in_child(lambda: torch.equal(layer(inputs[3])[-1], kept[3]))
    assert_close(kept, [plain(x)[-1] for x in inputs], rtol=1e-4, atol=1e-4)
