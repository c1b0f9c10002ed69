"""A tiny config.json for each family of language models. Each leaves to its family's defaults what
it can, and the variants have the settings that real files have.
"""

from typing import Any

Config = dict[str, Any]

VOCABULARY = 97
SIZES: Config = {
    "vocab_size": VOCABULARY,
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 600,
    "pad_token_id": 1,
}
GROUPED = SIZES | {"num_key_value_heads": 2}
GEMMA = GROUPED | {"head_dim": 16, "query_pre_attn_scalar": 5, "sliding_window": 8}
SLIDING = {"use_sliding_window": True, "sliding_window": 8}
EXPERTS = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 24}
GPT2 = {"vocab_size": VOCABULARY, "n_embd": 48, "n_layer": 2, "n_head": 4, "n_positions": 600}
LINEAR = {"rope_type": "linear", "factor": 2.0}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def of(model_type: str, *parts: Config, **settings: object) -> Config:
    config: Config = {"model_type": model_type}
    for part in parts:
        config |= part
    return config | settings


DECODERS = {
    "llama": of("llama", GROUPED, head_dim=16, rope_theta=500.0, rope_scaling=LLAMA3),
    "llama with biases": of(
        "llama",
        SIZES,
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=True,
        rope_parameters=LINEAR | {"rope_theta": 100.0},
    ),
    "smollm3": of("smollm3", GROUPED, SLIDING, no_rope_layer_interval=2),
    "mistral": of("mistral", GROUPED, sliding_window=8),
    "mixtral": of("mixtral", GROUPED, num_local_experts=4, intermediate_size=24),
    "qwen2": of("qwen2", GROUPED, SLIDING, max_window_layers=1),
    "qwen2_moe": of("qwen2_moe", GROUPED, SLIDING, EXPERTS, shared_expert_intermediate_size=40),
    "qwen3": of("qwen3", GROUPED, head_dim=16, sliding_window=8, tie_word_embeddings=True),
    "qwen3_moe": of("qwen3_moe", GROUPED, EXPERTS, norm_topk_prob=True, mlp_only_layers=[0]),
    "gemma": of("gemma", GROUPED, head_dim=16, hidden_act="gelu"),
    "gemma2": of("gemma2", GEMMA, attn_logit_softcapping=4.0, final_logit_softcapping=6.0),
    "gemma3": of("gemma3_text", GEMMA, sliding_window_pattern=2, rope_scaling=LINEAR),
    "gemma3 by layer types": of(
        "gemma3_text",
        GEMMA,
        layer_types=["full_attention", "sliding_attention"],
        rope_parameters={
            "full_attention": LINEAR | {"rope_theta": 300.0},
            "sliding_attention": {"rope_type": "default", "rope_theta": 20.0},
        },
    ),
    "gpt2": of("gpt2", GPT2, n_inner=80, scale_attn_by_inverse_layer_idx=True),
}

ENCODERS = {
    "bert": of("bert", SIZES),
    "roberta": of("roberta", SIZES, type_vocab_size=1, layer_norm_eps=1e-2),
    "xlm-roberta": of("xlm-roberta", SIZES, hidden_act="relu"),
    "camembert": of("camembert", SIZES),
    "mpnet": of("mpnet", SIZES),
    "distilbert": of("distilbert", SIZES, dim=48, hidden_dim=80, n_layers=2, n_heads=4),
}
