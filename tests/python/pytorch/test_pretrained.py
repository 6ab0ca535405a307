"""from_pretrained(), on small models with random weights."""

import shutil

import peft
import pytest
import torch
import transformers as tf
from safetensors.torch import save_file
from small_models import GATED, TOKENS, generate, language_model, skeleton
from torch import nn
from torch.testing import assert_close

import amxgemm
from amxgemm.torch import from_pretrained, report, share

pytestmark = pytest.mark.filterwarnings("error:.*(has its own copy|does not use)")

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@pytest.fixture(params=["shared", "loaded"])
def publish(request, daemon, tmp_path):
    """Puts a model in the daemon as "m", and returns the folder that it is saved in."""

    def publish(model):
        model.save_pretrained(tmp_path)
        if request.param == "shared":
            share(type(model).from_pretrained(tmp_path), "m")
        else:
            daemon.run("load", tmp_path, "--name", "m")
        return tmp_path

    return publish


def test_a_worker_may_choose_another_type(tmp_path):
    language_model().bfloat16().save_pretrained(tmp_path)
    expected = share(tf.AutoModelForCausalLM.from_pretrained(tmp_path), "m")(TOKENS).logits
    with torch.device("meta"):
        config = tf.AutoConfig.from_pretrained(tmp_path)
        worker = tf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    for ours in share(worker, "m"), from_pretrained("m", dtype=torch.float32):
        assert_close(ours(TOKENS).logits, expected.float(), rtol=0, atol=0.1)
    assert torch.equal(from_pretrained("m")(TOKENS).logits, expected)


def test_from_pretrained_follows_a_rollout(daemon, tmp_path):
    with pytest.raises(amxgemm.NotFoundError, match="no model named 'm'"):
        from_pretrained("m")
    first, second = language_model(), language_model("gpt2")
    first.generation_config.max_new_tokens = 7
    first.save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    shutil.rmtree(tmp_path)
    old, expected = from_pretrained("m"), generate(second)
    assert old.generation_config.max_new_tokens == 7
    assert_close(from_pretrained("m", tf.AutoModel)(TOKENS)[0], first.model(TOKENS)[0], **CLOSE)
    share(second, "m", replace=True)
    assert_close(generate(from_pretrained("m")), expected, **CLOSE)
    assert_close(generate(old), generate(first), **CLOSE)


@pytest.mark.parametrize("kind", ["llama", "qwen2", "gpt2"])
def test_the_base_of_a_model_with_a_head(publish, kind):
    publish(model := language_model(kind))
    assert_close(
        from_pretrained("m", tf.AutoModel)(TOKENS)[0], model.base_model(TOKENS)[0], **CLOSE
    )


def test_a_tied_head_on_a_base(publish):
    publish((model := language_model()).base_model)
    assert_close(generate(from_pretrained("m", tf.AutoModelForCausalLM)), generate(model), **CLOSE)


def test_what_follows_from_another_configuration_is_computed_afresh(publish):
    config = tf.AutoConfig.from_pretrained(folder := publish(language_model()))
    config.rope_parameters["rope_theta"] = 3.0
    expected = generate(tf.AutoModelForCausalLM.from_pretrained(folder, config=config))
    assert not torch.allclose(expected, generate(language_model()), **CLOSE)
    assert_close(generate(from_pretrained("m", config=config)), expected, **CLOSE)


def test_the_same_configuration_gets_the_buffers_that_were_shared():
    model = language_model()
    model.model.rotary_emb.inv_freq *= 3
    expected = generate(share(model, "m"))
    assert torch.equal(generate(from_pretrained("m", config=model.config)), expected)


@pytest.mark.parametrize("change", [{"num_hidden_layers": 1}, {"attention_bias": False}])
def test_a_configuration_that_leaves_tensors_out_is_refused(publish, change):
    folder = publish(tf.LlamaForCausalLM(tf.LlamaConfig(**GATED, attention_bias=True)))
    with pytest.raises(amxgemm.ExistsError, match="layers.* this configuration leaves it out"):
        from_pretrained("m", config=tf.AutoConfig.from_pretrained(folder, **change))


@pytest.mark.parametrize("name", ["bias", "extra"])
def test_what_was_added_before_sharing_is_missed(name):
    model = language_model()
    added = nn.Parameter(torch.ones(100)) if name == "bias" else nn.Linear(4, 4)
    setattr(model.lm_head, name, added)
    share(model, "m")
    with pytest.raises(amxgemm.ExistsError, match=f"lm_head.{name}.* is there, and absent here"):
        from_pretrained("m")


def test_a_checkpoints_unused_tensors_are_named(daemon, tmp_path):
    (model := language_model("qwen2")).save_pretrained(tmp_path)
    extra = ["model.layers.0.stray", "model.layers.0.self_attn.rotary_emb.inv_freq", "head.bias"]
    tensors = model.state_dict() | {name: torch.ones(4) for name in extra}
    save_file(tensors, tmp_path / "model.safetensors")
    daemon.run("load", tmp_path, "--name", "m")
    for build in lambda: from_pretrained("m"), lambda: share(skeleton(tmp_path), "m"):
        with pytest.warns(UserWarning, match=r"\(1 in all\): model.layers.0.stray$"):
            assert_close(generate(build()), generate(model), **CLOSE)


def test_an_adapter_beside_the_checkpoint_is_applied(daemon, tmp_path):
    language_model().save_pretrained(tmp_path)
    lora = peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False)
    (tuned := peft.get_peft_model(language_model(), lora).eval()).save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    model = from_pretrained("m")
    assert_close(model(TOKENS).logits, tuned(TOKENS).logits, **CLOSE)
    assert not [path for path in report(model).stayed if "base_layer" in path]
    with pytest.raises(amxgemm.ExistsError, match="it has an adapter"):
        share(skeleton(tmp_path), "m")
    peft.LoraConfig(r=4, target_modules=["q_proj"]).save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m", "--replace")
    with pytest.raises(amxgemm.InvalidError, match="adapter of 'm' does not fit"):
        from_pretrained("m")
