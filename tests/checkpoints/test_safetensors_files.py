"""What each scheme's own tool writes has the values that the tool reads back.

A tool multiplies in the type of its scales. It gets them as f32 here, so that it does not round."""

from types import SimpleNamespace

import pytest
import torch
import transformers
from compressed_tensors import quantization
from compressed_tensors.compressors import BaseCompressor, ModelCompressor
from compressed_tensors.quantization.utils import calculate_qparams
from numpy.testing import assert_array_equal
from safetensors.torch import load_file, save_file
from transformers.integrations import finegrained_fp8, mxfp4

LIMIT = 1.1
UNQUANTISED = {"model.embed_tokens.weight", "lm_head.weight"}


def layers_in(folder):
    """Each linear layer's name, and its tensors by the ends of theirs."""
    layers = {}
    for file in folder.glob("*.safetensors"):
        for name, tensor in load_file(file).items():
            layer, ending = name.rsplit(".", 1)
            if layer.endswith("_proj"):
                layers.setdefault(layer, {})[ending] = tensor
    return layers


def matrices_in(folder, dequantise):
    for name, tensors in layers_in(folder).items():
        file_bytes = sum(tensor.nbytes for tensor in tensors.values())
        yield f"{name}.weight", dequantise(name, tensors).float().numpy(), file_bytes


def calibration():
    return torch.randint(3, 256, (4, 128), generator=torch.Generator().manual_seed(0))


GPTQ = {
    "v1": {},
    "v1-asymmetric-32": {"sym": False, "group_size": 32},
    "v2-asymmetric": {"sym": False, "format": "gptq_v2"},
    "act-order": {"desc_act": True},
    "act-order-asymmetric-32": {"desc_act": True, "sym": False, "group_size": 32},
    "by-channel": {"group_size": -1, "act_group_aware": False},
    "8-bits": {"bits": 8, "sym": False},
    "3-bits": {"bits": 3, "sym": False},
    "2-bits": {"bits": 2, "sym": False},
}


@pytest.mark.parametrize("case", GPTQ)
def test_gptqmodel(check, llama, tmp_path, monkeypatch, case):
    from gptqmodel import BACKEND, GPTQModel, QuantizeConfig

    monkeypatch.chdir(tmp_path)  # for its logs
    settings = {"bits": 4, "group_size": 128, "desc_act": False} | GPTQ[case]
    folder = tmp_path / "gptq"
    config = QuantizeConfig(**settings, device="cpu", offload_to_disk=False)
    model = GPTQModel.load(str(llama), config)
    rows = [{"input_ids": row, "attention_mask": torch.ones_like(row)} for row in calibration()]
    model.quantize(rows, backend=BACKEND.TORCH)
    model.save(str(folder))
    model = GPTQModel.load(str(folder), backend=BACKEND.TORCH, device="cpu", dtype=torch.float16)

    def dequantise(name, tensors):
        layer = model.model.get_submodule(name)
        assert (tensors["g_idx"].diff() < 0).any() == settings["desc_act"]
        layer.scales = layer.scales.float()
        return layer.dequantize_weight().T

    limit = LIMIT if settings["bits"] >= 4 else None  # narrower codes are stored as s4
    assert check(folder, matrices_in(folder, dequantise), limit) == UNQUANTISED


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("group_size", [32, 128])
def test_autoawq(check, llama, tmp_path, group_size):
    from awq import AutoAWQForCausalLM
    from awq.utils.packing_utils import dequantize_gemm

    folder = tmp_path / "awq"
    model = AutoAWQForCausalLM.from_pretrained(str(llama))
    settings = {"w_bit": 4, "q_group_size": group_size, "zero_point": True, "version": "GEMM"}
    model.quantize(None, settings, calib_data=calibration().tolist(), max_calib_seq_len=128)
    model.save_quantized(str(folder))

    def dequantise(name, tensors):
        scales = tensors["scales"].float()
        return dequantize_gemm(tensors["qweight"], tensors["qzeros"], scales, 4, group_size).T

    assert check(folder, matrices_in(folder, dequantise), LIMIT) == UNQUANTISED


def calibrate(layer):
    """As llm-compressor's simplest observer does: by the ends of each group's range."""
    arguments = layer.quantization_scheme.weights
    rows, columns = (*layer.weight_scale.shape, 1)[:2]
    groups = layer.weight.data.unflatten(1, (columns, -1)).unflatten(0, (rows, -1))
    scale, zero = calculate_qparams(groups.amin((1, 3)), groups.amax((1, 3)), arguments)
    layer.weight_scale.data = scale.view_as(layer.weight_scale).to(layer.weight_scale.dtype)
    if not arguments.symmetric:
        layer.weight_zero_point.data = zero.view_as(layer.weight_zero_point)


