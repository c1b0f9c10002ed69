//! transformers' `config.json`, and what in it would make a model another than Llama.

use std::num::NonZero;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::Value;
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
    rope_scaling: Option<Rope>,
    rope_parameters: Option<Rope>,
}

/// How rotary embeddings are scaled for long texts.
#[derive(Default, Deserialize)]
struct Rope {
    rope_type: Option<String>,
    /// What older configs call `rope_type`. Some have both.
    r#type: Option<String>,
    rope_theta: Option<f64>,
    factor: Option<f64>,
    original_max_position_embeddings: Option<f64>,
    low_freq_factor: Option<f64>,
    high_freq_factor: Option<f64>,
}

/// The settings by which a model is another than Llama. They are read first, since such a model may
/// lack the others.
#[derive(Deserialize)]
struct Family {
    model_type: Option<String>,
    hidden_act: Option<String>,
    quantization_config: Option<Value>,
}

impl Family {
    fn check(self) -> Result<()> {
        let difference = if let Some(name) = self.model_type.filter(|name| name != "llama") {
            format!("`model_type` is {name:?}, not \"llama\"")
        } else if let Some(name) = self.hidden_act.filter(|name| name != "silu") {
            format!("`hidden_act` is {name:?}, not \"silu\"")
        } else if let Some(settings) = self.quantization_config {
            format!("`quantization_config` is {settings}, not null")
        } else {
            return Ok(());
        };
        bail!(
            "the model's architecture is not Llama's: its {difference}\n  help: choose a \
             LlamaForCausalLM that is not quantised"
        )
    }
}

impl Config {
    pub fn read(files: &Repository) -> Result<Self> {
        let json: Value = files
            .text("config.json")?
            .parse()
            .context("config.json is not JSON")?;
        let misfit = "config.json does not describe Llama's architecture";
        Family::deserialize(&json).context(misfit)?.check()?;
        Self::deserialize(&json).context(misfit)
    }

    pub fn rotary(&self) -> Result<Rotary> {
        let unscaled = Rope::default();
        let rope = self
            .rope_scaling
            .as_ref()
            .or(self.rope_parameters.as_ref())
            .unwrap_or(&unscaled);
        let required = |value: Option<f64>, name: &str| {
            value.with_context(|| format!("config.json's rope has no `{name}`"))
        };
        let rotary = Rotary::new(rope.rope_theta.or(self.rope_theta).unwrap_or(10_000.0));
        match rope.rope_type.as_deref().or(rope.r#type.as_deref()) {
            None | Some("default") => Ok(rotary),
            Some("linear") => Ok(rotary.stretch(required(rope.factor, "factor")?)),
            Some("llama3") => {
                let factor = required(rope.factor, "factor")?;
                let length = rope.original_max_position_embeddings;
                let length = required(length, "original_max_position_embeddings")?;
                let low = required(rope.low_freq_factor, "low_freq_factor")?;
                let high = required(rope.high_freq_factor, "high_freq_factor")?;
                Ok(rotary
                    .stretch(factor)
                    .stretch_band(length as usize, low, high))
            }
            Some(other) => bail!(
                "the model's architecture scales its rotary embeddings by {other:?}\n  help: \
                 choose one with no scaling, or `linear` or `llama3`"
            ),
        }
    }
}
