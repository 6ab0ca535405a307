"""Guesses at inputs for a model, from the names that its `forward` takes."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import randn

Inputs = dict[str, Any]

TOKENS = torch.tensor([[5, 9, 3, 7, 11, 4, 8, 6]])
GRID = torch.tensor([[1, 4, 4]])  # of patches: time, height and width


def setting(config: Any, *names: str, default: Any = None) -> Any:
    values = (getattr(config, name, None) for name in names)
    return next(filter(None, values), default)


def pictures(config: Any) -> Iterator[Inputs]:
    vision = setting(config, "vision_config", default=config)
    side = setting(vision, "image_size", default=64)
    sides = (side, side) if isinstance(side, int) else tuple(side)[-2:]
    channels = setting(vision, "num_channels", default=3)
    image = torch.randn(1, channels, *sides)
    clip = image[:, None].expand(-1, getattr(config, "num_frames", 2), -1, -1, -1)
    yield {"pixel_values": image}
    yield {"pixel_values": clip}
    yield {"pixel_values_videos": clip}
    if isinstance(patch := setting(vision, "patch_size"), int):
        time = setting(vision, "temporal_patch_size", "patch_temporal", default=1)
        for shape in (16, channels * time * patch**2), (16, channels, patch, patch):
            for name in "hidden_states", "pixel_values":
                for grid in "grid_thw", "image_grid_thw":
                    yield {name: torch.randn(shape), grid: GRID}


def sounds(config: Any) -> Iterator[Inputs]:
    audio = setting(config, "encoder_config", default=config)
    bins = setting(audio, "num_mel_bins", "feature_size", default=80)
    frames = 2 * getattr(audio, "max_source_positions", 32)
    yield {"input_values": torch.randn(1, 3840)}
    yield {"input_values": torch.randn(1, 1, 3840)}
    yield {"input_values": torch.randn(1, setting(config, "max_length", default=1), bins)}
    projected = setting(config, "feature_projection_input_dim", "input_feat_size", default=1)
    for shape, length in ((bins, frames), frames), ((64, bins), 64), ((49, projected), 49):
        features = {"input_features": torch.randn(1, *shape)}
        yield features
        yield features | {"input_features_mask": torch.ones(1, length, dtype=torch.long)}


def guesses(model: Any) -> Iterator[Inputs]:
    text, seen = {"input_ids": TOKENS}, list(pictures(model.config))
    if not model.can_generate():
        yield text | seen[0]
    yield text
    yield text | seen[0] | {"attention_mask": torch.ones_like(TOKENS)}
    yield text | {"bbox": torch.zeros(1, 8, 4, dtype=torch.long)}
    yield from seen
    yield from sounds(model.config)
    yield {"past_values": torch.randn(1, getattr(model.config, "context_length", 32), 1)}


def ones(*shape: int) -> torch.Tensor:
    return torch.ones(shape, dtype=torch.long)


def picture(config: Any) -> Inputs:
    return next(pictures(config))


def prompted(config: Any, placeholder: int, count: int) -> Inputs:
    """An image, and text with places for it."""
    return picture(config) | {"input_ids": torch.cat([placeholder * ones(1, count), TOKENS], 1)}


def series(config: Any) -> Inputs:
    past = {"past_values": randn(1, 9), "past_time_features": randn(1, 9, 1)}
    future = {"future_values": randn(1, 4), "future_time_features": randn(1, 4, 1)}
    return past | future | {"past_observed_mask": torch.ones(1, 9)}


def assisted(config: Any) -> Inputs:
    layers = config.text_config.per_layer_config
    states = {
        kind: (randn(1, layer.num_key_value_heads, 8, layer.head_dim),) * 2
        for kind, layer in zip(config.text_config.layer_types, layers, strict=True)
    }
    return {
        "inputs_embeds": randn(1, 1, 2 * config.backbone_hidden_size),
        "shared_kv_states": states,
    }


def patched(config: Any) -> Inputs:
    patches = {"pixel_values": randn(1, 16, 3 * config.patch_size**2)}
    return patches | {"pixel_attention_mask": ones(1, 16), "spatial_shapes": GRID[:, 1:]}


def acting(config: Any) -> Inputs:
    seen = picture(config.vlm_config)["pixel_values"][None]
    hidden = {"pixel_values": seen, "pixel_attention_mask": ones(1, 1) == 0}
    return TEXT | hidden | {"action_embeds": randn(1, 4, config.dit_config.hidden_size)}


def filmed(config: Any) -> torch.Tensor:
    return randn(1, config.vision_config.num_frames, *picture(config)["pixel_values"].shape[1:])


def features(*shape: int) -> Callable[[Any], Inputs]:
    return lambda _: {"input_features": randn(1, *shape)}


TEXT = {"input_ids": TOKENS}
IMAGE = {"pixel_values": torch.linspace(0, 999, 3 * 64 * 64).sin().view(1, 3, 64, 64)}
VIDEO = {"pixel_values_videos": IMAGE["pixel_values"][:, None].repeat(1, 2, 1, 1, 1)}
SOUND = {"input_values": torch.linspace(0, 999, 3840).sin()[None, None]}

# For the types that no guess suits, from the configuration.
KNOWN: dict[str, Callable[[Any], Inputs]] = {
    "autoformer informer time_series_transformer": series,
    "blip-2": lambda c: prompted(c, c.image_token_id, c.num_query_tokens),
    "blip_2_qformer": lambda c: {
        "query_embeds": randn(1, 4, c.hidden_size),
        "encoder_hidden_states": randn(1, 4, c.encoder_hidden_size),
    },
    "clap": lambda c: TEXT | {"input_features": randn(1, 1, 256, 64)},
    "clvp": lambda c: TEXT | {"input_features": randn(1, 80, 64)},
    "decision_transformer": lambda c: {
        "states": randn(1, 4, c.state_dim), "actions": randn(1, 4, c.act_dim),
        "returns_to_go": randn(1, 4, 1), "timesteps": ones(1, 4),
    },
    "depth_pro": lambda c: {"pixel_values": randn(1, 3, 256, 256)},
    "dia": lambda c: TEXT | {"decoder_input_ids": ones(1, 4, 9)},
    "efficientloftr superglue lightglue": lambda c: {"pixel_values": torch.rand(1, 2, 3, 64, 64)},
    "gemma3n_audio": lambda c: {
        "audio_mel": randn(1, 64, c.input_feat_size), "audio_mel_mask": ones(1, 64) == 0,
    },
    "gemma4_assistant gemma4_unified_assistant": assisted,
    "gemma4_audio nemotron3_5_transcribe_audio nemotron3_diarization": features(64, 128),
    "gemma4_vision": lambda c: {
        "pixel_values": torch.rand(1, 9, 3 * c.patch_size**2),
        "pixel_position_ids": torch.cartesian_prod(*[torch.arange(3)] * 2)[None],
    },
    "granite_speech5_ctc granite_speech5_encoder": features(64, 320),
    "idefics": lambda c: TEXT | {
        "pixel_values": picture(c)["pixel_values"][None], "image_attention_mask": ones(1, 8, 1),
    },
    "instructblip": lambda c: prompted(c, c.image_token_id, c.num_query_tokens) | {
        "qformer_input_ids": TOKENS,
    },
    "instructblipvideo": lambda c: prompted(c, c.video_token_id, c.num_query_tokens) | {
        "qformer_input_ids": TOKENS, "pixel_values": picture(c)["pixel_values"][None],
    },
    "jev": lambda c: TEXT | {
        "marks": ones(1, 1), "num_options": 2 * ones(1, 1), "question_type_ids": 0 * ones(1, 1),
    },
    "kosmos-2": lambda c: prompted(c, 4, c.latent_query_num) | {
        "image_embeds_position_mask": torch.arange(-c.latent_query_num, 8)[None] < 0,
    },
    "inkling2_vision": lambda c: {
        "pixel_values": randn(4, 40, 40, 3), "image_grid_thw": GRID // torch.tensor([1, 2, 2]),
    },
    "kyutai_speech_to_text": lambda c: {"input_ids": ones(1, 4, c.num_codebooks + 1)},
    "liquid_codec liquid_codec_encoder": features(1923, 24),
    "liquid_codec_decoder": lambda c: {"latents": randn(1, c.num_codebooks * c.codebook_dim, 8)},
    "lxmert": lambda c: TEXT | {
        "visual_feats": randn(1, 4, c.visual_feat_dim), "visual_pos": randn(1, 4, c.visual_pos_dim),
    },
    "mimi_decoder pocket_tts_audio_tokenizer_decoder": lambda c: {
        "latents": randn(1, c.hidden_size, 4),
    },
    "mistral_large4": lambda c: TEXT,
    "minicpm_ocr_vision minicpmv4_7_vision": lambda c: {
        "pixel_values": randn(1, 3, c.patch_size, 16 * c.patch_size),
        "target_sizes": GRID[:, 1:].int(),
    },
    "muse_glimmer_assistant": lambda c: {
        "noise_embeds": randn(1, 4, c.hidden_size),
        "context_hidden_states": randn(1, 4, c.hidden_size * len(c.target_layer_ids)),
    },
    "musicgen musicgen_melody": lambda c: {"input_ids": TOKENS.repeat(4, 1)},
    "nemotron3_5_transcribe_word_timestamp": lambda c: {
        "inputs_embeds": randn(1, 8, c.hidden_size),
    },
    "neucodec xcodec2": lambda c: SOUND | {"input_features": randn(1, 12, 160)},
    "omdet-turbo": lambda c: picture(c) | {
        "classes_input_ids": TOKENS, "classes_attention_mask": ones(1, 8),
        "tasks_input_ids": TOKENS, "tasks_attention_mask": ones(1, 8), "classes_structure": ones(1),
    },
    "oneformer": lambda c: IMAGE | {"task_inputs": ones(1, c.task_seq_len)},
    "pe_audio": lambda c: TEXT | SOUND,
    "pe_audio_video": lambda c: TEXT | SOUND | VIDEO,
    "pe_audio_video_encoder": lambda c: SOUND | VIDEO,
    "pe_video": lambda c: TEXT | VIDEO,
    "pe_video_encoder": lambda c: VIDEO,
    "pi0": acting,
    "pix2struct": lambda c: {
        "flattened_patches": torch.rand(1, 4, 2 + c.vision_config.patch_embed_hidden_size),
        "decoder_input_ids": TOKENS,
    },
    "pp_ocrv5_mobile_rec": lambda c: {"pixel_values": randn(1, 3, 96, 64)},
    "qwen3_asr_encoder": lambda c: {
        "input_features": randn(1, 128, 100), "input_features_mask": ones(1, 100),
    },
    "sam2 edgetam": lambda c: {
        "image_embeddings": [
            randn(1, c.mask_decoder_config.hidden_size // part, side, side)
            for part, side in ((8, 256), (4, 128), (1, 64))
        ],
    },
    "seggpt": lambda c: dict.fromkeys(
        ["pixel_values", "prompt_pixel_values", "prompt_masks"],
        randn(1, 3, c.image_size[0] // 2, c.image_size[1]),
    ),
    "shieldgemma2": lambda c: prompted(c, c.image_token_id, 4),
    "siglip2": lambda c: TEXT | patched(c.vision_config),
    "siglip2_vision_model": patched,
    "timesfm": lambda c: {
        "past_values": randn(1, 64), "past_values_padding": torch.zeros(1, 64), "freq": ones(1, 1),
    },
    "timesfm2_5": lambda c: {"past_values": randn(1, 64)},
    "tvp": lambda c: TEXT | {"pixel_values": randn(1, 1, 3, 64, 64), "attention_mask": ones(1, 8)},
    "udop": lambda c: TEXT | picture(c) | {
        "bbox": torch.rand(1, 8, 4), "decoder_input_ids": TOKENS,
    },
    "video_llama_3_vision": lambda c: {
        "pixel_values": randn(16, 3 * c.patch_size**2), "grid_thw": GRID, "merge_sizes": ones(1),
    },
    "videoprism": lambda c: TEXT | {"pixel_values_videos": filmed(c)},
    "vision-encoder-decoder": lambda c: picture(c.encoder) | {"decoder_input_ids": TOKENS},
    "vitpose": lambda c: picture(c.backbone_config),
    "vibevoice_acoustic_tokenizer_decoder": lambda c: {"hidden_states": randn(1, c.hidden_size, 2)},
    "vibevoice_acoustic_tokenizer_encoder": lambda c: {"hidden_states": SOUND["input_values"]},
    "voxtral_realtime": lambda c: TEXT | {"input_features": randn(1, 128, 64)},
    "xclip": lambda c: TEXT | {"pixel_values": filmed(c)},
}  # fmt: skip


def inputs(model: Any, kind: str) -> Iterator[Inputs]:
    for kinds, make in KNOWN.items():
        if kind in kinds.split():
            yield make(model.config)
            return
    accepted, tried = inspect.signature(model.forward).parameters, []
    for guess in guesses(model):
        form = {key: value.shape for key, value in guess.items()}
        if guess.keys() <= accepted.keys() and form not in tried:
            tried.append(form)
            yield guess | ({"decoder_input_ids": TOKENS} if "decoder_input_ids" in accepted else {})
