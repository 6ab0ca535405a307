"""Models of transformers that go beyond linear layers, and the libraries that patch them."""

import copy
import functools
import pickle

import accelerate.hooks
import peft
import pytest
import torch
import transformers as tf
from forking import in_child
from safetensors.torch import load_file, save_file
from small_models import CONFIGS, GATED, SIZES, TOKENS, generate, language_model
from torch import nn
from torch.testing import assert_close

import amxgemm
from amxgemm.torch import SharedWeight, _products, from_pretrained, report, share
from amxgemm.torch._stored import Stored

pytestmark = pytest.mark.filterwarnings("error:.*has its own copy")

CLOSE = {"rtol": 1e-4, "atol": 1e-4}
SMALL = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
AUDIO = {"input_values": torch.linspace(0, 99, 2000).sin()[None]}
TEXT = {"input_ids": TOKENS}
T5 = {"vocab_size": 100, "d_model": 32, "d_ff": 64, "d_kv": 16, "num_layers": 1, "num_heads": 2}
TOP_TWO = GATED | {"num_experts_per_tok": 2}
LARGE = {
    "mixtral": TOP_TWO | {"num_local_experts": 4},
    "qwen3_moe": TOP_TWO | {"num_experts": 4, "moe_intermediate_size": 32},
    "gpt_oss": TOP_TWO | {"num_local_experts": 4, "head_dim": 16, "swiglu_limit": 1.0},
    "granitemoe": TOP_TWO | {"num_local_experts": 4},
    "deepseek_v3": TOP_TWO | {
        "num_key_value_heads": 4, "n_routed_experts": 4, "moe_intermediate_size": 32, "n_group": 1,
        "topk_group": 1, "first_k_dense_replace": 1, "kv_lora_rank": 32, "q_lora_rank": 32,
        "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16,
    },
    "falcon": SIZES,
}  # fmt: skip


def large(kind, **changes):
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(kind, **LARGE[kind] | changes)
    model = tf.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += torch.randn_like(parameter) / 10
    return model


@pytest.fixture
def only_lookups(monkeypatch):
    def rows(stored, indexes):
        assert indexes.size <= TOKENS.numel(), f"{stored.names} was read"
        return read(stored, indexes)

    read = Stored.rows
    monkeypatch.setattr(Stored, "rows", rows)


@pytest.mark.parametrize("kind", LARGE)
def test_experts_and_subclasses_move(kind, only_lookups):
    model = large(kind)
    expected = generate(model)
    ours = generate(share(model, "m"))
    assert_close(ours, expected, **CLOSE)
    assert report(model).fraction_moved > 0.95
    assert torch.equal(generate(from_pretrained("m")), ours)


@pytest.mark.parametrize("options", [[], ["--stack-experts"]])
@pytest.mark.parametrize("kind", ["mixtral", "qwen3_moe", "gpt_oss"])
def test_experts_from_a_checkpoint(daemon, tmp_path, kind, options):
    (model := large(kind)).save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m", *options)
    expected, values = generate(model), model.state_dict()
    for ours in from_pretrained("m"), share(copy.deepcopy(model), "m"):
        assert_close(generate(ours), expected, **CLOSE)
        assert report(ours).fraction_moved > 0.95
        assert_close({key: value.clone() for key, value in ours.state_dict().items()}, values)
    model.model.layers[1].mlp.experts.gate_up_proj[-1, -1, -1] += 1
    with pytest.raises(amxgemm.ExistsError, match="other values"):
        share(model, "m")


