"""Experts become stacks, from 3-D tensors or numbered ones."""

import numpy as np
import pytest
from formats import matrix, save
from numpy.testing import assert_array_equal
from schemes import awq, fp8, gptq, int8, mxfp4, packed, save_model
from writers import Encoded, noise, save_gguf

EXPERTS, HIDDEN, INNER = 3, 64, 32


def stack(n, k):
    return noise(EXPERTS * n, k).reshape(EXPERTS, n, k)


GATE_UP, DOWN = stack(2 * INNER, HIDDEN), stack(HIDDEN, INNER)  # the first is square


def in_layout(w, layout):
    return w if layout == "nk" else w.swapaxes(1, 2)


@pytest.mark.parametrize("type_name", ["F16", "Q8_0", "Q4_K", "MXFP4"])
def test_a_3d_gguf_tensor_is_a_stack(ctl, tmp_path, type_name):
    name, w = "blk.0.ffn_down_exps.weight", Encoded.random(type_name, (EXPERTS, 37, 256))
    ctl.run("load", save_gguf(tmp_path / "model.gguf", {name: w}))
    weight = ctl.weights()[name]
    assert (weight["experts"], weight["n"], weight["k"]) == (EXPERTS, 37, 256)
    assert f"experts={EXPERTS}" in ctl.run("list").stdout
    assert_array_equal(ctl.read(name), w.values)


@pytest.mark.parametrize(
    ("names", "layout"),
    [
        (("experts.gate_up_proj", "experts.down_proj"), "nk"),  # Qwen3-MoE
        (("experts.gate_up_proj", "experts.down_proj"), "kn"),  # gpt-oss, Llama 4
        (("input_linear.weight", "output_linear.weight"), "nk"),  # Granite
    ],
)
def test_a_pair_of_stacks_shows_its_layout(ctl, tmp_path, names, layout):
    stacks = {f"mlp.{name}": w for name, w in zip(names, [GATE_UP, DOWN], strict=True)}
    others = {"mlp.experts.down_proj_bias": DOWN[:, 0], "conv1.weight": stack(32, 32)}
    tensors = {name: in_layout(w, layout) for name, w in stacks.items()}
    assert "2 other tensors" in ctl.run("load", save(tmp_path / "model", tensors | others)).stdout
    assert set(ctl.weights()) == set(stacks)
    for name, w in stacks.items():
        assert_array_equal(ctl.read(name), w)


@pytest.mark.parametrize("layout", ["nk", "kn"])
def test_a_lone_stack_needs_the_hidden_size_or_a_layout(ctl, tmp_path, layout):
    name = "mlp.experts.down_proj"
    tensors = {name: in_layout(DOWN, layout)}
    assert "give --layout nk or kn" in ctl.fail("load", save_model(tmp_path, tensors))
    ctl.run("load", tmp_path, "--layout", layout)
    assert_array_equal(ctl.read(name), DOWN)
    save_model(tmp_path, tensors, hidden_size=HIDDEN)
    assert "already there" in ctl.run("load", tmp_path).stdout


def test_a_3d_array_is_a_stack(ctl):
    w = stack(2, 5)
    ctl.load_array("w", w)
    assert_array_equal(ctl.read("w"), w)


def test_a_stack_of_fp8_has_a_grid_of_scales_for_each_expert(ctl, tmp_path):
    layer = fp8((EXPERTS, 200, 256), (128, 128))
    tensors = {"experts.down_proj": layer.tensors["weight"]}
    tensors["experts.down_proj_scale_inv"] = layer.tensors["weight_scale_inv"]
    ctl.run("load", save_model(tmp_path, tensors, layer.config, hidden_size=200))
    assert list(ctl.weights()) == ["experts.down_proj"]
    assert_array_equal(ctl.read("experts.down_proj"), layer.values)


