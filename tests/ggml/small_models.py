"""GGUF files of Llama's architecture, with random weights and a token for each byte."""

import gguf
import numpy as np

LAYERS, WIDTH, HIDDEN, HEADS = 2, 128, 256, 4
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]

# Each layer has seven matrices, and a mixture's has a router too. Then there is the output.
DENSE_WEIGHTS = 7 * LAYERS + 1
MIXTURE_WEIGHTS = 8 * LAYERS + 1


def write(path, experts, seed=0, context=512):
    random = np.random.default_rng(seed)
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(context)
    writer.add_block_count(LAYERS)
    writer.add_embedding_length(WIDTH)
    writer.add_feed_forward_length(HIDDEN)
    writer.add_head_count(HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(TOKENS)
    writer.add_token_types(
        [gguf.TokenType.UNKNOWN, *2 * [gguf.TokenType.CONTROL], *256 * [gguf.TokenType.BYTE]]
    )
    if experts:
        writer.add_expert_count(experts)
        writer.add_expert_used_count(experts)  # so that no near tie can change the choice

    def add_matrix(name, *shape, kind=gguf.GGMLQuantizationType.Q8_0):
        values = random.normal(0, shape[-1] ** -0.5, shape).astype(np.float32)
        writer.add_tensor(f"{name}.weight", gguf.quantize(values, kind), raw_dtype=kind)

    def add_norm(name):
        writer.add_tensor(f"{name}.weight", np.ones(WIDTH, np.float32))

    add_matrix("token_embd", len(TOKENS), WIDTH)
    for layer in range(LAYERS):
        add_norm(f"blk.{layer}.attn_norm")
        add_norm(f"blk.{layer}.ffn_norm")
        for name in ("q", "k", "v", "output"):
            add_matrix(f"blk.{layer}.attn_{name}", WIDTH, WIDTH)
        stack, suffix = ([experts], "_exps") if experts else ([], "")
        add_matrix(f"blk.{layer}.ffn_gate{suffix}", *stack, HIDDEN, WIDTH)
        add_matrix(f"blk.{layer}.ffn_up{suffix}", *stack, HIDDEN, WIDTH)
        add_matrix(f"blk.{layer}.ffn_down{suffix}", *stack, WIDTH, HIDDEN)
        if experts:
            router = f"blk.{layer}.ffn_gate_inp"
            add_matrix(router, experts, WIDTH, kind=gguf.GGMLQuantizationType.F32)
    add_norm("output_norm")
    add_matrix("output", len(TOKENS), WIDTH)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path
