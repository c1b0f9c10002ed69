//! Generating tokens for a batch of prompts, with caches that are kept from call to call.

mod options;
mod reader;
mod step;

pub use options::GenerateOptions;

use std::fmt;

use traxel_tracer::Result;

use crate::{Decoder, bad_input};
use reader::Reader;

/// Continues rows of tokens with a [`Decoder`].
///
/// A row ends at an end token, after the most new tokens, or where the model's context does. The
/// key-value cache is kept, so tokens that a row shares with that of the last call are not read
/// again.
///
/// ```no_run
/// use traxel::language::{Decoder, GenerateOptions, Generator};
///
/// let decoder = Decoder::load("distilbert/distilgpt2")?;
/// let mut generator = Generator::new(decoder, GenerateOptions::new().max_tokens(8));
/// let rows = generator.generate(&[vec![464, 2106], vec![15496]])?;
/// assert_eq!(rows[1].len(), 8);
/// # Ok::<(), traxel::Error>(())
/// ```
pub struct Generator {
    options: GenerateOptions,
    reader: Reader,
}

impl fmt::Debug for Generator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Generator")
            .field("options", &self.options)
            .finish_non_exhaustive()
    }
}

impl Generator {
    /// Nothing is compiled until it is first used.
    pub fn new(decoder: Decoder, options: GenerateOptions) -> Self {
        Self {
            reader: Reader::new(decoder, &options),
            options,
        }
    }

    /// Its model.
    pub fn decoder(&self) -> &Decoder {
        &self.reader.decoder
    }

    /// Its options.
    pub fn options(&self) -> &GenerateOptions {
        &self.options
    }

    /// The new tokens of each prompt. The prompts may differ in length.
    ///
    /// # Errors
    /// If a prompt is empty, fills the context, or has a token that the model does not know.
    pub fn generate(&mut self, prompts: &[impl AsRef<[u32]>]) -> Result<Vec<Vec<u32>>> {
        let mut rows = vec![Vec::new(); prompts.len()];
        for step in self.stream(prompts)? {
            for (row, token) in rows.iter_mut().zip(step?) {
                row.extend(token);
            }
        }
        Ok(rows)
    }

    /// As [`generate`](Self::generate), a step at a time. It computes at most about 50 ms ahead.
    pub fn stream(&mut self, prompts: &[impl AsRef<[u32]>]) -> Result<Steps<'_>> {
        let penalty = self.options.repetition_penalty;
        if !(penalty > 0.0 && penalty.is_finite()) {
            let title = format!("the repetition penalty is {penalty}");
            return Err(bad_input(title, "use a number above 0; 1 is no penalty"));
        }
        let rows = Vec::from_iter(prompts.iter().map(|it| it.as_ref().to_vec()));
        rows.iter().try_for_each(|row| self.check(row))?;
        let left = self.most_steps(rows.iter().map(Vec::len).max().unwrap_or(0))?;
        self.reader.start(&rows);
        Ok(Steps {
            left,
            reused: self.reader.held(),
            generator: self,
            rows,
        })
    }

    fn most_steps(&self, longest: usize) -> Result<usize> {
        match self.options.limit {
            options::Limit::New(count) => Ok(count),
            options::Limit::Length(length) if length > longest => Ok(length - longest),
            options::Limit::Length(length) => Err(bad_input(
                format!("a prompt has {longest} tokens, and the model's `max_length` is {length}"),
                "say how many new tokens you want, with `max_tokens` or `--tokens`",
            )),
        }
    }

    fn check(&self, prompt: &[u32]) -> Result<()> {
        let context = self.decoder().context();
        let vocabulary = self.decoder().vocabulary();
        if prompt.is_empty() {
            return Err(bad_input("a prompt is empty", "give it some text"));
        }
        if prompt.len() >= context {
            let count = prompt.len();
            let title = format!("a prompt has {count} tokens, and the model's context {context}");
            return Err(bad_input(
                title,
                "shorten it, or drop a conversation's first messages",
            ));
        }
        match prompt.iter().find(|&&token| token as usize >= vocabulary) {
            Some(token) => Err(bad_input(
                format!("a prompt has the token {token}, and the model knows {vocabulary}"),
                "use the model's own tokenizer",
            )),
            None => Ok(()),
        }
    }
}

/// The steps of [`Generator::stream`]. Each has the next token of every row that has not ended.
#[derive(Debug)]
#[must_use = "nothing is generated until it is iterated"]
pub struct Steps<'a> {
    generator: &'a mut Generator,
    /// The prompts and their new tokens. One that has ended has nothing that is not read yet.
    rows: Vec<Vec<u32>>,
    left: usize,
    reused: usize,
}

impl Steps<'_> {
    /// How many of the prompts' tokens were in the cache already.
    pub fn reused_tokens(&self) -> usize {
        self.reused
    }
}

impl Iterator for Steps<'_> {
    type Item = Result<Vec<Option<u32>>>;

    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let Generator { options, reader } = &mut *self.generator;
        let mut tokens = match reader.read(&self.rows, self.left + 1) {
            Ok(tokens) => tokens,
            Err(error) => {
                self.left = 0;
                return Some(Err(error));
            }
        };
        for (row, token) in self.rows.iter_mut().zip(&mut tokens) {
            token.take_if(|it| options.end_tokens.contains(it));
            // The token that fills the context is given, and never read.
            if row.len() + 1 < reader.decoder.context() {
                row.extend(*token);
            }
        }
        if tokens.iter().all(Option::is_none) {
            self.left = 0;
            return None;
        }
        Some(Ok(tokens))
    }
}
