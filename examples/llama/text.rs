//! Between text and tokens, by a model's own tokenizer and its own form of a conversation.

use anyhow::{Context, Error, Result};
use minijinja::value::Serde;
use minijinja::{Environment, ErrorKind, syntax::SyntaxConfig};
use serde_json::{Value, json};
use tokenizers::Tokenizer;
use traxel::ErrorKind::Input;
use traxel::weights::Repository;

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
        let settings: Value = self.files.text("tokenizer_config.json")?.parse()?;
        let template = match settings["chat_template"].as_str() {
            Some(template) => template.into(),
            None => (self.files.text("chat_template.jinja"))
                .context("the model cannot chat: pass --raw")?,
        };
        let roles = ["user", "assistant"].iter().cycle();
        let token = |name: &str| settings[name].get("content").unwrap_or(&settings[name]);
        let values = json!({
            "messages": Value::from_iter(roles.zip(turns).map(|(role, text)| json!({ "role": role, "content": text }))),
            "bos_token": token("bos_token"),
            "eos_token": token("eos_token"),
            "add_generation_prompt": true,
        });
        // These are the settings and the function that transformers gives a template.
        let mut jinja = Environment::new();
        jinja.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| {
            Err::<(), _>(minijinja::Error::new(ErrorKind::InvalidOperation, why))
        });
        let text = jinja
            .render_str(&template, Serde(values))
            .context("the model's chat template failed")?;
        self.encode(&text, false)
    }
}
