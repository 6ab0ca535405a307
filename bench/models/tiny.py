"""Makes a tiny model of any of transformers' architectures, and an input for it, by trial."""

import inspect
import re
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
import transformers
from transformers.models.auto import modeling_auto

Settings = dict[str, Any]

MOST_PARAMETERS = 30_000_000
VOCABULARY = 512
WIDTH = re.compile(r"hidden_size|d_model|n_embd|embed_dim|emb_dim|dim|hidden_dim")
HEADS = re.compile(r"(num_|n_|encoder_|decoder_|num_\w+_)(attention_)?heads?")
LAYERS = re.compile(r"(num_|n_|encoder_|decoder_|num_\w+_)layers?|depth")
CAPS = {
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|d_ff|d_inner|n_inner).*": 64,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts|experts_per_token": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r".*vocab_size.*": VOCABULARY,
    r".*lora_rank": 64,
    r"(mamba_)?(d_state|chunk_size)|(ssm_)?state_size": 16,
}


def classes() -> dict[str, str]:
    """A class for each model type: one that generates text or classifies images, if any does."""
    first = ["FOR_CAUSAL_LM_", "FOR_SEQ_TO_SEQ_CAUSAL_LM_", "FOR_IMAGE_CLASSIFICATION_", ""]
    names = [f"MODEL_{kind}MAPPING_NAMES" for kind in first]
    names += [name for name in vars(modeling_auto) if re.fullmatch("MODEL_.*_MAPPING_NAMES", name)]
    found: dict[str, str] = {}
    for name in names:
        for kind, choice in getattr(modeling_auto, name).items():
            found.setdefault(kind, choice if isinstance(choice, str) else choice[0])
    return dict(sorted(found.items()))


def shrink(settings: Settings, narrow: bool) -> Settings:
    """Two layers and a small vocabulary; and if `narrow`, two heads of the size that they had."""
    numbers = {key: value for key, value in settings.items() if type(value) is int}
    width = next((value for key, value in numbers.items() if WIDTH.fullmatch(key)), 0)
    heads = max((value for key, value in numbers.items() if HEADS.fullmatch(key)), default=0)
    depths = {value for key, value in numbers.items() if LAYERS.fullmatch(key) and value > 2}
    head = width // heads if heads and width % (4 * heads) == 0 else 64
    small = dict(settings)
    for key, value in settings.items():
        if isinstance(value, dict):
            small[key] = shrink(value, narrow) if all(type(k) is str for k in value) else value
        elif isinstance(value, list | tuple) and len(value) in depths:
            small[key] = [value[0], next((each for each in value if each != value[0]), value[0])]
        elif isinstance(value, list | tuple) and key == "depths":
            small[key] = [min(each, 2) for each in value]
        elif key not in numbers:
            continue
        elif LAYERS.fullmatch(key) or (narrow and HEADS.fullmatch(key)):
            small[key] = min(value, 2)
        elif narrow and value == width and re.search("size|dim|d_model|embd", key):
            small[key] = min(value, 2 * head)
        elif re.search("token_(id|index)$", key) and value >= VOCABULARY:
            small[key] = 100 + value % 400
        for pattern, cap in CAPS.items():
            if key in numbers and re.fullmatch(pattern, key):
                small[key] = min(value, cap)
    if "attn_layer_indices" in small:
        small["attn_layer_indices"] = [1]
    if "stage_names" in small:  # they follow from the layers
        small |= {"out_features": None, "out_indices": None}
        del small["stage_names"]
    if {"mamba_n_heads", "mamba_d_head", "mamba_expand"} <= numbers.keys():
        inner = small.get("mamba_d_ssm") or small["mamba_expand"] * small["hidden_size"]
        small["mamba_n_heads"] = max(inner // small["mamba_d_head"], 1)
    return small


def build(kind: str, class_name: str, narrow: bool) -> transformers.PreTrainedModel:
    model_class = getattr(transformers, class_name)
    config_class = model_class.config_class or transformers.CONFIG_MAPPING[kind]
    settings = shrink(config_class().to_dict(), narrow)
    with torch.device("meta"):
        size = model_class._from_config(config_class.from_dict(deepcopy(settings))).num_parameters()
    if size > MOST_PARAMETERS:
        raise MemoryError(f"it still has {size:,} parameters")
    torch.manual_seed(0)
    return model_class._from_config(config_class.from_dict(settings), dtype=torch.float32).eval()


def inputs(model: transformers.PreTrainedModel) -> Iterator[Settings]:
    config = model.config
    vision = getattr(config, "vision_config", config)
    side = getattr(vision, "image_size", None) or 64
    sides = (side, side) if isinstance(side, int) else tuple(side)[-2:]
    image = torch.randn(1, getattr(vision, "num_channels", 3), *sides)
    tokens = torch.tensor([[5, 9, 3, 7, 11, 4, 8, 6]])
    audio = getattr(config, "encoder_config", None) or config
    bins = getattr(audio, "num_mel_bins", None) or getattr(audio, "feature_size", 80)
    frames = 2 * getattr(audio, "max_source_positions", 32)
    clip = image[:, None].expand(-1, getattr(config, "num_frames", 2), -1, -1, -1)
    text, decoded = {"input_ids": tokens}, {"decoder_input_ids": tokens}
    candidates = [
        text | {"pixel_values": image} if not model.can_generate() else text,
        text,
        text | {"pixel_values": image, "attention_mask": torch.ones_like(tokens)},
        text | {"bbox": torch.zeros(1, 8, 4, dtype=torch.long)},
        {"pixel_values": image},
        {"pixel_values": clip},
        {"pixel_values_videos": clip},
        {"input_values": torch.randn(1, 4000)},
        {"input_values": torch.randn(1, 1, 4000)},
        {"input_features": torch.randn(1, bins, frames)},
        {"input_features": torch.randn(1, 64, bins)},
        {"input_features": torch.randn(1, 49, getattr(config, "feature_projection_input_dim", 1))},
        {"input_values": torch.randn(1, getattr(config, "max_length", None) or 1, bins)},
        {"past_values": torch.randn(1, getattr(config, "context_length", 32), 1)},
    ]
    accepted, tried = inspect.signature(model.forward).parameters, []
    for candidate in candidates:
        form = {key: value.shape for key, value in candidate.items()}
        if candidate.keys() <= accepted.keys() and form not in tried:
            tried.append(form)
            yield candidate | (decoded if "decoder_input_ids" in accepted else {})