def test_experts_in_mxfp4_stay_so(daemon, client, tmp_path):
    large("gpt_oss").save_pretrained(tmp_path)
    tensors = {
        key: value.clone() for key, value in load_file(tmp_path / "model.safetensors").items()
    }
    plain, levels = large("gpt_oss"), torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    for key in [key for key in tensors if key.endswith("_proj")]:
        experts, k, n = tensors.pop(key).shape
        codes = torch.randint(16, (experts, n, k // 32, 16, 2))
        tensors[f"{key}_blocks"] = (codes[..., 0] + 16 * codes[..., 1]).byte()
        tensors[f"{key}_scales"] = torch.full(codes.shape[:3], 127 - 5).byte()
        plain.get_parameter(key).copy_(torch.cat([levels, -levels])[codes].flatten(2).mT / 32)
    save_file(tensors, tmp_path / "model.safetensors")
    daemon.run("load", tmp_path, "--name", "m")
    model = from_pretrained("m")
    assert torch.equal(
        model.get_parameter(key := "model.layers.0.mlp.experts.down_proj"), plain.get_parameter(key)
    )
    assert_close(model(TOKENS).logits, plain(TOKENS).logits, rtol=0, atol=0.1)
    assert client.open_model("m").weight(key).dtype == "mxfp4"


def test_experts_with_an_activation_that_the_daemon_lacks(only_lookups):
    model = large("mixtral", hidden_act="mish")
    del (experts := model.model.layers[0].mlp.experts).act_fn
    experts.act_fn = torch.tanh  # and no module
    expected = generate(model)
    assert_close(generate(share(model, "m")), expected, **CLOSE)


def test_experts_are_differentiated_pickled_and_compiled():
    def gradient(model):
        x = torch.ones(1, 3, 64).cumsum(1).sin().requires_grad_()
        return torch.autograd.grad(model(inputs_embeds=x).logits.square().mean(), x)

    plain, model = large("mixtral"), share(large("mixtral"), "m")
    assert_close(gradient(model), gradient(plain), **CLOSE)
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    exported = torch.export.export(model, (TOKENS,), {"use_cache": False}).module()
    for ours in pickle.loads(pickle.dumps(model)), compiled, exported:
        assert_close(ours(TOKENS, use_cache=False).logits, plain(TOKENS).logits, **CLOSE)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
def test_a_tangent_passes_through_experts_or_is_refused():
    plain, model = large("mixtral", experts_implementation="eager"), share(large("mixtral"), "m")
    x = torch.ones(1, 3, 64).cumsum(1).cumsum(2).sin()
    theirs, ours = (each.model.layers[0].mlp for each in (plain, model))
    assert_close(*(torch.func.jvp(each, (x,), (x.cos(),)) for each in (ours, theirs)), **CLOSE)
    captured = torch.export.export(ours, (x,)).module()
    with pytest.raises(amxgemm.UnsupportedError, match="no derivative"):
        torch.func.jvp(captured, (x,), (x.cos(),))
    with pytest.raises(amxgemm.UnsupportedError, match="no derivative"):
        captured(x.requires_grad_())


@pytest.mark.parametrize("kind", ["mixtral", "gpt_oss"])
def test_experts_are_one_op_until_their_gating_is_patched(daemon, monkeypatch, kind):
    plain, model = (each.model.layers[0].mlp for each in (large(kind), share(large(kind), "m")))
    x, routing = torch.ones(1, 64), (torch.tensor([[0, 3]]), torch.ones(1, 2))
    ops = daemon.status()["ops"]
    model.experts(x, *routing)
    assert daemon.status()["ops"] == ops + 1
    owner, name = type(plain.experts), "_apply_gate"
    if kind == "mixtral":
        owner, name = type(plain.experts.act_fn), "forward"
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, functools.wraps(original)(lambda *args: original(*args) + 1))
    assert_close(model.experts(x, *routing), plain.experts(x, *routing), **CLOSE)


@pytest.mark.parametrize("kind", [*CONFIGS, "bert"])
def test_common_feed_forward_blocks_are_one_submission(monkeypatch, kind):
    calls, feed_forward = [], _products.feed_forward
    monkeypatch.setattr(
        _products,
        "feed_forward",
        lambda *args, **layers: calls.append(1) or feed_forward(*args, **layers),
    )
    model = tf.BertModel(tf.BertConfig(**GATED)) if kind == "bert" else language_model(kind)
    share(model, "m")(TOKENS)
    assert len(calls) == SIZES["num_hidden_layers"]


READERS = {
    "whisper": (
        {"d_model": 24, "encoder_layers": 1, "decoder_layers": 1, "max_source_positions": 10},
        {"input_features": torch.ones(2, 80, 20), "decoder_input_ids": TOKENS},
    ),
    "deberta-v2": (
        SMALL | {"vocab_size": 100, "relative_attention": True, "position_buckets": 16}
        | {"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "share_att_key": True},
        TEXT,
    ),
    "mamba": ({"vocab_size": 100, "hidden_size": 32, "num_hidden_layers": 1}, TEXT),
    "wavlm": (SMALL | {"conv_dim": [8] * 7}, AUDIO),
}  # fmt: skip


@pytest.mark.filterwarnings("ignore:.*are in the daemon")
@pytest.mark.parametrize("kind", READERS)
def test_models_that_read_their_weights(kind):
    settings, inputs = READERS[kind]
    model = tf.AutoModel.from_config(tf.AutoConfig.for_model(kind, **settings)).eval()
    expected = model(**inputs)[0]
    assert_close(share(model, "m")(**inputs)[0], expected, **CLOSE)


@pytest.mark.filterwarnings("ignore:.*are in the daemon")
@pytest.mark.parametrize("kind", ["flan-t5", "t5 in f16", "wav2vec2"])
def test_what_loading_changes_does_not_make_it_another_model(tmp_path, kind):
    auto, inputs = tf.AutoModelForSeq2SeqLM, TEXT | {"decoder_input_ids": TOKENS}
    dtype = torch.float16 if kind == "t5 in f16" else torch.float32
    source = auto.from_config(tf.T5Config(**T5, tie_word_embeddings=kind != "flan-t5"))
    if kind == "flan-t5":
        source.lm_head.weight = nn.Parameter(torch.randn(100, 32))
    elif kind == "wav2vec2":
        auto, inputs = tf.AutoModel, AUDIO
        source = auto.from_config(tf.Wav2Vec2Config(**SMALL, conv_dim=[8] * 7))
    source.save_pretrained(tmp_path)
    expected = share(auto.from_pretrained(tmp_path, dtype=dtype), "m")(**inputs)[0]
    with torch.device("meta"):
        worker = auto.from_config(tf.AutoConfig.from_pretrained(tmp_path), dtype=dtype)
    for ours in share(worker, "m"), from_pretrained("m"):
        assert torch.equal(ours(**inputs)[0], expected)


def test_many_adapters_run_on_one_base(tmp_path):
    expected = {}
    for seed, name in enumerate("ab"):
        base = language_model()
        torch.manual_seed(seed)
        lora = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
        (tuned := peft.get_peft_model(base, lora).eval()).save_pretrained(tmp_path / name)
        expected[name] = tuned(TOKENS).logits
    share(language_model(), "m")
    model = peft.PeftModel.from_pretrained(from_pretrained("m"), tmp_path / "a", "a")
    model.load_adapter(tmp_path / "b", "b")
    for name in "ab":
        model.set_adapter(name)
        assert_close(model(TOKENS).logits, expected[name], **CLOSE)
    with torch.no_grad():
        mixed = model(TOKENS, adapter_names=["a", "b"]).logits
    assert_close(mixed, torch.stack([expected["a"][0], expected["b"][1]]), **CLOSE)
    assert all(
        isinstance(p, SharedWeight) for n, p in model.named_parameters() if "base_layer" in n
    )
    with pytest.raises(amxgemm.UnsupportedError, match="would change"):
        model.merge_adapter()


def test_an_adapter_on_experts(tmp_path):
    lora = {"target_modules": [], "target_parameters": ["experts.down_proj"], "r": 4}
    tuned = peft.get_peft_model(large("mixtral"), peft.LoraConfig(**lora, init_lora_weights=False))
    tuned.eval().save_pretrained(tmp_path)
    model = peft.PeftModel.from_pretrained(share(large("mixtral"), "m"), tmp_path)
    assert_close(model(TOKENS).logits, tuned(TOKENS).logits, **CLOSE)
    assert not [path for path in report(model).stayed if path.endswith("_proj")]


def test_code_that_inspects_or_patches_modules(tmp_path):
    plain = tf.OlmoForCausalLM(tf.OlmoConfig(**GATED, eos_token_id=0)).eval()
    model, expected = share(copy.deepcopy(plain), "m"), generate(plain)
    assert model.num_parameters() == plain.num_parameters()
    assert_close(torch.tensor(in_child(lambda: generate(model).tolist())), expected, **CLOSE)
    accelerate.hooks.attach_align_device_hook(model, execution_device="cpu")
    assert_close(generate(model), expected, **CLOSE)


@pytest.mark.parametrize("kind", ["llama", "gpt2"])
def test_it_is_saved_whole(tmp_path, kind):
    share(language_model(kind), "m").save_pretrained(tmp_path)
    loaded = tf.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert_close(loaded.state_dict(), language_model(kind).state_dict(), rtol=0, atol=0)


def test_a_quantised_checkpoint_runs_and_keeps_its_format(daemon, client, tmp_path):
    from compressed_tensors import ModelCompressor, quantization

    source = language_model("qwen2")
    groups = {"g": quantization.preset_name_to_scheme("W8A8", ["Linear"])}
    config = quantization.QuantizationConfig(config_groups=groups, ignore=["lm_head"])
    quantization.apply_quantization_config(source, config)
    for layer in source.modules():
        if hasattr(layer, "weight_scale"):
            layer.weight_scale.data = layer.weight.data.abs().amax(1, keepdim=True) / 127
    compressor = ModelCompressor.from_pretrained_model(source)
    compressor.compress_model(source)
    source.save_pretrained(tmp_path)
    compressor.update_config(tmp_path)

    expected = tf.AutoModelForCausalLM.from_pretrained(tmp_path)(TOKENS).logits
    with pytest.warns(UserWarning, match="amxgemmctl load"):
        model = share(tf.AutoModelForCausalLM.from_pretrained(tmp_path), "own")
    with pytest.warns(UserWarning, match="has its own copy"):  # as it unpacks the model
        assert_close(model(TOKENS).logits, expected, **CLOSE)
    daemon.run("load", tmp_path, "--name", "m")
    assert_close(from_pretrained("m")(TOKENS).logits, expected, rtol=0, atol=0.15)
    assert client.open_model("m").weight("model.layers.0.mlp.up_proj.weight").dtype == "s8"
