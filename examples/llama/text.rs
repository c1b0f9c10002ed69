//! Between text and tokens, by a model's own tokenizer and its own form of a conversation.

use anyhow::{Context, Error, Result};
use serde::Deserialize;
use tokenizers::Tokenizer;
use traxel::ErrorKind::Input;
use traxel::weights::Repository;

use crate::template::Template;

pub struct Text {
    pub tokenizer: Tokenizer,
    /// The tokens that end a text.
    pub stops: Vec<u32>,
    files: Repository,
}

#[derive(Deserialize)]
struct GenerationSettings {
    eos_token_id: Option<Tokens>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`eos_token_id` is neither a token nor a list of tokens"
)]
enum Tokens {
    One(u32),
    Several(Vec<u32>),
}

impl Text {
    pub fn read(files: &Repository) -> Result<Self> {
        let tokenizer = files.text("tokenizer.json")?.parse().map_err(Error::msg);
        let mut tokenizer: Tokenizer = tokenizer.context("tokenizer.json cannot be read")?;
        tokenizer
            .with_padding(None)
            .with_truncation(None)
            .map_err(Error::msg)?;
        let (name, text) = match files.text("generation_config.json") {
            Err(error) if error.kind() == Input => ("config.json", files.text("config.json")?),
            text => ("generation_config.json", text?),
        };
        let settings: GenerationSettings =
            serde_json::from_str(&text).with_context(|| format!("{name} cannot be read"))?;
        let stops = match settings.eos_token_id {
            Some(Tokens::One(token)) => vec![token],
            Some(Tokens::Several(tokens)) => tokens,
            None => Vec::new(),
        };
        Ok(Self {
            tokenizer,
            stops,
            files: files.clone(),
        })
    }

    /// `marks` adds the tokens that the model's texts start with.
    pub fn encode(&self, text: &str, marks: bool) -> Result<Vec<u32>> {
        Ok(self
            .tokenizer
            .encode(text, marks)
            .map_err(Error::msg)?
            .get_ids()
            .into())
    }

    /// The tokens of a conversation that the user started, up to where the model answers.
    pub fn conversation(&self, turns: &[String]) -> Result<Vec<u32>> {
        self.encode(&Template::read(&self.files)?.render(turns)?, false)
    }
}
