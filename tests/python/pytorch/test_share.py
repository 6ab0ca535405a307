"""share(), on small models with random weights."""

import copy
import pickle
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import pytest
import torch
import transformers
from forking import FORK, in_child, start
from small_models import CONFIGS, SIZES, TOKENS, generate, language_model, perceptron, skeleton
from torch import nn
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

import amxgemm
from amxgemm.torch import report, share, unshare


@pytest.fixture
def checkpoint(tmp_path):
    """A saved model, which is in the daemon as "m"."""
    language_model().save_pretrained(tmp_path / "a")
    share(AutoModelForCausalLM.from_pretrained(tmp_path / "a"), "m")
    return tmp_path / "a"


@pytest.mark.parametrize("kind", CONFIGS)
def test_first_and_later_workers_compute_what_pytorch_does(daemon, tmp_path, kind):
    language_model(kind).save_pretrained(tmp_path)
    first = AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = generate(first)
    ours = generate(share(first, "m"))
    assert_close(ours, expected, rtol=1e-4, atol=1e-4)
    assert all(first.get_parameter(path).ndim == 1 for path in report(first).stayed)

    packings = daemon.status()["packings"]
    for later in skeleton(tmp_path), AutoModelForCausalLM.from_pretrained(tmp_path):
        assert torch.equal(generate(share(later, "m")), ours)
    assert daemon.status()["packings"] == packings


def test_the_local_weights_are_freed_and_unmapped(checkpoint):
    model = AutoModelForCausalLM.from_pretrained(checkpoint)
    weights = [weakref.ref(parameter) for parameter in model.parameters() if parameter.ndim > 1]
    share(model, "m")
    assert not any(weight() is not None for weight in weights)
    assert str(checkpoint) not in Path("/proc/self/maps").read_text()


def test_a_tied_table_is_stored_once(daemon):
    share(language_model(), "m")
    assert [weight["n"] for weight in daemon.list()].count(SIZES["vocab_size"]) == 1


@pytest.mark.parametrize("options", [{}, {"store_as": "s4"}])
def test_a_worker_gets_the_same_bits_alone_and_beside_seven_others(options):
    model = share(language_model(), "m", **options)
    prompts = [torch.arange(4, 5 + i)[None] + i for i in range(8)]
    alone = [generate(model, prompt).tolist() for prompt in prompts]
    barrier = FORK.Barrier(8)

    def worker(prompt):
        barrier.wait()
        return generate(model, prompt).tolist()

    assert [result() for result in [start(worker, prompt) for prompt in prompts]] == alone


def test_workers_may_all_be_first():
    barrier = FORK.Barrier(4)

    def worker():
        model = perceptron()
        barrier.wait()
        return share(model, "m")(torch.ones(32)).tolist()

    results = [result() for result in [start(worker) for _ in range(4)]]
    assert results == [share(perceptron(), "m")(torch.ones(32)).tolist()] * 4


def test_threads_and_copies():
    model, inputs = share(perceptron(), "m"), torch.randn(40, 3, 32)
    expected = model(inputs)
    with ThreadPoolExecutor(4) as pool:
        assert torch.equal(torch.stack(list(pool.map(model, inputs))), expected)
    assert torch.equal(copy.deepcopy(model)(inputs), expected)
    assert torch.equal(pickle.loads(ForkingPickler.dumps(model))(inputs), expected)


@pytest.mark.parametrize(
    ("dtype", "store_as", "group_size", "error"),
    [
        (torch.bfloat16, None, 0, 0.02),
        (torch.float16, None, 0, 0.003),
        (torch.float32, "bf16", 0, 0.02),
        (torch.float32, "s8", 0, 0.04),
        (torch.float32, "fp8", 0, 0.15),
        (torch.bfloat16, "s4", 32, 0.3),
    ],
)
def test_types(client, dtype, store_as, group_size, error):
    model, x = perceptron().to(dtype), torch.randn(32, 5, dtype=dtype).T
    expected = model(x).detach()
    share(model, "m", store_as=store_as, group_size=group_size)
    assert_close(model(x), expected, rtol=0, atol=error)
    stored = client.lookup("m/2.weight")
    assert stored.dtype == (store_as or {torch.bfloat16: "bf16", torch.float16: "f16"}[dtype])
    assert stored.group_size == group_size


