"""What llama-quantize writes has the values that the gguf package reads."""

import os
import subprocess

import gguf
import pytest
from writers import noise, save_gguf

HIDDEN, INNER, EXPERTS = 512, 1024, 4
LIMIT = 1.05


def describe(writer):
    writer.add_block_count(2)
    writer.add_context_length(64)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(INNER)
    writer.add_head_count(4)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_expert_count(EXPERTS)
    writer.add_expert_used_count(2)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """Its first layer is dense, and its second has experts."""
    shapes = {"token_embd": (256, HIDDEN), "output": (256, HIDDEN)}
    shapes |= {f"blk.{i}.attn_{name}": (HIDDEN, HIDDEN) for i in (0, 1) for name in "qv"}
    shapes |= {"blk.0.ffn_up": (INNER, HIDDEN), "blk.0.ffn_down": (HIDDEN, INNER)}
    tensors = {f"{name}.weight": noise(*shape) for name, shape in shapes.items()}
    tensors["blk.1.ffn_up_exps.weight"] = noise(EXPERTS * 128, HIDDEN).reshape(EXPERTS, 128, -1)
    tensors["output_norm.weight"] = noise(1, HIDDEN)[0]
    return save_gguf(tmp_path_factory.mktemp("gguf") / "f32.gguf", tensors, describe)


def quantise(source, target, preset, *options):
    command = [os.environ["LLAMA_QUANTIZE"], *options, source, target, preset]
    subprocess.run(command, check=True, capture_output=True)
    return target


def matrices_of(path):
    for tensor in gguf.GGUFReader(path).tensors:
        if len(tensor.shape) > 1:
            yield tensor.name, gguf.dequantize(tensor.data, tensor.tensor_type), tensor.n_bytes


@pytest.mark.parametrize(
    "name",
    [
        "Q4_0",
        "Q4_1",
        "Q5_0",
        "Q5_1",
        "Q8_0",
        "Q2_K",
        "Q3_K",
        "Q4_K",
        "Q5_K",
        "Q6_K",
        "IQ4_NL",
        "IQ4_XS",
    ],
)
def test_one_type(ctl, check, source, tmp_path, name):
    path = quantise(source, tmp_path / "model.gguf", name, "--pure")
    assert not check(path, matrices_of(path), LIMIT)
    assert {weight["dtype"] for weight in ctl.list()} == {name.lower()}


@pytest.mark.parametrize("preset", ["Q4_0", "Q3_K_M", "Q4_K_M", "Q5_K_M", "MXFP4_MOE"])
def test_preset(ctl, check, source, tmp_path, preset):
    path = quantise(source, tmp_path / "model.gguf", preset)
    assert not check(path, matrices_of(path), LIMIT)
    assert len({weight["dtype"] for weight in ctl.list()}) > 1


@pytest.mark.parametrize("path", os.environ["GGUF"].split(), ids=os.path.basename)
def test_real_model(check, path):
    assert not check(path, matrices_of(path), LIMIT)
