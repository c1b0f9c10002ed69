//! transformers' `config.json`, and what in it would make a model another than Llama.

use std::num::NonZero;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use traxel::layers::Rotary;
use traxel::weights::Repository;

#[derive(Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    pub hidden_size: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: NonZero<u16>,
    pub num_attention_heads: usize,
    pub num_key_value_heads: Option<usize>,
    pub head_dim: Option<usize>,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f64,
    #[serde(default)]
    pub attention_bias: bool,
    #[serde(default)]
    pub mlp_bias: bool,
    #[serde(default)]
    pub tie_word_embeddings: bool,
    rope_theta: Option<f64>,
    rope_scaling: Option<Value>,
    rope_parameters: Option<Value>,
}

impl Config {
    pub fn read(files: &Repository) -> Result<Self> {
        let all: Value = files.text("config.json")?.parse().context("config.json is not JSON")?;
        for (name, ours) in [
            ("model_type", json!("llama")),
            ("hidden_act", json!("silu")),
            ("quantization_config", json!(null)),
        ] {
            let theirs = all.get(name).unwrap_or(&ours);
            ensure!(
                *theirs == ours,
                "the model's architecture is not Llama's: its `{name}` is {theirs}, not {ours}\n  \
                 help: choose a LlamaForCausalLM that is not quantised"
            );
        }
        serde_json::from_value(all).context("config.json does not describe Llama's architecture")
    }

    pub fn rotary(&self) -> Result<Rotary> {
        let rope =
            self.rope_scaling.as_ref().or(self.rope_parameters.as_ref()).unwrap_or(&Value::Null);
        let number = |name| {
            rope[name].as_f64().with_context(|| format!("config.json's rope has no `{name}`"))
        };
        let rotary = Rotary::new(number("rope_theta").ok().or(self.rope_theta).unwrap_or(10_000.0));
        Ok(match rope["rope_type"].as_str().or(rope["type"].as_str()).unwrap_or("default") {
            "default" => rotary,
            "linear" => rotary.stretch(number("factor")?),
            "llama3" => rotary.stretch(number("factor")?).stretch_band(
                number("original_max_position_embeddings")? as usize,
                number("low_freq_factor")?,
                number("high_freq_factor")?,
            ),
            other => bail!(
                "the model's architecture scales its rotary embeddings by {other:?}\n  \
                 help: choose one with no scaling, or `linear` or `llama3`"
            ),
        })
    }
}