def test_the_precision_of_activations_is_one_of_the_options(client):
    share(perceptron(), "m", store_as="s8", activation_bits=16)
    assert client.lookup("m/2.weight").activation_bits == 16
    with pytest.raises(amxgemm.ExistsError, match="activation_bits is 16 there, and 8 here"):
        share(perceptron(), "m", store_as="s8", activation_bits=8)


def test_s4_has_groups_of_32_unless_told_otherwise(client):
    share(perceptron(), "m", store_as="s4")
    share(perceptron(), "m", store_as="s4", group_size=32)  # the same model
    share(perceptron(), "whole", store_as="s4", group_size=0)
    assert [client.lookup(f"{name}/2.weight").group_size for name in ("m", "whole")] == [32, 0]


def test_layers_that_use_weights_in_their_own_way_still_work():
    torch.manual_seed(0)
    t5 = transformers.T5Config(vocab_size=100, d_model=32, d_kv=8, d_ff=48, num_layers=1)
    t5 = transformers.T5ForConditionalGeneration(t5).eval()
    encoder = nn.TransformerEncoderLayer(32, 4, 48, batch_first=True).eval()
    x = torch.randn(2, 5, 32)

    def outputs():
        with torch.no_grad():
            return t5(TOKENS, decoder_input_ids=TOKENS).logits, encoder(x)

    expected = outputs()
    share(t5, "t5")
    share(encoder, "encoder")
    assert_close(outputs(), expected, rtol=1e-4, atol=1e-4)


def test_every_kind_of_local_tensor_comes_back():
    def build():
        model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4))
        model.register_buffer("mask", torch.arange(3_000_000) % 3 == 0, persistent=False)
        model.register_buffer("nothing", torch.zeros(0, 2))
        model.plain = torch.arange(6, dtype=torch.float64).view(2, 3).T / 7
        return model

    original = build()
    share(build(), "m")
    with torch.device("meta"):
        later = build()
    share(later, "m")
    assert_close(dict(later.named_buffers()), dict(original.named_buffers()), rtol=0, atol=0)
    assert torch.equal(later.plain, original.plain)


def test_a_layer_can_be_excluded():
    assert "2.weight" in report(share(perceptron(), "m", exclude=["2"])).stayed
    with pytest.raises(amxgemm.InvalidError, match="'9', which matches no module"):
        share(perceptron(), "m", exclude=["9"])


def with_other_norm():
    model = perceptron()
    model[1].bias.data += 1
    return model


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: perceptron(seed=1), {}, "0.weight has other values"),
        (with_other_norm, {}, "1.bias has other values"),
        (lambda: perceptron(width=96), {}, r"\[64, 32\] there, and .*\[96, 32\] here"),
        (lambda: perceptron().bfloat16(), {}, "float32 .* there, and .*bfloat16"),
        (lambda: perceptron()[:2], {}, "2.weight is .* there, and absent here"),
        (perceptron, {"store_as": "s8"}, "store_as is None there, and s8 here"),
        (perceptron, {"exclude": ["2"]}, "2.weight is shared .* there, and local"),
    ],
)
def test_a_name_holds_one_model(daemon, build, options, message):
    share(perceptron(), "m")
    before, model = daemon.weights().keys(), build()
    with pytest.raises(amxgemm.ExistsError, match=message):
        share(model, "m", **options)
    assert not report(model).moved
    assert daemon.weights().keys() == before


