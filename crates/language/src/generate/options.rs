//! How tokens are chosen and when a text ends, and how a model's own files say so.

use std::path::Path;

use serde::Deserialize;
use serde_json::json;
use traxel_layers::Sampler;
use traxel_tracer::{Precision, Result};

use crate::files::Files;

/// transformers' default for `max_length`, which old files spell out.
const UNSET_LENGTH: usize = 20;

/// The most tokens in a row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Limit {
    New(usize),
    /// With those of the longest prompt.
    Length(usize),
}

/// How a [`Generator`](crate::Generator) chooses tokens, and when it stops.
#[derive(Clone, Debug, PartialEq)]
#[must_use]
pub struct GenerateOptions {
    pub(super) sampler: Sampler,
    pub(super) repetition_penalty: f64,
    pub(super) limit: Limit,
    pub(super) end_tokens: Vec<u32>,
    pub(super) seed: u64,
    pub(super) precision: Option<Precision>,
}

impl Default for GenerateOptions {
    fn default() -> Self {
        Self {
            sampler: Sampler::new().temperature(0.0),
            repetition_penalty: 1.0,
            limit: Limit::New(256),
            end_tokens: Vec::new(),
            seed: 0,
            precision: None,
        }
    }
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "it is neither a token nor a list of tokens")]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

impl GenerateOptions {
    /// Always the likeliest token, 256 times.
    pub fn new() -> Self {
        Self::default()
    }

    /// What a model's `generation_config.json` asks for, or else its `config.json`.
    ///
    /// # Errors
    /// If the file cannot be read, or asks for what is not honoured, such as a beam search.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::read(&Files::open(source)?)
    }

    pub(crate) fn read(files: &Files) -> Result<Self> {
        let config = match files.optional_config("generation_config.json")? {
            Some(config) => config,
            None => files.config("config.json")?,
        };
        let honoured = json!({
            "bad_words_ids": [],
            "begin_suppress_tokens": [],
            "constraints": null,
            "dola_layers": null,
            "encoder_no_repeat_ngram_size": 0,
            "encoder_repetition_penalty": 1,
            "epsilon_cutoff": 0,
            "eta_cutoff": 0,
            "exponential_decay_length_penalty": null,
            "force_words_ids": [],
            "forced_bos_token_id": null,
            "forced_eos_token_id": null,
            "guidance_scale": 1,
            "max_time": null,
            "min_length": 0,
            "min_new_tokens": 0,
            "no_repeat_ngram_size": 0,
            "num_beams": 1,
            "num_return_sequences": 1,
            "penalty_alpha": 0,
            "sequence_bias": null,
            "stop_strings": [],
            "suppress_tokens": [],
            "token_healing": false,
            "top_h": null,
            "typical_p": 1,
            "watermarking_config": null,
        });
        let help = "remove it from a copy of the file, or start from `GenerateOptions::new`";
        config.refuse_others(honoured, help)?;

        let mut options = Self::new().top_p(config.get("top_p")?.unwrap_or(1.0));
        options = options.min_p(config.get("min_p")?.unwrap_or(0.0));
        if config.flag("do_sample")? {
            options = options.temperature(config.get("temperature")?.unwrap_or(1.0));
        }
        if let top_k @ 1.. = config.get::<i64>("top_k")?.unwrap_or(50) {
            options = options.top_k(top_k as usize);
        }
        if let Some(penalty) = config.optional_positive("repetition_penalty")? {
            options.repetition_penalty = penalty;
        }
        if let Some(length) = config.get("max_length")?.filter(|&it| it != UNSET_LENGTH) {
            options.limit = Limit::Length(length);
        }
        if let Some(count) = config.get("max_new_tokens")? {
            options = options.max_tokens(count);
        }
        options.end_tokens = match config.get("eos_token_id")? {
            Some(Tokens::One(token)) => vec![token],
            Some(Tokens::Several(tokens)) => tokens,
            None => Vec::new(),
        };
        Ok(options)
    }

    /// What the logits are divided by. At 0, the likeliest token is always taken.
    pub fn temperature(mut self, temperature: f64) -> Self {
        self.sampler = self.sampler.temperature(temperature);
        self
    }

    /// Draws only among the `k` likeliest tokens.
    pub fn top_k(mut self, k: usize) -> Self {
        self.sampler = self.sampler.top_k(k);
        self
    }

    /// Draws only among the fewest likeliest tokens whose probabilities add up to `p`.
    pub fn top_p(mut self, p: f64) -> Self {
        self.sampler = self.sampler.top_p(p);
        self
    }

    /// Draws only among the tokens that are at least `p` times as likely as the likeliest.
    pub fn min_p(mut self, p: f64) -> Self {
        self.sampler = self.sampler.min_p(p);
        self
    }

    /// Makes the tokens that a row has already less likely: a positive logit is divided by this,
    /// and a negative one multiplied.
    pub fn repetition_penalty(mut self, penalty: f64) -> Self {
        self.repetition_penalty = penalty;
        self
    }

    /// The most new tokens in a row.
    pub fn max_tokens(mut self, count: usize) -> Self {
        self.limit = Limit::New(count);
        self
    }

    /// The tokens that end a row. They are not part of its result.
    pub fn end_tokens(mut self, tokens: impl IntoIterator<Item = u32>) -> Self {
        self.end_tokens = Vec::from_iter(tokens);
        self
    }

    /// The seed of the draws; 0 by default.
    pub fn seed(mut self, seed: u64) -> Self {
        self.seed = seed;
        self
    }

    /// The precision of the matmuls. A quantised model otherwise has `Tf32`, with which a CPU
    /// rounds the activations to 16 bits, and any other model has that of the process.
    pub fn precision(mut self, precision: Precision) -> Self {
        self.precision = Some(precision);
        self
    }
}
