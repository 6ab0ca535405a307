"""Quantised safetensors checkpoints load with exactly their values, or not at all."""

import json
from dataclasses import replace

import numpy as np
import pytest
from formats import E4M3, E5M2, E8M0, matrix, save, to_bf16
from numpy.testing import assert_array_equal
from schemes import Layer, awq, fp8, from_e4m3, gptq, int8, mxfp4, packed, save_model

N, K = 40, 192
EMBED = {"embed.weight": matrix(5, K)}


def changed(layer, **tensors):
    """None removes a tensor."""
    tensors = layer.tensors | tensors
    return replace(layer, tensors={name: t for name, t in tensors.items() if t is not None})


def configured(layer, **settings):
    return replace(layer, config=layer.config | settings)


def reshaped(layer, *shape):
    return changed(layer, weight_scale=layer.tensors["weight_scale"].reshape(shape))


def fp8_with_exponents():
    layer = fp8((N, K), (N, K))
    values = from_e4m3(layer.tensors["weight"].view(np.uint8)) / 8
    return replace(changed(layer, weight_scale_inv=np.uint8([[124]]).view(E8M0)), values=values)


def packed_mxfp4():
    layer = mxfp4((N, K))
    codes, scales = layer.tensors.values()
    return replace(layer, tensors={"weight_packed": codes.reshape(N, -1), "weight_scale": scales})


# Each layer, and the type that it is stored as.
LAYERS = {
    "gptq": (gptq(N, K), "s4"),
    "gptq v2": (gptq(N, K, version=2), "s4"),
    "gptq by channel": (gptq(N, K, group=K), "s4"),
    "gptq with a short last group": (gptq(N, K, group=128), "s4"),
    "gptq without g_idx": (changed(gptq(N, K), g_idx=None), "s4"),
    "gptq in act-order": (gptq(N, K, act_order=True), "s4"),
    "gptq in act-order, a short group": (gptq(N, K, 8, 128, act_order=True), "s8"),
    "gptq of 2 bits": (gptq(48, K, 2), "s4"),
    "gptq of 3 bits": (gptq(64, K, 3), "s4"),
    "gptq of 8 bits": (gptq(N, K, 8), "s8"),
    "gptq, symmetric, no config": (replace(gptq(N, K, symmetric=True), config={}), "s4"),
    "gptq v2, the same": (replace(gptq(N, K, version=2, symmetric=True), config={}), "s4"),
    "awq": (awq(N, K, 64), "s4"),
    "awq, no config": (replace(awq(N, K), config={}), "s4"),
    "w4a16": (packed(37, K), "s4"),
    "w4a16 with zero points": (packed(37, K, symmetric=False), "s4"),
    "w4a16 in act-order": (packed(37, K, act_order=True), "s4"),
    "w4a16 by channel, odd k": (packed(37, 71, group=71), "s4"),
    "w2a16 in one word": (packed(3, 8, 2, group=8), "s4"),
    "w6a16": (packed(37, K, 6, symmetric=False), "s8"),
    "w8a16": (packed(37, K, 8), "s8"),
    "w8a8": (int8(37, 70), "s8"),
    "w8a8, no config": (replace(int8(37, 70), config={}), "s8"),
    "w8a8 with a vector of scales": (reshaped(int8(37, 70), 37), "s8"),
    "w8a8 with zero points": (int8(37, K, 64, symmetric=False), "s8"),
    "w8a8 with an input scale": (changed(int8(N, K), input_scale=np.float32([3])), "s8"),
    "fp8 by tensor": (reshaped(fp8((N, K), (N, K), "weight_scale")), "fp8"),
    "fp8 by channel": (fp8((37, 70), (1, 70), "weight_scale"), "fp8"),
    "fp8 in blocks": (fp8((200, 320), (128, 128)), "fp8"),
    "fp8 in blocks, no config": (replace(fp8((200, 320), (128, 128)), config={}), "fp8"),
    "fp8 in other blocks": (fp8((N, K), (16, 64)), "fp8"),
    "fp8 with exponents for scales": (fp8_with_exponents(), "fp8"),
    "mxfp4": (packed_mxfp4(), "mxfp4"),
}


@pytest.mark.parametrize("case", LAYERS)
def test_a_layer_is_one_weight_with_its_values(ctl, tmp_path, case):
    layer, dtype = LAYERS[case]
    n, k = layer.values.shape
    layer.save(tmp_path, EMBED | {"up.bias": np.ones(n, np.float32)})
    ctl.run("load", tmp_path)
    assert {name: w["dtype"] for name, w in ctl.weights().items()} == {
        "up.weight": dtype,
        "embed.weight": "f32",
    }
    assert_array_equal(ctl.read("up.weight"), layer.values)

    a = matrix(3, k)
    expected = a @ layer.values.T
    assert np.linalg.norm(ctl.matmul("up.weight", a) - expected) < 0.02 * np.linalg.norm(expected)

    ctl.run("load", tmp_path, "--store-as=f32", "--prefix=f32/")
    assert_array_equal(ctl.read("f32/up.weight"), layer.values)


