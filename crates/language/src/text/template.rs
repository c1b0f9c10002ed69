//! A model's chat template, with the values, functions and tags that transformers gives it.

use std::collections::BTreeMap;
use std::fmt::Write;

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};
use serde::Deserialize;
use traxel_tracer::Result;

use super::chat::ASSISTANT;
use super::{Message, json};
use crate::bad_input;
use crate::config::Config;
use crate::files::Files;

#[derive(Clone)]
pub(super) struct Template {
    source: String,
    /// The special tokens that the model has, by names such as `bos_token`.
    tokens: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "it is neither a text nor a list of named templates"
)]
enum Templates {
    One(String),
    Named(Vec<NamedTemplate>),
}

#[derive(Deserialize)]
struct NamedTemplate {
    name: String,
    template: String,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Token {
    Plain(String),
    Added { content: String },
}

impl Template {
    /// `settings` is the model's `tokenizer_config.json`.
    pub fn read(files: &Files, settings: Option<Config>) -> Result<Self> {
        let listed = match settings.as_ref().map(|it| it.get("chat_template")) {
            Some(templates) => templates?.and_then(default_of),
            None => None,
        };
        let source = match files.optional_text("chat_template.jinja") {
            // With no network, a cache may not know that the model lacks the file.
            Err(_) if listed.is_some() => listed,
            own => own?.or(listed),
        };
        let source = source.ok_or_else(|| {
            let help = "choose one that was tuned to follow instructions, or continue a plain text";
            bad_input("the model has no chat template", help)
        })?;

        // Older folders name the special tokens in a file of their own.
        let is_whole = |it: &Config| it.entries().any(|(key, _)| key == "added_tokens_decoder");
        let older = match settings.as_ref().is_some_and(is_whole) {
            true => None,
            false => files.optional_config("special_tokens_map.json")?,
        };
        let mut tokens = BTreeMap::new();
        for (name, value) in settings.iter().chain(&older).flat_map(Config::entries) {
            if name.ends_with("_token")
                && let Ok(Token::Plain(content) | Token::Added { content }) =
                    Token::deserialize(value)
            {
                tokens.insert(name.clone(), Value::from(content));
            }
        }
        Ok(Self { source, tokens })
    }

    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let entry = |it: &Message| {
            Value::from_pairs([("role", it.role.as_str()), ("content", it.content.as_str())])
        };
        let is_answered = messages.last().is_some_and(|it| it.role == ASSISTANT);
        let mut values = self.tokens.clone();
        values.insert(
            "messages".into(),
            Vec::from_iter(messages.iter().map(entry)).into(),
        );
        values.insert("add_generation_prompt".into(), (!is_answered).into());
        values.extend(["tools", "documents"].map(|name| (name.into(), Value::from(()))));

        // This tag only marks the model's own words, for training.
        let marks = regex::Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})");
        let marks = marks.expect("the pattern is sound");
        let source = marks.replace_all(&self.source, "${1}with${2}");
        let text = environment().and_then(|jinja| jinja.render_str(&source, values));
        text.map_err(|cause| {
            let title = format!("the model's chat template failed: {cause}");
            bad_input(title, "give it the roles that it takes, in their order")
        })
    }
}

fn default_of(templates: Templates) -> Option<String> {
    match templates {
        Templates::One(template) => Some(template),
        Templates::Named(all) => {
            let default = all.into_iter().find(|it| it.name == "default");
            default.map(|it| it.template)
        }
    }
}

fn environment() -> Result<Environment<'static>, minijinja::Error> {
    let syntax = SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .build()?;
    let mut jinja = Environment::new();
    jinja.set_syntax(syntax);
    jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    jinja.add_function("raise_exception", |why: String| Err::<(), _>(failure(why)));
    jinja.add_function("strftime_now", strftime_now);
    jinja.add_filter("tojson", json::to_json);
    Ok(jinja)
}

pub(super) fn failure(why: impl ToString) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, why.to_string())
}

fn strftime_now(format: &str) -> Result<String, minijinja::Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format)).map_err(failure)?;
    Ok(text)
}
