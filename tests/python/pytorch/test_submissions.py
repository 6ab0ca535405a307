"""Layers that are sent together, and must act as if they were not. These need no transformers."""

import copy
import functools
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import pytest
import torch
from pairs import MODES, X, pair, saved
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.testing import assert_close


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


def test_a_sequence_is_one_submission_in_its_own_order(submissions):
    plain, block = pair(lambda: nn.Sequential(nn.Linear(10, 10), nn.GELU(), nn.Linear(10, 10)))
    assert_close(block(X), plain(X))
    assert submissions == [2]
    for each in plain, block:
        each._modules["0"] = each._modules.pop("0")
    assert_close(block(X), plain(X))


SEEN = []


class Steered(Block):
    steer = None

    def forward(self, x):
        hidden = self.act(self.gate(x))
        return self.down(hidden if self.steer is None else hidden + self.steer)


class SteeredByAGlobal(Block):
    def forward(self, x):
        return self.down(self.act(self.up(x) if SEEN else self.gate(x)))


class Keeping(Block):
    def forward(self, x):
        self.hidden = self.act(self.gate(x))
        return self.down(self.hidden)


class Logging(Block):
    def forward(self, x, log=SEEN):
        log += [x]
        return self.down(self.act(self.gate(x)))


@pytest.mark.parametrize("kind", [Steered, SteeredByAGlobal, Keeping, Logging])
def test_a_block_that_reads_or_writes_anything_else_runs_its_own_code(kind):
    def outcome(block):
        SEEN[:] = [X]
        block.steer = 1.0
        return block(X), getattr(block, "hidden", None), len(SEEN)

    SEEN.clear()
    blocks = pair(kind)
    assert not SEEN
    assert_close(*map(outcome, blocks))


@pytest.mark.parametrize("is_early", [False, True])
@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (nn.Linear, "forward"),
        (nn.SiLU, "forward"),
        (Block, "forward"),
        (nn.Module, "__call__"),
        (F, "linear"),
        (F, "silu"),
    ],
)
def test_a_patch_to_a_class_or_a_function_is_honoured(monkeypatch, owner, name, is_early):
    original = getattr(owner, name)
    patch = functools.wraps(original)(lambda *args, **options: original(*args, **options) + 1)
    if is_early:
        monkeypatch.setattr(owner, name, patch)
    plain, block = pair(Block)
    pickled = ForkingPickler.dumps(block)
    monkeypatch.setattr(owner, name, patch)
    for ours in block, copy.copy(block), pickle.loads(pickled):
        assert_close(ours(X), plain(X))


def test_a_function_mode_sees_each_layer():
    class Doubling(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            out = func(*args, **kwargs or {})
            return out * 2 if func is F.linear else out

    plain, block = pair(Block)
    with Doubling():
        assert_close(block(X), plain(X))


def test_a_shallow_copy_runs_its_own_children_and_outlasts_the_original(submissions):
    plain, block = map(copy.copy, pair(Block))
    assert_close(block(X), plain(X))
    assert submissions == [3]
    twins = list(map(copy.copy, (plain, block)))
    for twin in twins:
        twin._modules = twin._modules | {"act": nn.Tanh()}
    assert_close(*(twin(X) for twin in twins))
    assert_close(block(X), plain(X))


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
