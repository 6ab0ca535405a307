"""Gives each test a daemon and a tiny model, and prints the sizes that the tests measured."""

import os

import pytest
import tokenizers
import torch
import transformers
from numpy.testing import assert_array_equal
from service import serve

SIZES = {}


@pytest.fixture
def ctl():
    with serve(os.environ["AMXGEMM_BUILD"]) as service:
        yield service


@pytest.fixture
def llama(tmp_path):
    """The folder of a model with one layer of random weights."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=512,
        intermediate_size=1024,
        num_hidden_layers=1,
        num_attention_heads=4,
    )
    model = transformers.LlamaForCausalLM(config).half()
    # A group with no negative value gets a zero point of 0, which GPTQ's version 1 stores oddly.
    model.model.layers[0].self_attn.q_proj.weight.data[::3].abs_()
    model.save_pretrained(tmp_path / "llama")
    words = tokenizers.models.WordLevel({f"w{i}": i for i in range(256)}, "w0")
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizers.Tokenizer(words), pad_token="w0", eos_token="w2"
    )
    tokenizer.save_pretrained(tmp_path / "llama")
    return tmp_path / "llama"


@pytest.fixture
def check(ctl, request):
    """Loads a path, whose quantised matrices are given as (name, values, bytes in the file).
    Returns the names of the other weights. `limit` is the most that they may grow by, or None."""

    def check(path, matrices, limit, *options):
        ctl.run("load", path, *options)
        weights = ctl.weights()
        stored = in_file = 0
        for name, values, file_bytes in matrices:
            assert_array_equal(ctl.read(name), values, name)
            stored += weights.pop(name)["packed_bytes"]
            in_file += file_bytes
        SIZES[request.node.name] = stored / in_file
        assert limit is None or stored / in_file <= limit
        return set(weights)

    return check


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("bytes in the daemon, over bytes in the file")
    for name, ratio in SIZES.items():
        terminalreporter.line(f"{ratio:.3f}  {name}")
