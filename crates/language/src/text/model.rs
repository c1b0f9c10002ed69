//! A decoder with its tokenizer: text in, and text out.

use std::fmt;
use std::path::Path;

use traxel_tracer::Result;

use super::detokenizer::Detokenizer;
use super::{Message, Tokenizer};
use crate::files::Files;
use crate::{Decoder, GenerateOptions, Generator, LoadOptions, Steps};

/// What a model is asked. A `&str` and a `&[Message]` each convert to one.
#[derive(Clone, Copy, Debug)]
pub enum Prompt<'a> {
    /// A text to continue.
    Text(&'a str),
    /// A conversation to answer, by the model's chat template.
    Messages(&'a [Message]),
}

impl<'a> From<&'a str> for Prompt<'a> {
    fn from(text: &'a str) -> Self {
        Prompt::Text(text)
    }
}

impl<'a> From<&'a String> for Prompt<'a> {
    fn from(text: &'a String) -> Self {
        Prompt::Text(text)
    }
}

impl<'a> From<&'a [Message]> for Prompt<'a> {
    fn from(messages: &'a [Message]) -> Self {
        Prompt::Messages(messages)
    }
}

impl<'a> From<&'a Vec<Message>> for Prompt<'a> {
    fn from(messages: &'a Vec<Message>) -> Self {
        Prompt::Messages(messages)
    }
}

/// Continues texts, and answers conversations.
///
/// ```no_run
/// use traxel::language::LanguageModel;
///
/// let model = LanguageModel::load("HuggingFaceTB/SmolLM2-135M-Instruct")?;
/// let mut model = model.options(|it| it.temperature(0.7).max_tokens(40));
/// println!("{}", model.generate("The printing press was")?);
/// # Ok::<(), traxel::Error>(())
/// ```
#[derive(Debug)]
#[must_use]
pub struct LanguageModel {
    generator: Generator,
    tokenizer: Tokenizer,
}

impl LanguageModel {
    /// Loads a model's weights, its tokenizer and [its own options](GenerateOptions::load): from a
    /// folder or a GGUF file, or with the feature `hub` by its name on the Hugging Face Hub.
    ///
    /// # Errors
    /// If a file is missing or damaged, or has a value that is not honoured.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &LoadOptions::new())
    }

    /// As [`load`](Self::load), with options for the weights.
    pub fn load_with(source: impl AsRef<Path>, loading: &LoadOptions) -> Result<Self> {
        let files = Files::open(&source)?;
        let options = GenerateOptions::read(&files)?;
        let tokenizer = Tokenizer::read(&files)?;
        let decoder = Decoder::read((files, source.as_ref()), loading)?;
        Ok(Self::new(decoder, tokenizer, options))
    }

    /// From its parts, such as a decoder that has been fine-tuned.
    pub fn new(decoder: Decoder, tokenizer: Tokenizer, options: GenerateOptions) -> Self {
        Self {
            generator: Generator::new(decoder, options),
            tokenizer,
        }
    }

    /// Changes how it generates. The cache is dropped.
    pub fn options(self, change: impl FnOnce(GenerateOptions) -> GenerateOptions) -> Self {
        let options = change(self.generator.options().clone());
        Self::new(self.decoder().clone(), self.tokenizer, options)
    }

    /// Replaces its network, as by one that has adapters. The cache is dropped.
    pub fn with_decoder(self, decoder: Decoder) -> Self {
        Self::new(decoder, self.tokenizer, self.generator.options().clone())
    }

    /// Its network.
    pub fn decoder(&self) -> &Decoder {
        self.generator.decoder()
    }

    /// Its tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.tokenizer
    }

    /// What follows a text, or the answer to a conversation.
    ///
    /// # Errors
    /// If the prompt is empty, or fills the model's context.
    pub fn generate<'p>(&mut self, prompt: impl Into<Prompt<'p>>) -> Result<String> {
        self.stream(prompt)?.collect()
    }

    /// As [`generate`](Self::generate), for several prompts of any lengths in one batch.
    pub fn generate_batch<'p>(
        &mut self,
        prompts: impl IntoIterator<Item = impl Into<Prompt<'p>>>,
    ) -> Result<Vec<String>> {
        let prepare = |prompt| prepared(&self.tokenizer, prompt);
        let prompts = prompts.into_iter().map(Into::into).map(prepare);
        let (rows, detokenizers): (Vec<_>, Vec<_>) = prompts.collect::<Result<_>>()?;
        let rows = self.generator.generate(&rows)?;
        let text = |(row, mut detokenizer): (Vec<u32>, Detokenizer)| {
            let pieces = row.into_iter().map(|token| detokenizer.push(token));
            let text = pieces.collect::<Result<String>>()?;
            Ok(text + &detokenizer.finish()?.unwrap_or_default())
        };
        rows.into_iter().zip(detokenizers).map(text).collect()
    }

    /// As [`generate`](Self::generate), a token's text at a time.
    pub fn stream<'p>(&mut self, prompt: impl Into<Prompt<'p>>) -> Result<Pieces<'_>> {
        let (row, detokenizer) = prepared(&self.tokenizer, prompt.into())?;
        Ok(Pieces {
            prompt_tokens: row.len(),
            steps: self.generator.stream(&[row])?,
            detokenizer,
            new_tokens: 0,
            copy: None,
        })
    }
}

/// A prompt's tokens, and what makes text of those that follow.
fn prepared<'a>(tokenizer: &'a Tokenizer, prompt: Prompt) -> Result<(Vec<u32>, Detokenizer<'a>)> {
    match prompt {
        Prompt::Text(text) => {
            let tokens = tokenizer.encode(text)?;
            Ok((tokens.clone(), Detokenizer::after(tokenizer, tokens)))
        }
        Prompt::Messages(messages) => {
            let tokens = tokenizer.encode_chat(messages)?;
            Ok((tokens, Detokenizer::after(tokenizer, Vec::new())))
        }
    }
}

/// A text as it is generated, with one piece for each token. A piece is empty if its token is a
/// special one, or ends within a character. If the whole text does, one more piece has the rest.
/// Drop it to stop early.
#[must_use = "nothing is generated until it is iterated"]
pub struct Pieces<'a> {
    steps: Steps<'a>,
    detokenizer: Detokenizer<'a>,
    prompt_tokens: usize,
    new_tokens: usize,
    /// A text that each piece is added to.
    pub(super) copy: Option<&'a mut String>,
}

impl fmt::Debug for Pieces<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pieces").finish_non_exhaustive()
    }
}

impl Pieces<'_> {
    /// How many tokens the prompt has.
    pub fn prompt_tokens(&self) -> usize {
        self.prompt_tokens
    }

    /// How many of those were in the cache already.
    pub fn reused_tokens(&self) -> usize {
        self.steps.reused_tokens()
    }

    /// How many tokens have been generated so far.
    pub fn new_tokens(&self) -> usize {
        self.new_tokens
    }
}

impl Iterator for Pieces<'_> {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Self::Item> {
        let step = self.steps.next();
        let piece = match step.and_then(|it| it.map(|tokens| tokens[0]).transpose()) {
            Some(token) => token.and_then(|token| {
                self.new_tokens += 1;
                self.detokenizer.push(token)
            }),
            None => self.detokenizer.finish().transpose()?,
        };
        if let (Ok(piece), Some(copy)) = (&piece, &mut self.copy) {
            copy.push_str(piece);
        }
        Some(piece)
    }
}
