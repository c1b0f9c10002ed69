//! A model's chat template, with the values, functions and tags that transformers gives it.

use std::collections::BTreeMap;
use std::fmt::Write;

use anyhow::{Context, Result};
use minijinja::value::{Kwargs, ValueKind};
use minijinja::{Environment, Error, ErrorKind, syntax::SyntaxConfig};
use serde::Deserialize;
use serde_json::Value;
use traxel::ErrorKind::Input;
use traxel::weights::Repository;

type Object = minijinja::Value;

pub struct Template {
    source: String,
    /// The special tokens that the model has, by names such as `bos_token`.
    tokens: BTreeMap<String, Object>,
}

/// transformers' `tokenizer_config.json`.
#[derive(Deserialize)]
struct TokenizerSettings {
    chat_template: Option<Templates>,
    /// The special tokens are among these.
    #[serde(flatten)]
    others: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "`chat_template` is neither a text nor a list of named templates"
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

/// The text of a file, if the model has one of that name.
fn optional(files: &Repository, name: &str) -> Result<Option<String>> {
    match files.file(name) {
        Err(error) if error.kind() == Input => Ok(None),
        _ => Ok(Some(files.text(name)?)),
    }
}

impl Template {
    pub fn read(files: &Repository) -> Result<Self> {
        let settings: TokenizerSettings =
            serde_json::from_str(&files.text("tokenizer_config.json")?)
                .context("tokenizer_config.json cannot be read")?;
        let listed = match settings.chat_template {
            Some(Templates::One(template)) => Some(template),
            Some(Templates::Named(all)) => all
                .into_iter()
                .find(|it| it.name == "default")
                .map(|it| it.template),
            None => None,
        };
        let source = match optional(files, "chat_template.jinja") {
            // With no network, a cache may not know that the model lacks the file.
            Err(_) if listed.is_some() => listed,
            own => own?.or(listed),
        };
        let source = source.context("the model cannot chat: pass --raw")?;

        let mut tokens = BTreeMap::new();
        for (name, value) in settings.others {
            if name.ends_with("_token")
                && let Ok(Token::Plain(content) | Token::Added { content }) =
                    Token::deserialize(value)
            {
                tokens.insert(name, Object::from(content));
            }
        }
        Ok(Self { source, tokens })
    }

    /// A conversation that the user started, up to where the model answers.
    pub fn render(&self, turns: &[String]) -> Result<String> {
        let roles = ["user", "assistant"].into_iter().cycle();
        let message = |(role, text): (_, &String)| {
            Object::from_pairs([("role", role), ("content", text.as_str())])
        };
        let mut values = self.tokens.clone();
        values.insert(
            "messages".into(),
            roles.zip(turns).map(message).collect::<Vec<_>>().into(),
        );
        values.insert("add_generation_prompt".into(), true.into());
        values.extend(["tools", "documents"].map(|name| (name.into(), Object::from(()))));

        let mut jinja = Environment::new();
        jinja.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()?,
        );
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |why: String| Err::<(), _>(failure(why)));
        jinja.add_function("strftime_now", strftime_now);
        jinja.add_filter("tojson", to_json);
        // This tag only marks the model's own words, for training.
        let marks = regex::Regex::new(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")?;
        let source = marks.replace_all(&self.source, "${1}with${2}");
        jinja
            .render_str(&source, values)
            .context("the model's chat template failed")
    }
}

fn failure(why: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, why.to_string())
}

fn strftime_now(format: &str) -> Result<String, Error> {
    let mut text = String::new();
    write!(text, "{}", chrono::Local::now().format(format)).map_err(failure)?;
    Ok(text)
}

/// As Python's `json.dumps`, which escapes nothing for HTML and has a space after each separator.
fn to_json(value: &Object, options: Kwargs) -> Result<String, Error> {
    let indent = options.get("indent")?;
    if options.get::<Option<bool>>("ensure_ascii")? == Some(true) {
        return Err(failure("`tojson` has no `ensure_ascii`"));
    }
    options.assert_all_used()?;
    dumps(value, indent, 0)
}

fn dumps(value: &Object, indent: Option<usize>, depth: usize) -> Result<String, Error> {
    let inner = |value: &Object| dumps(value, indent, depth + 1);
    let entry = |key: Object| {
        Ok(format!(
            "{}: {}",
            inner(&key)?,
            inner(&value.get_item(&key)?)?
        ))
    };
    let ([open, close], items): (_, Result<Vec<_>, Error>) = match value.kind() {
        ValueKind::Map => (['{', '}'], value.try_iter()?.map(entry).collect()),
        ValueKind::Seq | ValueKind::Iterable => (
            ['[', ']'],
            value.try_iter()?.map(|item| inner(&item)).collect(),
        ),
        _ => return serde_json::to_string(value).map_err(failure),
    };
    let items = items?;
    let Some(indent) = indent.filter(|_| !items.is_empty()) else {
        return Ok(format!("{open}{}{close}", items.join(", ")));
    };
    let [outside, inside] = [depth, depth + 1].map(|it| format!("\n{}", " ".repeat(indent * it)));
    Ok(format!(
        "{open}{inside}{}{outside}{close}",
        items.join(&format!(",{inside}"))
    ))
}
