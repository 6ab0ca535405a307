"""Folders that transformers has saved into more than once load as transformers loads them."""

import pytest
import torch
from numpy.testing import assert_array_equal
from transformers import AutoConfig, AutoModel
from transformers.pytorch_utils import Conv1D

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 64}


@pytest.mark.parametrize("model_type", ["gpt2", "openai-gpt", "imagegpt", "gpt_bigcode"])
@pytest.mark.parametrize("variant", [None, "other"])
def test_the_same_save_and_layout_are_chosen(ctl, tmp_path, model_type, variant):
    config = AutoConfig.for_model(model_type, **SIZES)
    for seed, options in enumerate(
        [{}, {"max_shard_size": "20KB"}, {"max_shard_size": "20KB", "variant": "other"}]
    ):
        torch.manual_seed(seed)
        AutoModel.from_config(config).save_pretrained(tmp_path, **options)
    ctl.run("load", tmp_path, *([f"--variant={variant}"] if variant else []))

    model = AutoModel.from_pretrained(tmp_path, variant=variant)
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        is_transposed = isinstance(module, Conv1D) and parameter.ndim == 2
        assert_array_equal(ctl.read(name), parameter.data.T if is_transposed else parameter.data)