@pytest.mark.parametrize(
    ("preset", "group_size"),
    [
        *((name, None) for name in ["W4A16", "W4A16_ASYM", "W8A16", "W8A8", "W3A16", "W6A16"]),
        *((name, None) for name in ["FP8", "FP8_DYNAMIC", "FP8_BLOCK", "MXFP8", "MXFP4"]),
        ("W4A16", 32),
        ("W4A16_ASYM", 32),
    ],
)
def test_compressed_tensors(check, llama, tmp_path, preset, group_size):
    folder = tmp_path / "compressed"
    model = transformers.AutoModelForCausalLM.from_pretrained(llama, dtype=torch.bfloat16)
    scheme = quantization.preset_name_to_scheme(preset, ["Linear"])
    scheme.weights.group_size = group_size or scheme.weights.group_size
    config = quantization.QuantizationConfig(config_groups={"0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    for layer in model.modules():
        if hasattr(layer, "weight_scale"):
            calibrate(layer)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)

    def dequantise(name, tensors):
        scheme = model.get_submodule(name).quantization_scheme
        if tensors["weight_scale"].is_floating_point():
            tensors["weight_scale"] = tensors["weight_scale"].float()
        reader = BaseCompressor.get_value_from_registry(scheme.format)
        return reader.decompress(tensors, scheme)["weight"]

    # These are stored wider: the codes of the first two, and the last one's scales.
    limit = None if preset in ("W3A16", "W6A16", "MXFP8") else LIMIT
    assert check(folder, matrices_in(folder, dequantise), limit) == UNQUANTISED


@pytest.mark.parametrize("scale_format", ["float", "ue8m0"])
def test_transformers_fp8(check, llama, scale_format):
    config = transformers.AutoConfig.from_pretrained(llama)
    config.quantization_config = transformers.FineGrainedFP8Config(scale_fmt=scale_format)
    quantiser = SimpleNamespace(quantization_config=config.quantization_config)
    tensors = load_file(llama / "model.safetensors")
    layers = {name: tensor for name, tensor in tensors.items() if "_proj" in name}
    tensors |= finegrained_fp8.Fp8Quantize(quantiser).convert(layers)
    save_file({name: w.clone() for name, w in tensors.items()}, llama / "fp8")
    (llama / "fp8").replace(llama / "model.safetensors")
    config.save_pretrained(llama)

    def dequantise(name, tensors):
        reader = finegrained_fp8.Fp8Dequantize(quantiser)
        return reader._dequantize_one(tensors["weight"], tensors["weight_scale_inv"], torch.float32)

    assert check(llama, matrices_in(llama, dequantise), LIMIT) == UNQUANTISED


def test_gpt_oss_mxfp4(check, tmp_path):
    """Its quantiser needs a GPU, so the codes are random."""
    torch.manual_seed(0)
    name = "model.layers.0.mlp.experts.gate_up_proj"
    blocks = torch.randint(0, 256, (4, 192, 90, 16), dtype=torch.uint8)
    scales = torch.randint(110, 135, blocks.shape[:-1], dtype=torch.uint8)
    save_file({f"{name}_blocks": blocks, f"{name}_scales": scales}, tmp_path / "model.safetensors")
    values = mxfp4.convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).mT.numpy()
    assert not check(tmp_path, [(name, values, blocks.nbytes + scales.nbytes)], LIMIT)


def expert_model(model_type):
    sizes = {"hidden_size": 64, "intermediate_size": 32, "moe_intermediate_size": 32}
    sizes |= {"num_local_experts": 4, "num_experts_per_tok": 2, "vocab_size": 64}
    sizes |= {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2}
    config = transformers.AutoConfig.for_model(model_type, **sizes, pad_token_id=0)
    return transformers.AutoModelForCausalLM.from_config(config)


@pytest.mark.parametrize(
    ("model_type", "is_kn"),
    [("qwen3_moe", False), ("granitemoe", False), ("gpt_oss", True), ("llama4_text", True)],
)
def test_transformers_3d_experts(ctl, tmp_path, model_type, is_kn):
    """The fused gate and up are square, so their shape cannot show their layout."""
    model = expert_model(model_type)
    model.save_pretrained(tmp_path, save_original_format=False)
    ctl.run("load", tmp_path)
    stacks = {name: w for name, w in model.state_dict().items() if w.ndim == 3}
    assert {weight["name"] for weight in ctl.list() if weight["experts"]} == set(stacks) != set()
    for name, w in stacks.items():
        assert_array_equal(ctl.read(name), w.mT if is_kn else w)


@pytest.mark.parametrize(
    ("model_type", "down"),
    [("qwen3_moe", "mlp.experts.down_proj"), ("mixtral", "block_sparse_moe.experts.w2")],
)
def test_transformers_numbered_experts(ctl, tmp_path, model_type, down):
    model = expert_model(model_type)
    model.save_pretrained(tmp_path)
    ctl.run("load", tmp_path, "--stack-experts")
    assert [weight["experts"] for weight in ctl.list() if weight["experts"]] == [4] * 3
    expected = model.model.layers[0].mlp.experts.down_proj.data
    assert_array_equal(ctl.read(f"model.layers.0.{down}.weight"), expected)
