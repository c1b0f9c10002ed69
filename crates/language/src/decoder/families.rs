//! How the families of decoders read their configs: the defaults of each, the keys that it takes no
//! notice of, and which of its blocks are special.

use serde::Deserialize;
use serde_json::{Value, json};
use traxel_tracer::Result;

use crate::config::Config;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Family {
    Gemma,
    Gemma2,
    Gemma3,
    Gpt2,
    Llama,
    Mistral,
    Mixtral,
    Qwen2,
    Qwen2Moe,
    Qwen3,
    Qwen3Moe,
    SmolLm3,
}

use Family::*;

const MODEL_TYPES: &[(&str, Family)] = &[
    ("gemma", Gemma),
    ("gemma2", Gemma2),
    ("gemma3_text", Gemma3),
    ("gpt2", Gpt2),
    ("llama", Llama),
    ("mistral", Mistral),
    ("mixtral", Mixtral),
    ("qwen2", Qwen2),
    ("qwen2_moe", Qwen2Moe),
    ("qwen3", Qwen3),
    ("qwen3_moe", Qwen3Moe),
    ("smollm3", SmolLm3),
];

/// An entry of `layer_types`.
#[derive(Clone, Copy, Deserialize, PartialEq)]
pub(super) enum Reach {
    #[serde(rename = "full_attention")]
    Full,
    #[serde(rename = "sliding_attention")]
    Sliding,
}

impl Family {
    /// A config's family, and the config as that family understands it.
    pub fn of(config: Config) -> Result<(Family, Config)> {
        let family = config.choice("model_type", MODEL_TYPES)?;
        let honoured = json!({
            "add_cross_attention": false,
            "is_causal": true,
            "use_bidirectional_attention": false,
        });
        config.refuse_others(honoured, "a decoder attends only to the tokens before")?;
        let config = config
            .with_defaults(family.defaults())
            .with_defaults(json!({ "hidden_act": "silu", "rms_norm_eps": 1e-6 }))
            .with_fixed(family.fixed());
        Ok((family, config))
    }

    /// transformers' values for keys that a file may lack. Sizes have none.
    fn defaults(self) -> Value {
        match self {
            Gemma => json!({
                "head_dim": 256,
                "hidden_act": "gelu_pytorch_tanh",
                "tie_word_embeddings": true,
            }),
            Gemma2 => json!({
                "attn_logit_softcapping": 50,
                "final_logit_softcapping": 30,
                "head_dim": 256,
                "hidden_activation": "gelu_pytorch_tanh",
                "query_pre_attn_scalar": 256,
                "sliding_window": 4096,
                "tie_word_embeddings": true,
            }),
            Gemma3 => json!({
                "head_dim": 256,
                "hidden_activation": "gelu_pytorch_tanh",
                "query_pre_attn_scalar": 256,
                "rope_local_base_freq": 1e4,
                "rope_theta": 1e6,
                "sliding_window": 4096,
                "sliding_window_pattern": 6,
                "tie_word_embeddings": true,
            }),
            Gpt2 => json!({
                "activation_function": "gelu_new",
                "layer_norm_epsilon": 1e-5,
                "scale_attn_weights": true,
                "tie_word_embeddings": true,
            }),
            Llama => json!({}),
            Mistral => json!({ "sliding_window": 4096 }),
            Mixtral => json!({
                "num_experts_per_tok": 2,
                "rms_norm_eps": 1e-5,
                "rope_theta": 1e6,
            }),
            Qwen2 => json!({ "max_window_layers": 28, "sliding_window": 4096 }),
            Qwen2Moe => json!({
                "max_window_layers": 28,
                "num_experts_per_tok": 4,
                "qkv_bias": true,
                "sliding_window": 4096,
            }),
            Qwen3 => json!({ "head_dim": 128, "max_window_layers": 28, "sliding_window": 4096 }),
            Qwen3Moe => json!({ "num_experts_per_tok": 8, "sliding_window": 4096 }),
            SmolLm3 => json!({
                "no_rope_layer_interval": 4,
                "rope_theta": 2e6,
                "tie_word_embeddings": true,
            }),
        }
    }

