"""Makes a tiny model of any of transformers' architectures, from its default configuration."""

import re
from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import torch
import transformers
from tiny_exceptions import ARGUMENTS, CLASSES, SETTINGS
from transformers.models.auto import modeling_auto

Settings = dict[str, Any]

MOST_PARAMETERS = 55_000_000
VOCABULARY = 512
WIDTH = re.compile(r"hidden_size|d_model|n_embd|embed_dim|emb_dim|dim|hidden_dim")
SIZE = re.compile(r"size|dim|d_model|embd|width")
HEADS = re.compile(r"(num_|n_|encoder_|decoder_|num_\w+_)(attention_)?heads?")
LAYERS = re.compile(r"(num_|n_|encoder_|decoder_|num_\w+_)layers?|depth")
CAPS = {
    r".*(intermediate_size|ffn_dim|ffn_hidden_size|d_ff|d_inner|n_inner|mlp_dim).*": 64,
    r"(num|n|moe_num)_(local_|routed_)?experts": 4,
    r"num_experts_per_tok(en)?|moe_top_?k|moe_k|top_k_experts|experts_per_token": 2,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r".*vocab_size.*": VOCABULARY,
    r".*lora_rank": 64,
    r"(mamba_)?(d_state|chunk_size)|(ssm_)?state_size": 16,
    r"num_queries": 10,
}
# What some default configurations leave as None, though their models need it.
REQUIRED = {
    "vocab_size": VOCABULARY,
    "prediction_length": 4,
    "context_length": 8,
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
    return dict(sorted((found | CLASSES).items()))


def is_config(value: object) -> bool:
    return isinstance(value, dict) and all(type(key) is str for key in value)


def width_and_heads(settings: Settings) -> tuple[int, int]:
    numbers = {key: value for key, value in settings.items() if type(value) is int}
    width = next((value for key, value in numbers.items() if WIDTH.fullmatch(key)), 0)
    heads = (value for key, value in numbers.items() if HEADS.fullmatch(key))
    return width, max(heads, default=0)


def narrower_widths(settings: Settings) -> dict[int, int]:
    """Two heads of the size that they had. Parts that were equally wide must stay so."""
    width, heads = width_and_heads(settings)
    head = width // heads if heads and width % (4 * heads) == 0 else 64
    widths = {width: 2 * head} if width > 2 * head else {}
    for inner in filter(is_config, settings.values()):
        widths = narrower_widths(inner) | widths
    return widths


def shrink(settings: Settings, widths: dict[int, int]) -> Settings:
    """Two layers and a small vocabulary; and with any `widths`, those and two heads."""
    depths = {
        v for key, v in settings.items() if LAYERS.fullmatch(key) and type(v) is int and v > 2
    }
    lists = [v for v in settings.values() if isinstance(v, list | tuple) and len(v) in depths]
    kinds = settings.get("layer_types") or next(iter(lists), [])
    second = next((index for index, kind in enumerate(kinds) if kind != kinds[0]), -1)
    small = dict(settings)
    for key, value in settings.items():
        if key == "per_layer_config" and value:
            kept = {int(index): each for index, each in value.items()}
            small[key] = {i: kept[old] for i, old in enumerate([0, second]) if old in kept}
        elif is_config(value):
            small[key] = shrink(value, widths)
        elif isinstance(value, list | tuple) and key == "depths":
            small[key] = [min(each, 2) for each in value]
        elif isinstance(value, list | tuple) and key.endswith(("layer_types", "_per_layer")):
            small[key] = [value[0], next((each for each in value if each != value[0]), value[0])]
            small[key] = small[key] if len(value) in depths else value
        elif (
            isinstance(value, list | tuple) and len(value) in depths and "stage_names" not in small
        ):
            small[key] = [shrink({key: value[index]}, widths)[key] for index in (0, second)]
        elif type(value) is int:
            small[key] = shrink_number(key, value, widths)
        elif value is None:
            small[key] = REQUIRED.get(key)
    return reconcile(small, settings)


def shrink_number(key: str, value: int, widths: dict[int, int]) -> int:
    for pattern, cap in CAPS.items():
        if re.fullmatch(pattern, key):
            return min(value, cap)
    if LAYERS.fullmatch(key) or (widths and HEADS.fullmatch(key)):
        return min(value, 2)
    if SIZE.search(key) and not re.search("image|codebook|window|head_dim|input_size", key):
        return widths.get(value, value)
    if re.search("token_(id|index)$", key) and value >= VOCABULARY:
        return 100 + value % 400
    return value


def reconcile(small: Settings, before: Settings) -> Settings:
    """Sets what follows from the sizes."""
    width, heads = width_and_heads(small)
    old_width, old_heads = width_and_heads(before)
    if heads and "head_dim" in small and small["head_dim"] in (None, old_width // old_heads):
        small["head_dim"] = width // heads
    if small.get("num_key_value_heads", 0) is None:
        small["num_key_value_heads"] = heads or None
    if "attn_layer_indices" in small:
        small["attn_layer_indices"] = [1]
    if small.get("num_kv_shared_layers"):
        small["num_kv_shared_layers"] = 0
    if "stage_names" in small and "depths" not in small and "num_hidden_layers" in small:
        count = len(small["out_indices"] or [0])  # a backbone with a stage for each layer
        small |= {"num_hidden_layers": max(count, 2), "out_features": None}
        small["out_indices"] = list(range(1, max(count, 2) + 1))[-count:]
        del small["stage_names"]
    if all(type(small.get(f"mamba_{key}")) is int for key in ("n_heads", "d_head", "expand")):
        inner = small.get("mamba_d_ssm") or small["mamba_expand"] * small["hidden_size"]
        small["mamba_n_heads"] = max(inner // small["mamba_d_head"], 1)
    return small


def with_exceptions(settings: Settings, kind: str = "") -> Settings:
    """Those of each configuration in it, by its type. A key with dots is that of an inner one."""
    settings = {key: with_exceptions(v) if is_config(v) else v for key, v in settings.items()}
    for path, value in SETTINGS.get(kind or settings.get("model_type", ""), {}).items():
        *outer, key = path.split(".")
        inner = settings
        for step in outer:
            inner = inner[step]
        inner[key] = deepcopy(value)
    return settings


def configurations(kind: str, class_name: str) -> Iterator[Callable[[], Any]]:
    """Ways to make one: narrow; and then, as that may not suit it, as wide as it was."""
    config_class = getattr(transformers, class_name).config_class
    if not hasattr(config_class, "from_dict"):
        config_class = transformers.CONFIG_MAPPING[kind]
    settings = config_class(**deepcopy(ARGUMENTS.get(kind, {}))).to_dict()
    for widths in [narrower_widths(settings), {}] if narrower_widths(settings) else [{}]:
        small = with_exceptions(shrink(settings, widths), kind)
        yield lambda small=small: config_class.from_dict(deepcopy(small))


def build(class_name: str, configure: Callable[[], Any]) -> transformers.PreTrainedModel:
    model_class = getattr(transformers, class_name)
    with torch.device("meta"):
        sizes = {
            key: p.numel() for key, p in model_class._from_config(configure()).named_parameters()
        }
    if (size := sum(sizes.values())) > MOST_PARAMETERS:
        raise MemoryError(
            f"it still has {size:,} parameters, the most in {max(sizes, key=sizes.get)}"
        )
    torch.manual_seed(0)
    model = model_class._from_config(configure(), dtype=torch.float32).eval()
    for parameter in model.parameters():  # or biases would be zero, and a lost one would not show
        if parameter.ndim == 1 and parameter.is_floating_point():
            parameter.data += torch.rand_like(parameter) / 20
    return model
