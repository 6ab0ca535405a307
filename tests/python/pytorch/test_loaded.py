"""share(), under the name of a model that amxgemmctl has loaded."""

import os

import pytest
import torch
import transformers
from forking import in_child
from safetensors.torch import load_file, save_file
from service import ALICE
from small_models import CONFIGS, SIZES, TOKENS, generate, language_model, perceptron, skeleton
from torch import nn
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

import amxgemm
from amxgemm.torch import report, share

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


def from_pretrained(folder, **options):
    return AutoModelForCausalLM.from_pretrained(folder, **options)


@pytest.fixture
def folder(daemon, tmp_path):
    language_model().save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    return tmp_path


@pytest.mark.parametrize("kind", CONFIGS)
def test_with_values_or_without_it_computes_what_pytorch_does(daemon, tmp_path, kind):
    language_model(kind).save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    packings, expected = daemon.status()["packings"], generate(from_pretrained(tmp_path))
    for model in from_pretrained(tmp_path), skeleton(tmp_path):
        assert_close(generate(share(model, "m")), expected, **CLOSE)
        assert all(model.get_parameter(path).ndim == 1 for path in report(model).stayed)
    assert daemon.status()["packings"] == packings


def test_either_side_may_lack_the_base_models_prefix(daemon, tmp_path):
    whole = language_model("gpt2")
    whole.save_pretrained(tmp_path / "whole")
    whole.transformer.save_pretrained(tmp_path / "base")
    for name in "whole", "base":
        daemon.run("load", tmp_path / name, "--name", name)
    assert_close(generate(share(skeleton(tmp_path / "base"), "base")), generate(whole), **CLOSE)
    with torch.device("meta"):
        base = share(AutoModel.from_config(AutoConfig.from_pretrained(tmp_path / "whole")), "whole")
    assert_close(base(TOKENS)[0], whole.transformer(TOKENS)[0], **CLOSE)


def test_old_names_and_a_head_that_the_checkpoint_lacks(daemon, tmp_path):
    config = transformers.BertConfig(**SIZES, intermediate_size=32)
    transformers.BertModel(config).save_pretrained(tmp_path)
    tensors = load_file(path := tmp_path / "model.safetensors")
    old = {key.replace("Norm.weight", "Norm.gamma"): value + 0.1 for key, value in tensors.items()}
    del tensors
    path.unlink()
    save_file(old, path)
    daemon.run("load", tmp_path, "--name", "m")

    classifier = transformers.BertForSequenceClassification.from_pretrained(tmp_path)
    expected = classifier(TOKENS).logits, classifier.bert(TOKENS)[0]
    with torch.device("meta"):
        base, headless = transformers.BertModel(config), type(classifier)(config)
    outputs = share(classifier, "m")(TOKENS).logits, share(base, "m")(TOKENS)[0]
    assert_close(outputs, expected, **CLOSE)
    with pytest.raises(amxgemm.NotFoundError, match="has no classifier.weight"):
        share(headless, "m")


def test_a_checkpoint_may_untie_what_the_configuration_ties(daemon, tmp_path):
    model = language_model()
    model.lm_head.weight = nn.Parameter(torch.randn(100, 64))
    model.save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    assert_close(generate(share(skeleton(tmp_path), "m")), generate(model), **CLOSE)