    /// What the family is, whatever its config says.
    fn fixed(self) -> Value {
        match self {
            Gemma3 => json!({ "attn_logit_softcapping": null }),
            Mixtral => json!({ "layer_types": null, "norm_topk_prob": true }),
            Qwen2 => json!({ "qkv_bias": true }),
            Qwen3Moe => json!({ "layer_types": null }),
            Gemma | Llama => json!({ "layer_types": null, "sliding_window": null }),
            Gemma2 | Gpt2 | Mistral | Qwen2Moe | Qwen3 | SmolLm3 => json!({}),
        }
    }

    pub fn is_gemma(self) -> bool {
        matches!(self, Gemma | Gemma2 | Gemma3)
    }

    /// Whether it is Gemma 2 or 3, whose blocks have four norms.
    pub fn is_later_gemma(self) -> bool {
        matches!(self, Gemma2 | Gemma3)
    }

    /// Whether each head's queries and keys are normalised.
    pub fn has_head_norms(self) -> bool {
        matches!(self, Gemma3 | Qwen3 | Qwen3Moe)
    }

    /// The sliding window, if the model uses one in any block.
    pub fn window(self, config: &Config) -> Result<Option<usize>> {
        let has_switch = matches!(self, Qwen2 | Qwen2Moe | Qwen3 | Qwen3Moe | SmolLm3);
        if has_switch && !config.flag("use_sliding_window")? {
            return Ok(None);
        }
        config.optional_size("sliding_window")
    }

    pub fn reach(self, config: &Config, block: usize) -> Result<Reach> {
        if let Some(reach) = entry(config, "layer_types", block)? {
            return Ok(reach);
        }
        let is_sliding = match self {
            Gemma2 => block.is_multiple_of(2),
            Gemma3 => !(block + 1).is_multiple_of(config.count("sliding_window_pattern")?),
            Mistral | Mixtral | Qwen3Moe => true,
            Qwen2 | Qwen3 => block >= config.required("max_window_layers")?,
            Qwen2Moe => block.is_multiple_of(2) && block < config.required("max_window_layers")?,
            SmolLm3 => !self.has_rotary(config, block)?,
            Gemma | Gpt2 | Llama => false,
        };
        Ok(match is_sliding {
            true => Reach::Sliding,
            false => Reach::Full,
        })
    }

    pub fn has_rotary(self, config: &Config, block: usize) -> Result<bool> {
        if self != SmolLm3 {
            return Ok(true);
        }
        // Despite its name, the list has 1 for a block with rotary embeddings.
        Ok(match entry::<u8>(config, "no_rope_layers", block)? {
            Some(entry) => entry != 0,
            None => !(block + 1).is_multiple_of(config.count("no_rope_layer_interval")?),
        })
    }

    pub fn has_experts(self, config: &Config, block: usize) -> Result<bool> {
        if !matches!(self, Qwen2Moe | Qwen3Moe) {
            return Ok(self == Mixtral);
        }
        let plain: Vec<usize> = config.get("mlp_only_layers")?.unwrap_or_default();
        let step = config.optional_count("decoder_sparse_step")?.unwrap_or(1);
        Ok(!plain.contains(&block) && (block + 1).is_multiple_of(step))
    }
}

/// A block's entry in a list, if the config has the list.
fn entry<T: Copy + serde::de::DeserializeOwned>(
    config: &Config,
    key: &str,
    block: usize,
) -> Result<Option<T>> {
    let Some(list) = config.get::<Vec<T>>(key)? else {
        return Ok(None);
    };
    let refusal = || config.refusal(key, "it must have an entry for each layer");
    list.get(block).copied().map(Some).ok_or_else(refusal)
}
