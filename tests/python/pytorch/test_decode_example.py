"""client/examples/decode.c gives PyTorch's greedy tokens. This downloads SmolLM2."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

DECODE = Path(os.environ["AMXGEMM_BUILD"]) / "examples/decode"
TOKENS = 48
PROMPTS = [
    "The capital of France is",
    "<|im_start|>user\nWhy is the sky blue?<|im_end|>\n<|im_start|>assistant\n",
    "<|im_start|>user\nWhat is 12 + 30?<|im_end|>\n<|im_start|>assistant\n",
    "def fibonacci(n):\n    if n <  2:\n\t",
    "Übersetze „naïve café“, 日本語 and 🙂 in 2025: it's",
]


@pytest.fixture(scope="module")
def smol():
    files = ["*.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


def decode(prompt, *options):
    return subprocess.check_output([DECODE, "-n", str(TOKENS), *options, "llama", prompt])


def assert_agrees(daemon, folder):
    torch.set_num_threads(1)  # on a busy machine, more would spin waiting for one another
    daemon.run("load", folder, "--name", "llama", "--store-as", "f32")
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for text in PROMPTS:
        prompt = tokenizer.encode(text).ids
        output = model.generate(torch.tensor([prompt]), max_new_tokens=TOKENS, do_sample=False)
        added = output[0, len(prompt) :].tolist()
        if added[-1] == model.generation_config.eos_token_id:
            added.pop()
        lines = decode(text, "-i").splitlines()
        assert [[int(word) for word in line.split()] for line in lines] == [prompt, added]
    expected = tokenizer.decode(added, skip_special_tokens=False) + "\n"
    assert decode(PROMPTS[-1]).decode(errors="replace") == expected


def test_smollm2(daemon, smol):
    assert_agrees(daemon, smol)


def test_a_generated_llama_3_as_transformers_saves_it(daemon, smol, tmp_path):
    rope = {"rope_type": "llama3", "rope_theta": 1000.0, "original_max_position_embeddings": 32}
    config = LlamaConfig(
        vocab_size=49152,
        hidden_size=64,
        intermediate_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=1,
        head_dim=32,
        initializer_range=0.2,
        rope_parameters=rope | {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0},
    )
    torch.manual_seed(1)
    LlamaForCausalLM(config).half().save_pretrained(tmp_path)
    shutil.copy(smol / "tokenizer.json", tmp_path)
    assert_agrees(daemon, tmp_path)