def test_unsharing_frees_the_name_and_disturbs_nobody(daemon):
    model = share(perceptron(), "m")
    before = model(torch.ones(32))
    unshare("m")
    assert daemon.list() == []
    share(perceptron(seed=1), "m")
    assert torch.equal(model(torch.ones(32)), before)
    with pytest.raises(amxgemm.NotFoundError, match="no model named 'other'"):
        unshare("other")


def test_a_model_that_is_refused_leaves_nothing_behind(daemon):
    model = nn.Sequential(nn.Linear(256, 8), nn.Linear(8, 8))
    with pytest.raises(amxgemm.Error, match="1.weight: "):
        share(model, "m", store_as="q4_k")
    assert daemon.list() == []


def test_of_two_models_that_race_for_a_name_one_wins_whole():
    barrier = FORK.Barrier(4)

    def worker(seed):
        model = perceptron(seed)
        barrier.wait()
        try:
            return share(model, "m")(torch.ones(32)).tolist()
        except amxgemm.ExistsError:
            return None

    results = [result() for result in [start(worker, seed) for seed in (0, 1, 0, 1)]]
    winner = int(results[0] is None)
    assert results[1 - winner :: 2] == [None, None]
    assert results[winner::2] == [share(perceptron(winner), "m")(torch.ones(32)).tolist()] * 2


def test_sharing_outlasts_a_restart_of_the_daemon(daemon, monkeypatch):
    def restart_once(draft, *arguments):
        monkeypatch.setattr(amxgemm.Draft, "add_metadata", add_metadata)
        daemon.restart()
        draft.add_metadata(*arguments)

    add_metadata, x = amxgemm.Draft.add_metadata, torch.ones(32)
    monkeypatch.setattr(amxgemm.Draft, "add_metadata", restart_once)
    assert_close(share(perceptron(), "m")(x), perceptron()(x))


def test_a_model_without_values_is_known_by_its_origin(checkpoint):
    with pytest.raises(amxgemm.NotFoundError, match="no model named 'other'"):
        share(skeleton(checkpoint), "other")
    with pytest.raises(amxgemm.ExistsError, match="config.rms_norm_eps"):
        share(skeleton(checkpoint, rms_norm_eps=0.5), "m")
    for folder, difference in ("b", "_name_or_path"), ("a", "model.safetensors is .* written at"):
        language_model(seed=1).save_pretrained(folder := checkpoint.with_name(folder))
        with pytest.raises(amxgemm.ExistsError, match=difference):
            share(skeleton(folder), "m")


def test_two_versions_are_never_mixed(client, checkpoint):
    old, new = share(skeleton(checkpoint), "m"), language_model(seed=1)
    before, expected = generate(old), generate(new)
    client.register(torch.ones(100, 64), "m/lm_head.weight", replace=True)
    assert torch.equal(generate(old), before)
    assert_close(generate(share(new, "m", replace=True)), expected, rtol=1e-4, atol=1e-4)
    assert torch.equal(generate(old), before)
    assert in_child(lambda: generate(old).tolist()) == before.tolist()
    with pytest.raises(amxgemm.InvalidError, match="replace needs values"):
        share(skeleton(checkpoint), "m", replace=True)


@pytest.mark.parametrize("folder", ["a", "copy"])
def test_workers_carry_on_once_the_same_model_is_shared_again(daemon, checkpoint, folder):
    model = share(skeleton(checkpoint), "m")
    before = generate(model)
    shutil.copytree(checkpoint, checkpoint.with_name("copy"))
    daemon.restart()
    with pytest.raises(amxgemm.NotFoundError):
        generate(model)
    share(AutoModelForCausalLM.from_pretrained(checkpoint.with_name(folder)), "m")
    assert torch.equal(generate(model), before)
    assert in_child(lambda: generate(model).tolist()) == before.tolist()


def test_bad_input():
    model = share(perceptron(), "m")
    with pytest.raises(amxgemm.InvalidError, match="shared already"):
        share(model, "again")
    with pytest.raises(amxgemm.InvalidError, match="has no nn.Linear"):
        share(nn.LayerNorm(4), "norm")
