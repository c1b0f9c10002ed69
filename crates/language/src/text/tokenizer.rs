//! Between text and tokens.

use std::fmt;
use std::path::Path;

use tokenizers::normalizers::NormalizerWrapper;
use tokenizers::pre_tokenizers::metaspace::{Metaspace, PrependScheme};
use tokenizers::{TruncationDirection, TruncationParams};
use traxel_tracer::{Error, Result};

use super::{Message, template::Template};
use crate::bad_input;
use crate::config::Config;
use crate::files::Files;

/// A model's `tokenizer.json`, and its chat template. It neither pads nor truncates.
///
/// ```no_run
/// use traxel::language::Tokenizer;
///
/// let tokenizer = Tokenizer::load("distilbert/distilgpt2")?;
/// let tokens = tokenizer.encode("Hello world")?;
/// assert_eq!(tokens, [15496, 995]);
/// assert_eq!(tokenizer.decode(&tokens)?, "Hello world");
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Clone)]
pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    /// Why there is none matters only to a chat.
    template: Result<Template>,
}

impl fmt::Debug for Tokenizer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tokenizer").finish_non_exhaustive()
    }
}

fn failure(cause: tokenizers::Error) -> Error {
    let title = format!("the tokenizer failed: {cause}");
    bad_input(title, "copy or download tokenizer.json again")
}

/// In transformers, these settings win over an older `tokenizer.json`.
fn follow(inner: &mut tokenizers::Tokenizer, settings: &Config) -> Result<()> {
    let class: String = settings.get("tokenizer_class")?.unwrap_or_default();
    let prepends = |step: &NormalizerWrapper| matches!(step, NormalizerWrapper::Prepend(_));
    let normalizer = match inner.get_normalizer().cloned() {
        Some(NormalizerWrapper::BertNormalizer(mut bert)) => {
            bert.lowercase = settings.get("do_lower_case")?.unwrap_or(bert.lowercase);
            bert.strip_accents = settings.get("strip_accents")?.or(bert.strip_accents);
            let chinese = settings.get("tokenize_chinese_chars")?;
            bert.handle_chinese_chars = chinese.unwrap_or(bert.handle_chinese_chars);
            Some(bert)
        }
        Some(NormalizerWrapper::Sequence(steps))
            if class.starts_with("LlamaTokenizer") && steps.as_ref().iter().any(prepends) =>
        {
            let scheme = match (settings.get("add_prefix_space")?, settings.flag("legacy")?) {
                (Some(false), _) => PrependScheme::Never,
                (_, true) => PrependScheme::Always,
                (_, false) => PrependScheme::First,
            };
            inner.with_pre_tokenizer(Some(Metaspace::new('▁', scheme, false)));
            None
        }
        _ => return Ok(()),
    };
    inner.with_normalizer(normalizer).map(drop).map_err(failure)
}

impl Tokenizer {
    /// Loads it from a model's folder, or with the feature `hub` by the model's name on the Hub.
    ///
    /// # Errors
    /// If there is no `tokenizer.json`, or it is damaged.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::read(&Files::open(source)?)
    }

    pub(crate) fn read(files: &Files) -> Result<Self> {
        let text = files.text("tokenizer.json")?;
        let mut inner: tokenizers::Tokenizer = text.parse().map_err(|cause| {
            let title = format!("tokenizer.json cannot be read: {cause}");
            bad_input(title, "copy or download it again")
        })?;
        let settings = files.optional_config("tokenizer_config.json")?;
        if let Some(settings) = &settings {
            follow(&mut inner, settings)?;
        }
        inner.with_padding(None);
        inner.with_truncation(None).map_err(failure)?;
        Ok(Self {
            inner,
            template: Template::read(files, settings),
        })
    }

    /// The tokens of a text, with those that the model's texts start and end with.
    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, true)
    }

    /// The tokens of a text, and no others.
    pub fn encode_bare(&self, text: &str) -> Result<Vec<u32>> {
        self.ids(text, false)
    }

    /// The tokens of two texts in one row, and their types for
    /// [`Encoder::features_of_pairs`](crate::Encoder::features_of_pairs).
    pub fn encode_pair(&self, first: &str, second: &str) -> Result<(Vec<u32>, Vec<u32>)> {
        let encoding = self.inner.encode_fast((first, second), true);
        let encoding = encoding.map_err(failure)?;
        Ok((encoding.get_ids().into(), encoding.get_type_ids().into()))
    }

    /// The tokens of a conversation, by the model's chat template. Unless the last message is the
    /// assistant's, they go on to where its answer starts.
    ///
    /// # Errors
    /// If the model has no template, or the template refuses the messages.
    pub fn encode_chat(&self, messages: &[Message]) -> Result<Vec<u32>> {
        self.encode_bare(&self.template()?.render(messages)?)
    }

    /// The text of some tokens, without the special ones.
    pub fn decode(&self, tokens: &[u32]) -> Result<String> {
        self.inner.decode(tokens, true).map_err(failure)
    }

    pub(super) fn template(&self) -> Result<&Template> {
        self.template.as_ref().map_err(Error::clone)
    }

    /// From now on, a text is cut to so many tokens, its special ones included.
    pub(super) fn truncate(&mut self, max_length: usize, keeps_end: bool) -> Result<()> {
        if max_length <= self.encode("")?.len() {
            let title = format!("rows of {max_length} tokens have no room for a text");
            return Err(bad_input(title, "raise the model's `max_seq_length`"));
        }
        let settings = TruncationParams {
            max_length,
            direction: match keeps_end {
                true => TruncationDirection::Left,
                false => TruncationDirection::Right,
            },
            ..Default::default()
        };
        let truncated = self.inner.with_truncation(Some(settings));
        truncated.map(drop).map_err(failure)
    }

    fn ids(&self, text: &str, has_special_tokens: bool) -> Result<Vec<u32>> {
        let encoding = self.inner.encode_fast(text, has_special_tokens);
        Ok(encoding.map_err(failure)?.get_ids().into())
    }
}