def test_any_groups_can_be_converted(ctl, tmp_path):
    layer = packed(N, K, group=16)
    ctl.run("load", layer.save(tmp_path), "--store-as=f32")
    assert_array_equal(ctl.read("up.weight"), layer.values)


@pytest.mark.parametrize(
    ("options", "error"),
    [("s4", 0), ("s8", 0), ("s8 --group-size=0", 0.01), ("fp8", 0.03), ("q6_k", 0.03)],
)
def test_act_order_is_followed_in_any_type(ctl, tmp_path, options, error):
    layer = gptq(N, 256, group=64, act_order=True)
    ctl.run("load", layer.save(tmp_path), "--store-as", *options.split())
    distance = np.linalg.norm(ctl.read("up.weight") - layer.values)
    assert distance <= error * np.linalg.norm(layer.values)


@pytest.mark.parametrize(
    "layer",
    [
        gptq(512, 1024, act_order=True),
        awq(512, 1024),
        packed(512, 1024),
        fp8((512, 1024), (128, 128)),
    ],
    ids=["gptq", "awq", "w4a16", "fp8"],
)
def test_a_layer_takes_about_the_bytes_of_its_tensors(ctl, tmp_path, layer):
    ctl.run("load", layer.save(tmp_path))
    assert ctl.weights()["up.weight"]["packed_bytes"] <= 1.1 * layer.nbytes


def test_codes_are_transposed_only_by_converting_them(ctl, tmp_path):
    layer = awq(N, K)
    assert "its scales would run along N" in ctl.fail("load", layer.save(tmp_path), "--layout=kn")
    ctl.run("load", tmp_path, "--layout=kn", "--store-as=f32")
    assert_array_equal(ctl.read("up.weight"), layer.values.T)


def test_gptq_may_keep_its_settings_in_a_file_of_its_own(ctl, tmp_path):
    layer = gptq(N, K, version=2)
    save(tmp_path / "gptq_model-4bit-32g.safetensors", layer.named("up."))
    (tmp_path / "quantize_config.json").write_text(json.dumps({"checkpoint_format": "gptq_v2"}))
    ctl.run("load", tmp_path)
    assert_array_equal(ctl.read("up.weight"), layer.values)


def test_a_config_may_have_what_python_and_windows_write(ctl, tmp_path):
    layer = gptq(N, K, version=2)
    config = {"time_step_limit": [-np.inf, np.inf, np.nan], "quantization_config": layer.config}
    text = json.dumps(config, indent=2)
    (layer.save(tmp_path) / "config.json").write_text(text, "utf-8-sig", newline="\r\n")
    ctl.run("load", tmp_path)
    assert_array_equal(ctl.read("up.weight"), layer.values)


@pytest.mark.parametrize("content", [b"", b'{"quantization_c', "{}".encode("utf-16")])
def test_an_unreadable_config_stops_only_quantised_matrices(ctl, tmp_path, content):
    (awq(N, K).save(tmp_path, EMBED) / "config.json").write_bytes(content)
    assert "config.json may say how to read its codes" in ctl.fail("load", tmp_path)
    ctl.run("load", tmp_path, "--only=embed.*")


def test_scales_may_be_in_another_shard(ctl, tmp_path):
    layer = int8(N, K)
    layer.save(tmp_path).joinpath("model.safetensors").unlink()
    shards = [
        save(tmp_path / f"model-0000{number}-of-00002.safetensors", dict([item]))
        for number, item in enumerate(layer.named("up.").items(), 1)
    ]
    assert "its scales are missing" in ctl.fail("load", shards[0])
    assert "0 weights, 1 other tensor" in ctl.run("load", shards[1], "--name=tables").stdout
    ctl.run("load", tmp_path)
    assert_array_equal(ctl.read("up.weight"), layer.values)


@pytest.mark.parametrize("glob", ["up.weight", "up.qweight", "up.*", "!(embed.*)"])
def test_only_brings_the_tables_with_the_codes(ctl, tmp_path, glob):
    layer = gptq(N, K)
    ctl.run("load", layer.save(tmp_path, EMBED), "--only", glob)
    assert list(ctl.weights()) == ["up.weight"]
    assert_array_equal(ctl.read("up.weight"), layer.values)


def test_only_cannot_make_a_weight_of_a_table(empty_ctl, tmp_path):
    error = empty_ctl.fail("load", gptq(N, K).save(tmp_path), "--only=*.scales")
    assert "nothing but tables of scales" in error


def foreign(**tensors):
    return Layer(tensors, None)


BYTES = matrix(N, K, np.uint8)
CODES = matrix(N, K, np.int8)
TABLE = np.ones((N, 6), np.float32)
UNKNOWN = "in a scheme of quantisation that is not supported"