@pytest.mark.parametrize("saved", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_type_need_not_be_the_checkpoints(daemon, tmp_path, saved, dtype):
    language_model().to(saved).save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    model = from_pretrained(tmp_path, dtype=dtype)
    expected, error = model(TOKENS).logits, 1e-4 if dtype == saved == torch.float32 else 0.1
    assert_close(share(model, "m")(TOKENS).logits, expected, rtol=0, atol=error)


def test_the_loaders_options_hold_unless_others_are_asked_for(daemon, tmp_path):
    language_model().bfloat16().save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m", "--store-as", "s4")
    model = from_pretrained(tmp_path, dtype=torch.float32)
    ours = share(from_pretrained(tmp_path, dtype=torch.float32), "own", store_as="s4")
    with pytest.raises(amxgemm.ExistsError, match="store_as of .* is s4 there, and s8 here"):
        share(model, "m", store_as="s8")
    assert torch.equal(generate(share(model, "m")), generate(ours))
    other = from_pretrained(tmp_path)
    other.model.layers[1].mlp.up_proj.weight.data[5, 5] += 1
    with pytest.raises(amxgemm.ExistsError, match="1.mlp.up_proj.weight has other values"):
        share(other, "m", store_as="s4", group_size=32)


@pytest.mark.parametrize("path", ["model.layers.1.mlp.down_proj.weight", "model.norm.weight"])
def test_other_values_are_refused(folder, path):
    model = from_pretrained(folder)
    model.get_parameter(path).data.view(-1)[-1] += 1e-3
    with pytest.raises(amxgemm.ExistsError, match=f"{path} has other values"):
        share(model, "m")
    assert not report(model).moved


def test_other_models_are_refused(folder):
    with pytest.raises(amxgemm.ExistsError, match="config.num_hidden_layers is 2 there, and 1"):
        share(skeleton(folder, num_hidden_layers=1), "m")
    with pytest.raises(amxgemm.ExistsError, match="it has model.* and this one 0.weight"):
        share(perceptron(), "m")
    model = from_pretrained(folder)
    model.resize_token_embeddings(101, mean_resizing=False)
    with pytest.raises(amxgemm.ExistsError, match=r"\[100, 64\] there, and \[101, 64\] here"):
        share(model, "m")


def test_the_wrong_layout_is_refused(daemon, tmp_path):
    language_model("gpt2").save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m", "--layout", "nk")
    with pytest.raises(amxgemm.ExistsError, match="layout nk there, and its layer needs kn"):
        share(skeleton(tmp_path), "m")


def test_matrices_that_stay_local_come_from_the_daemon(daemon, tmp_path):
    (original := language_model("gpt2")).save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m")
    model = share(skeleton(tmp_path), "m", exclude=["*.0.mlp"])
    path = "transformer.h.0.mlp.c_fc.weight"
    assert torch.equal(model.get_parameter(path), original.get_parameter(path))


def test_a_buffer_that_nothing_can_fill_is_named(daemon, tmp_path):
    save_file(perceptron().state_dict(), tmp_path / "m.safetensors")
    daemon.run("load", tmp_path / "m.safetensors")
    with torch.device("meta"):
        model = perceptron()
        model.register_buffer("mask", torch.ones(3), persistent=False)
    with pytest.raises(amxgemm.NotFoundError, match="mask is in no checkpoint"):
        share(model, "m")
    model.mask = torch.ones(3)
    assert_close(share(model, "m")(torch.ones(32)), perceptron()(torch.ones(32)), **CLOSE)


def test_another_user_attaches_to_a_public_model(daemon, tmp_path):
    daemon.admit_other_users()
    language_model().save_pretrained(tmp_path)
    daemon.run("load", tmp_path, "--name", "m", "--public", "--store-as", "s8")
    models = [language_model(), skeleton(tmp_path), language_model(seed=1)]
    expected = generate(share(skeleton(tmp_path), "m")).tolist()
    packings = daemon.status()["packings"]

    def as_alice():
        os.setuid(ALICE)
        with pytest.raises(amxgemm.ExistsError, match="other values"):
            share(models.pop(), "m")
        return [generate(share(model, "m")).tolist() for model in models]

    assert in_child(as_alice) == [expected] * 2
    assert daemon.status()["packings"] == packings


def test_a_version_outlasts_its_replacement_and_its_daemon(daemon, folder):
    model = share(skeleton(folder), "m")
    before = generate(model)
    language_model(seed=1).save_pretrained(folder / "new")
    daemon.run("load", folder / "new", "--name", "m", "--replace")
    assert torch.equal(generate(model), before)
    newer = generate(share(skeleton(folder), "m"))
    assert_close(newer, generate(language_model(seed=1)), **CLOSE)
    daemon.restart()
    daemon.run("load", folder, "--name", "m")
    assert torch.equal(generate(model), before)
