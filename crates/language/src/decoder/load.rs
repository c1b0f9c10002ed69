//! Reads a decoder from transformers' files.

use std::path::Path;

use traxel_files::weights::Loader;
use traxel_layers::Embedding;
use traxel_tracer::{Result, tree};

use super::families::Family;
use super::{Decoder, gpt2, llama};
use crate::config::Config;
use crate::files::Files;
use crate::source::{LoadOptions, Source, compute_type};

const CONFIG: &str = "config.json";

impl Decoder {
    /// Loads a model from a folder or a GGUF file, or with the feature `hub` by its name on the
    /// Hugging Face Hub.
    ///
    /// # Errors
    /// If a file is missing or damaged, if the weights do not fit `config.json`, or if that has a
    /// value that is not honoured. The error names it.
    pub fn load(source: impl AsRef<Path>) -> Result<Self> {
        Self::load_with(source, &LoadOptions::new())
    }

    /// As [`load`](Self::load), with options.
    pub fn load_with(source: impl AsRef<Path>, options: &LoadOptions) -> Result<Self> {
        let path = source.as_ref();
        Self::read((Files::open(path)?, path), options)
    }

    pub(crate) fn read((files, path): (Files, &Path), options: &LoadOptions) -> Result<Self> {
        let (family, config) = Family::of(files.config(CONFIG)?)?;
        let mut source = Source::new(&config, options)?;
        let is_tied = config.flag("tie_word_embeddings")?;
        // The config is refused before any weights are downloaded.
        let mut planned = build(family, &config, &mut source, !is_tied)?;

        // As in transformers, a head that the files have wins over `tie_word_embeddings`.
        let has_head = !is_tied || files.has_head()?;
        if is_tied && has_head {
            planned = build(family, &config, &mut source, true)?;
        }
        let names = Loader::new()
            .rename("model.", "")
            .rename("transformer.", "")
            .ignore(["*.inv_freq", "*.attn.bias", "*.attn.masked_bias"]);
        source.open((files, path), &config, names, &planned)?;

        let mut decoder = build(family, &config, &mut source, has_head)?;
        decoder.dtype = compute_type(source.dtype)?;
        if let Some(head) = decoder.lm_head.as_ref().filter(|_| is_tied)
            && are_equal(head, &decoder.embed_tokens)?
        {
            decoder.lm_head = None;
        }
        Ok(decoder)
    }

    /// The model that the text of a `config.json` describes, with placeholders for its weights. Its
    /// programs can then be planned, or its leaves filled in by `tree::map`.
    ///
    /// # Errors
    /// If the config has a value that is not honoured.
    pub fn placeholders(config: &str, options: &LoadOptions) -> Result<Self> {
        let (family, config) = Family::of(Config::parse(CONFIG, config)?)?;
        let has_head = !config.flag("tie_word_embeddings")?;
        let mut source = Source::new(&config, options)?;
        build(family, &config, &mut source, has_head)
    }
}

fn build(family: Family, config: &Config, source: &mut Source, has_head: bool) -> Result<Decoder> {
    match family {
        Family::Gpt2 => gpt2::decoder(config, source, has_head),
        _ => llama::decoder(family, config, source, has_head),
    }
}

fn are_equal(first: &Embedding, second: &Embedding) -> Result<bool> {
    for (first, second) in tree::leaves(first).into_iter().zip(tree::leaves(second)) {
        if !first.equal(second).all(..).item()? {
            return Ok(false);
        }
    }
    Ok(true)
}
