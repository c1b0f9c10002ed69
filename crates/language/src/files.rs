//! A model's files: those of transformers, or one GGUF file that stands for them all.

use std::path::Path;

use serde::de::DeserializeOwned;
use traxel_files::gguf::Gguf;
use traxel_files::weights::Repository;
use traxel_tracer::{ErrorKind, Result};

use crate::config::Config;
use crate::{bad_input, gguf};

pub(crate) enum Files {
    Repository(Repository),
    Gguf(Gguf),
}

impl Files {
    pub fn open(source: impl AsRef<Path>) -> Result<Files> {
        let path = source.as_ref();
        match Gguf::is_at(path) {
            true => Gguf::open(path).map(Files::Gguf),
            false => Repository::open(path).map(Files::Repository),
        }
    }

    /// The text of one of transformers' files.
    pub fn text(&self, name: &str) -> Result<String> {
        match self {
            Files::Repository(files) => files.text(name),
            Files::Gguf(_) => self.optional_text(name)?.ok_or_else(|| {
                let title = format!("a GGUF file has nothing like {name}");
                bad_input(title, "load this model from transformers' files")
            }),
        }
    }

    /// The same, if the model has a file of that name.
    pub fn optional_text(&self, name: &str) -> Result<Option<String>> {
        match self {
            Files::Repository(files) => match files.file(name) {
                Err(error) if error.kind() == ErrorKind::Input => Ok(None),
                Err(error) => Err(error),
                Ok(_) => files.text(name).map(Some),
            },
            Files::Gguf(file) => Ok(gguf::as_json(file, name)?.map(|it| it.to_string())),
        }
    }

    pub fn config(&self, name: &str) -> Result<Config> {
        Config::parse(name, &self.text(name)?)
    }

    pub fn optional_config(&self, name: &str) -> Result<Option<Config>> {
        let text = self.optional_text(name)?;
        text.map(|text| Config::parse(name, &text)).transpose()
    }

    /// Whether its weights have the table that gives the logits, apart from the embedding.
    pub fn has_head(&self) -> Result<bool> {
        Ok(match self {
            Files::Repository(files) => {
                let names = files.tensor_names()?;
                names.iter().any(|name| name.ends_with("lm_head.weight"))
            }
            Files::Gguf(file) => file.shapes().contains_key(gguf::HEAD),
        })
    }
}

/// The contents of a file of JSON.
pub(crate) fn parsed<T: DeserializeOwned>(name: &str, text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|cause| {
        let title = format!("{name} cannot be read: {cause}");
        bad_input(title, "copy or download it again")
    })
}
