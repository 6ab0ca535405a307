"""Small models with random weights."""

import torch
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM

torch.set_num_threads(1)  # OpenMP's threads do not survive a fork

TOKENS = torch.tensor([[5, 9, 99, 0, 31], [7, 7, 1, 64, 2]])
SIZES = {"vocab_size": 100, "hidden_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
GATED = SIZES | {"intermediate_size": 96, "num_key_value_heads": 2}
CONFIGS = {
    "llama": GATED | {"tie_word_embeddings": True},  # rotary buffers
    "qwen2": GATED | {"tie_word_embeddings": False},  # biases, and a table of its own
    "gemma3_text": GATED | {"head_dim": 16},  # a subclass of Embedding, tied
    "gpt2": SIZES | {"bos_token_id": 0, "eos_token_id": 0},  # Conv1D and dropout
}


def language_model(kind="llama", seed=0):
    torch.manual_seed(seed)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **CONFIGS[kind]))
    with torch.no_grad():
        for parameter in model.parameters():  # or norms and biases would be all alike
            parameter += torch.randn_like(parameter) / 10
    return model.eval()


def skeleton(folder, **changes):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(folder, **changes))


def perceptron(seed=0, width=64):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(32, width), nn.LayerNorm(width), nn.Linear(width, 8, bias=False))


def generate(model, prompt=TOKENS):
    """The logits of each step, which show a difference that the tokens might hide."""
    options = {"max_new_tokens": 6, "min_new_tokens": 6, "do_sample": False, "pad_token_id": 3}
    output = model.generate(prompt, output_logits=True, return_dict_in_generate=True, **options)
    return torch.stack(output.logits)
