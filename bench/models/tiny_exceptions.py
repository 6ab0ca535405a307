"""What shrinking by rule gets wrong for some model types, or their default configurations lack."""

from typing import Any

Table = dict[str, dict[str, Any]]


def table(entries: Table) -> Table:
    """A key may name several types."""
    return {kind: entry for kinds, entry in entries.items() for kind in kinds.split()}


def mrope(*sections: int) -> dict[str, Any]:
    return {"rope_parameters.mrope_section": list(sections)}


BERT = {"model_type": "bert"}
DECODER = BERT | {"is_decoder": True, "add_cross_attention": True}
RESNET = {"model_type": "resnet", "hidden_sizes": [32] * 4, "depths": [1] * 4}
STAGES = RESNET | {"out_indices": [1, 2, 3, 4]}
EXPERTS = {"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2}
ATTENTION_SECOND = ["linear_attention", "full_attention"]
INDEXER = {"n_heads": 2, "kv_heads": 1, "head_dim": 256, "budget": 8, "compress_ratio": 2}
TINY_VIT = {"architecture": "test_vit", "model_args": {"img_size": 64, "depth": 1}}
VQ = {"base_channels": 32, "num_res_blocks": 1}
SQUARES = {
    f"{shape}_conv_{length}ratio": [kernel, [1, 1], [size // 2 for size in kernel]]
    for length, size in (("long", 7), ("mid", 5), ("short", 3))
    for shape, kernel in (
        ("vertical_long_to_small", [size, 1]),
        ("horizontal_small_to_long", [1, size]),
    )
} | {
    f"symmetric_conv_long_{length}ratio": [[size, size], [1, 1], [size // 2] * 2]
    for length, size in (("long", 7), ("mid", 5), ("short", 3))
}

# For the configuration's constructor, before it is shrunk.
ARGUMENTS = table({
    "encoder-decoder": {"encoder": BERT, "decoder": DECODER},
    "speech-encoder-decoder": {"encoder": {"model_type": "wav2vec2"}, "decoder": DECODER},
    "vision-encoder-decoder": {"encoder": {"model_type": "vit"}, "decoder": DECODER},
    "vision-text-dual-encoder": {"vision_config": {"model_type": "vit"}, "text_config": BERT},
    "autoformer informer time_series_transformer": {
        "prediction_length": 4, "context_length": 8, "lags_sequence": [1], "num_time_features": 1,
    },
    "gemma4_assistant gemma4_unified_assistant": {
        "backbone_hidden_size": 64,
        "text_config": {
            "model_type": "gemma4_text", "hidden_size_per_layer_input": 0,
            "vocab_size_per_layer_input": 0,
        },
    },
    "bailing_hybrid": {"n_group": 1, "topk_group": 1},
    "hrm_text": {"num_hidden_layers": 1, "H_cycles": 1, "L_cycles": 1},
    "lw_detr": {"projector_scale_factors": [1.0]},
    "pp_ocrv6_medium_det": {
        "backbone_config": {"model_type": "hgnet_v2", "out_indices": [1, 2, 3, 4]},
    },
    "pp_ocrv6_small_det": {"backbone_config": STAGES},
    "omdet-turbo": {"image_size": 224},
    "sam3_vision_model": {"backbone_config": {"model_type": "sam3_vit_model", "image_size": 224}},
    "timm_backbone": {"backbone": "resnet10t"},
    "tvp": {"backbone_config": RESNET, "max_img_size": 64, "visual_prompt_size": 8},
    "uvdoc": {
        "backbone_config": {"model_type": "uvdoc_backbone", "out_indices": [1, 2, 3, 4, 5, 6]},
    },
    "timm_wrapper": {"architecture": "resnet10t"},
    "upernet": {"backbone_config": STAGES, "auxiliary_in_channels": 32},
    "zamba zamba2": {"hidden_size": 128, "num_attention_heads": 2, "num_key_value_heads": 2},
})  # fmt: skip

# Set afterwards, wherever a configuration of that type is. A key with dots is of an inner one.
SETTINGS = table({
    "align_vision_model efficientnet": {
        "width_coefficient": 0.25, "depth_coefficient": 0.25, "hidden_dim": 320, "image_size": 64,
    },
    "align": {"projection_dim": 80},
    "apertus1p5": {
        "vision_config.codebook_size": 64, "audio_config.codebook_size": 64,
        "image_token_offset": 256, "audio_token_offset": 320, "audio_config.codebook_dim": 128,
        "audio_config.hidden_size": 128, **{f"vision_config.{key}": VQ[key] for key in VQ},
    },
    "autoformer": {"label_length": 2, "moving_average": 3},
    "blip-2 instructblip": {"image_token_index": 100},
    "instructblipvideo": {"video_token_index": 100},
    "blt": {"encoder_hash_byte_group_vocab": 64, "use_cache": False},
    "chameleon": {"vocabulary_map": {"<image>": 100}},
    "chameleon_vqgan": VQ,
    "clap_audio_model": {
        "num_hidden_layers": 4, "num_attention_heads": [2] * 4, "patch_embeds_hidden_size": 16,
        "hidden_size": 128,
    },
    "clvp": {
        "text_config.bos_token_id": 100, "text_config.vocab_size": 512,
        "speech_config.vocab_size": 512,
    },
    "clvp_decoder": {"bos_token_id": 100, "eos_token_id": 101},
    "cohere_asr_v2": {
        "alignment_head_config.word_timestamp_layer": 0,
        "alignment_head_config.word_boundary_layer": 1,
    },
    "cohere_compass_text": {
        "layer_types": ["full_attention"] * 2,
        "rope_parameters": {
            "full_attention": {
                "rope_type": "default", "rope_theta": 1e4, "mrope_section": [22, 22, 20],
            },
        },
    },
    "csm": {"codebook_pad_token_id": 2, "codec_config.upsample_groups": 1},
    "dac": {"encoder_hidden_size": 8, "decoder_hidden_size": 64},
    "dbrx": {
        "attn_config.rope_theta": 1e4, "attn_config.clip_qkv": 8.0, "ffn_config.hidden_size": 256,
    },
    "deepseek_ocr2": {
        "text_config.mlp_layer_types": ["dense", "sparse"], "text_config.num_experts_per_tok": 2,
    },
    "deepseek_v2 dots1": EXPERTS,
    "depth_pro": {
        "intermediate_hook_ids": [1, 0], "fusion_hidden_size": 32,
        "intermediate_feature_dims": [32, 32], "scaled_images_feature_dims": [32, 32, 32],
        "patch_size": 64, "image_model_config.image_size": 64, "patch_model_config.image_size": 64,
    },
    "diffusion_gemma_text": {"num_experts": 4, "top_k_experts": 2, "moe_intermediate_size": 64},
    "dory": {
        "num_hidden_layers": 3, "n_input_layers": 1, "n_recurrent_layers": 1, "n_output_layers": 1,
        "layer_types": None,
    },
    "edgetam_vision_model": {"backbone_channel_list": [1024, 512, 256, 64]},
    "efficientloftr": {
        "hidden_size": 64, "out_features": [32, 32, 32, 64], "stage_num_blocks": [1] * 4,
    },
    "eomt eomt_dinov3 videomt": {"num_blocks": 1, "image_size": 64},
    "esm": {"pad_token_id": 1, "mask_token_id": 2},
    "fast_vlm": {"vision_config.architecture": "fastvit_t8", "vision_config.model_args": None},
    "gemma3n": {"vision_config.architecture": "test_vit", "vision_config.model_args": None},
    "glm4v_text glm_image_text": mrope(16, 24, 24),
    "glm4v_moe_text": mrope(4, 6, 6),
    "granite4_vision": {
        "deepstack_layer_map": [[-1, 0]], "downsample_rate": "1/2", "spatial_target_layers": [],
    },
    "granitemoehybrid": {"layer_types": ATTENTION_SECOND},
    "hunyuan_vl_text": mrope(16, 16, 16, 16),
    "idefics2": {"perceiver_config.hidden_size": 256, "text_config.hidden_size": 256},
    "jamba": {"attn_layer_offset": 1, "attn_layer_period": 2},
    "janus_vqgan": VQ | {"num_embeddings": 64},
    "kolibri1_1": {
        "layer_types": ["sliding_attention", "indexed_attention"], "index_layers": [1],
        "kv_source_layers": None, "index_num_heads": 1,
    },
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 4, "n_groups": 1, "head_dim": 32, "hidden_size": 64},
    "mimi pocket_tts_audio_tokenizer_decoder": {"upsample_groups": 1},
    "mimo_v2_flash": {"num_key_value_heads": 1},
    "mistral_large4_text": {"kv_source_layers": None, "indexer_types": None},
    "molmo2 molmo3": {"adapter_config.vision_feature_layer": [1, 0]},
    "moonshine_streaming": {"num_key_value_heads": 2},
    "muse_spark_audio": {
        "num_hidden_layers": 4, "patch_sizes": [16, 6, 5, 4], "hidden_sizes": [32] * 4,
    },
    "nemo_speechlm": {"text_config.mamba_num_heads": 8, "text_config.n_groups": 1},
    "neucodec xcodec2": {"quantization_dim": 256},
    "omdet-turbo": {"vision_features_channels": [64] * 3},
    "pe_video_encoder": {f"vision_config.{key}": value for key, value in TINY_VIT.items()},
    "pe_audio_encoder": {"dac_config.encoder_hidden_size": 8},
    "perceiver": {"d_latents": 64, "num_self_attends_per_block": 2, "image_size": 16},
    "perception_lm": {
        "vision_config.architecture": "test_vit", "vision_config.model_args": {"embed_dim": 64},
    },
    "pi0": {"chunk_size": 4},
    "pp_doclayout_v2": {
        "decoder_in_channels": [64] * 3, "class_thresholds": [0.5] * 2, "class_order": [0, 1],
    },
    "pp_ocrv5_server_det pp_ocrv6_medium_det": {
        "intraclass_block_config": SQUARES | {
            "reduce_channel": [1, 1, 0], "return_channel": [1, 1, 0],
        },
        "scale_factor_list": [1, 2, 4, 8], "kernel_list": [3, 2, 2],
    },
    "pp_ocrv6_small_det": {"layer_list_out_channels": [32] * 4},
    "qwen2_5_omni_text": mrope(32, 40, 40) | {"head_dim": 224},
    "qwen4_exp qwen4_exp_text": {f"indexer_{key}": value for key, value in INDEXER.items()},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {
        "is_decoder": True, "axial_pos_embds_dim": [64, 64], "hidden_size": 128,
    },
    "shieldgemma2": {"mm_tokens_per_image": 4, "yes_token_index": 1, "no_token_index": 2},
    "step3p7": {"text_config.sliding_window": 4},
    "donut-swin swin2sr": {"depths": [1, 1], "num_heads": [2, 2]},
    "t5gemma2_encoder": {"text_config.dropout_rate": 0.0},
    "vibevoice_acoustic_tokenizer vibevoice_acoustic_tokenizer_decoder"
    " vibevoice_acoustic_tokenizer_encoder": {"num_filters": 2},
    "xlstm": {"num_blocks": 2, "hidden_size": 256, "embedding_dim": 256},
    "xmod": {"default_language": "en_XX"},
    "zamba": {"layers_block_type": ["hybrid"] * 2},
    "zamba2": {"layers_block_type": ["hybrid"] * 2, "hybrid_layer_ids": [0, 1]},
})  # fmt: skip

# Where the first class that is listed for a type has no `forward` of its own.
CLASSES = {
    "qwen2_5_omni": "Qwen2_5OmniThinkerForConditionalGeneration",
    "qwen3_omni_moe": "Qwen3OmniMoeThinkerForConditionalGeneration",
    "bark": "BarkSemanticModel",
    "speecht5": "SpeechT5ForSpeechToText",
}
