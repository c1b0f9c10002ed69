//! Between text and tokens, by a model's own tokenizer and its own form of a conversation.

use anyhow::{Context, Error, Result};
use serde_json::Value;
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

impl Text {
    pub fn read(files: &Repository) -> Result<Self> {
        let tokenizer = files.text("tokenizer.json")?.parse().map_err(Error::msg);
        let mut tokenizer: Tokenizer = tokenizer.context("tokenizer.json cannot be read")?;
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::msg)?;
        let settings: Value = match files.text("generation_config.json") {
            Err(error) if error.kind() == Input => files.text("config.json")?.parse()?,
            text => text?.parse().context("generation_config.json is not JSON")?,
        };
        let stops = &settings["eos_token_id"];
        let stops = stops.as_array().map_or(std::slice::from_ref(stops), |all| all);
        let stops = stops.iter().filter_map(|it| Some(it.as_u64()? as u32)).collect();
        Ok(Self { tokenizer, stops, files: files.clone() })
    }

    /// `marks` adds the tokens that the model's texts start with.
    pub fn encode(&self, text: &str, marks: bool) -> Result<Vec<u32>> {
        Ok(self.tokenizer.encode(text, marks).map_err(Error::msg)?.get_ids().into())
    }

    /// The tokens of a conversation that the user started, up to where the model answers.
    pub fn conversation(&self, turns: &[String]) -> Result<Vec<u32>> {
        self.encode(&Template::read(&self.files)?.render(turns)?, false)
    }
}