REFUSED = {
    "gptq without scales": (changed(gptq(N, K), scales=None), "its scales are missing"),
    "gptq without zeros": (changed(gptq(N, K), qzeros=None), "its qzeros are missing"),
    "gptq of unknown version": (replace(gptq(N, K), config={}), "the two versions of GPTQ"),
    "gptq for marlin": (configured(gptq(N, K), checkpoint_format="marlin"), '"marlin", not gptq'),
    "gptq in long words": (changed(gptq(N, K), qweight=matrix(12, N, np.int64)), "not 2-D I32"),
    "gptq in planes": (gptq(64, K, 5, version=2), "5 bits, not 2, 3, 4 or 8"),
    "gptq with one group": (changed(gptq(N, K), g_idx=np.zeros(K, np.int32)), "6 groups of 32"),
    "gptq with a short g_idx": (changed(gptq(N, K), g_idx=np.zeros(5, np.int32)), "be 1 x 192"),
    "awq for gemv": (configured(awq(N, K), version="gemv"), '"gemv", not gemm'),
    "groups of 16": (packed(N, K, group=16), "not a multiple of 32; add --store-as"),
    "another shape": (changed(packed(N, K), weight_shape=np.int64([N, 2**40])), "promises"),
    "no shape": (changed(packed(N, K), weight_shape=None), "no weight_shape"),
    "int8 without scales": (changed(int8(N, K), weight_scale=None), "its scales are missing"),
    "fp4 in int8": (configured(int8(N, K), quant_method="fp8"), 'I8 codes of the method "fp8"'),
    "too few scales": (changed(int8(N, K), weight_scale=TABLE[0]), "does not fit"),
    "other blocks": (configured(fp8((N, K), (10, 64)), weight_block_size=[16, 64]), "blocks of 16"),
    "fp8 without scales": (foreign(weight=BYTES.view(E4M3)), "its scales are missing"),
    "mxfp4 of NaN": (changed(packed_mxfp4(), weight_scale=np.uint8(TABLE * 255)), "for NaN"),
    "mxfp4 with few scales": (changed(packed_mxfp4(), weight_scale=BYTES[:, :5]), "U8 blocks"),
    "e5m2": (foreign(weight=BYTES.view(E5M2)), "F8_E5M2 cannot be stored"),
    "floats with scales": (foreign(weight=matrix(N, K), weight_scale=TABLE), "may or may not"),
    "bitsandbytes int8": (foreign(weight=CODES, SCB=TABLE[:, 0]), '"up.SCB" seems to belong'),
    "bitsandbytes nf4": (foreign(weight=BYTES, **{"weight.absmax": TABLE[0]}), UNKNOWN),
    "nf4 kept in bf16": (foreign(weight=to_bf16(TABLE), **{"weight.absmax": TABLE[0]}), "absmax"),
    "quanto": (foreign(**{"weight._data": CODES, "weight._scale": TABLE}), UNKNOWN),
    "mlx": (foreign(weight=matrix(N, 24, np.uint32), scales=TABLE, biases=TABLE), UNKNOWN),
    "smoothed inputs": (changed(int8(N, K), pre_quant_scale=np.ones(K, np.float32)), UNKNOWN),
    "nvfp4": (
        foreign(
            weight_packed=BYTES,
            weight_scale=BYTES[:, :24].view(E4M3),
            weight_global_scale=np.float32([1]),
        ),
        UNKNOWN,
    ),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_cannot_be_held_is_named_and_nothing_is_loaded(empty_ctl, tmp_path, case):
    layer, cause = REFUSED[case]
    error = empty_ctl.fail("load", layer.save(tmp_path, EMBED))
    assert 'cannot load "up.' in error
    assert cause in error
    assert empty_ctl.status()["packings"] == 0


def test_only_can_leave_it_out_and_its_tables_stay_out(ctl, tmp_path):
    tensors = REFUSED["mlx"][0].named("up.") | REFUSED["e5m2"][0].named("down.")
    save_model(tmp_path, EMBED | tensors)
    assert "1 more cannot be loaded either" in ctl.fail("load", tmp_path)
    ctl.run("load", tmp_path, "--only=!(up.weight|down.weight)")
    assert list(ctl.weights()) == ["embed.weight"]


def test_a_scale_that_is_not_finite_undoes_the_load(ctl, tmp_path):
    layer = changed(int8(N, K), weight_scale=np.full((N, 1), np.nan, np.float32))
    error = ctl.fail("load", save_model(tmp_path, EMBED | layer.named("up.")))
    assert 'cannot load "up.weight"' in error
    assert ctl.weights() == {}


@pytest.mark.parametrize("bits", [8, 16])
def test_activation_bits_apply_to_the_quantised_weights(ctl, tmp_path, bits):
    ctl.run("load", awq(N, K).save(tmp_path, EMBED), f"--activation-bits={bits}")
    assert {name: w["activation_bits"] for name, w in ctl.weights().items()} == {
        "up.weight": bits,
        "embed.weight": None,
    }
    assert f"  activation_bits={bits}\n" in ctl.run("list").stdout


def test_fp8_has_no_8_bit_activations(empty_ctl, tmp_path):
    model = fp8((N, K), (128, 128)).save(tmp_path, EMBED)
    assert "fp8 takes only 16-bit" in empty_ctl.fail("load", model, "--activation-bits=8")