@pytest.mark.parametrize("separator", "_.")  # transformers' names, and the original ones
def test_gpt_oss_keeps_its_mxfp4(ctl, tmp_path, separator):
    layer, name = mxfp4((EXPERTS, 40, 96)), "mlp.experts.gate_up_proj"
    tensors = {name + separator + end[1:]: tensor for end, tensor in layer.tensors.items()}
    tensors[name + "_bias"] = matrix(EXPERTS, 40)
    ctl.run("load", save_model(tmp_path, tensors, layer.config))
    assert {name: w["dtype"] for name, w in ctl.weights().items()} == {name: "mxfp4"}
    assert_array_equal(ctl.read(name), layer.values)


MAKERS = {
    "gptq": lambda seed: gptq(16, 64, seed=seed),
    "act-order": lambda seed: gptq(16, 64, act_order=True, seed=seed),
    "act-order in some": lambda seed: gptq(16, 64, act_order=seed % 2, seed=seed),
    "awq": lambda seed: awq(16, 64, seed=seed),
    "w4a16": lambda seed: packed(16, 64, seed=seed),
    "w8a8": lambda seed: int8(16, 64, seed=seed),
    "fp8": lambda seed: fp8((16, 256), (128, 128), seed=seed),
}


@pytest.mark.parametrize("scheme", MAKERS)
def test_numbered_experts_are_stacked_by_their_numbers(ctl, tmp_path, scheme):
    layers = [MAKERS[scheme](seed) for seed in range(12)]
    tensors = {}
    for number in sorted(range(12), key=str):  # as writers order them
        tensors |= layers[number].named(f"mlp.experts.{number}.up_proj.")
    ctl.run("load", save_model(tmp_path, tensors, layers[0].config), "--stack-experts")
    assert list(ctl.weights()) == ["mlp.experts.up_proj.weight"]
    assert_array_equal(ctl.read("mlp.experts.up_proj.weight"), [w.values for w in layers])


NUMBERED = {f"experts.{i}.{w}.weight": matrix(4, 6, seed=i) for w in ("w1", "w2") for i in range(3)}


def test_numbered_experts_keep_their_names_unless_asked(ctl, tmp_path):
    assert "add --stack-experts" in ctl.run("load", save(tmp_path / "model", NUMBERED)).stderr
    assert set(ctl.weights()) == set(NUMBERED)


def test_only_takes_a_stack_by_its_name(ctl, tmp_path):
    model = save(tmp_path / "model", NUMBERED)
    ctl.run("load", model, "--stack-experts", "--only=experts.w2.weight", "--layout=kn")
    assert list(ctl.weights()) == ["experts.w2.weight"]
    assert_array_equal(ctl.read("experts.w2.weight"), [matrix(4, 6, seed=i).T for i in range(3)])


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"experts.4.w1.weight": matrix(4, 6)}, [], "expert 3 is missing"),
        ({"experts.1.w1.weight": matrix(4, 7)}, [], "in shape or type"),
        ({"experts.w1.weight": matrix(4, 6)}, [], "two of its matrices would be named"),
        ({}, ["--only=experts.[01].*"], '--only leaves out "experts.2.w1.weight"'),
    ],
)
def test_a_stack_is_whole_or_refused(empty_ctl, tmp_path, change, options, cause):
    model = save(tmp_path / "model", NUMBERED | change)
    assert cause in empty_ctl.fail("load", model, "--stack-experts", *options)


def test_one_shard_of_several_is_not_stacked(empty_ctl, tmp_path):
    shard = save(tmp_path / "model-00001-of-00002.safetensors", NUMBERED)
    assert "may lack some experts" in empty_ctl.fail("load", shard, "--stack-experts")


def test_a_stack_is_quantised_as_its_experts_would_be(ctl):
    ctl.load_array("stack", DOWN, "--store-as=s4")
    ctl.load_array("rows", np.concatenate(DOWN), "--store-as=s4")
    assert_array_equal(np.concatenate(ctl.read("stack")), ctl.read("rows"))
