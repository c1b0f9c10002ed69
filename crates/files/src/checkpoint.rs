//! A run, stopped and kept. docs/files.md has the format.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Seek};
use std::path::Path;

use traxel_tracer::Result;

use crate::weights::{self, Format, Named, Replacement, Stored};

const FORMAT: Format =
    Format { name: "traxel-checkpoint", noun: "checkpoint", version: 1, text: "settings" };

/// What a name starts with if it is one of the model's.
pub(crate) const MODEL: &str = "model.";

pub(crate) type Settings = BTreeMap<String, String>;

/// Everything that a run needs to go on, whatever its devices are.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    tensors: Named,
    settings: Settings,
}

impl Checkpoint {
    /// Reads a file that [`Checkpoint::save`] wrote.
    ///
    /// # Errors
    /// Of the kind `Input` if it is missing or damaged, and `Unsupported` if a later release wrote it.
    pub fn load(path: impl AsRef<Path>) -> Result<Self> {
        Self::read(Stored::open(path.as_ref())?, &Named::new())
    }

    /// Writes it and syncs it. An older file of that name is replaced whole or not at all.
    ///
    /// # Errors
    /// If the model holds NaN, or the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let (path, mut spoilt) = (path.as_ref(), None);
        Replacement::of(path)?.commit(|sink| {
            FORMAT.write(sink, (&self.text(), &self.tensors), |name, leaf, part| {
                let own = name.strip_prefix(MODEL).filter(|_| spoilt.is_none());
                if let Some(own) = own.filter(|_| weights::has_nan(part, leaf.dtype())) {
                    spoilt = Some(weights::unsaved(format!("`{own}` holds NaN"), path));
                }
            })?;
            spoilt.map_or(Ok(()), |error| {
                Err(error.help("training has diverged: lower the rate, or clip the gradients"))
            })
        })
    }

    /// As [`Checkpoint::load`], from a file's contents.
    ///
    /// # Errors
    /// As there.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        Self::read(Stored::of_bytes(bytes, "the checkpoint")?, &Named::new())
    }

    /// The contents of its file.
    ///
    /// # Errors
    /// If a tensor cannot be read from its device.
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        weights::in_memory(|sink| FORMAT.write(sink, (&self.text(), &self.tensors), |_, _, _| ()))
    }

    fn text(&self) -> String {
        serde_json::Value::from_iter(self.settings.clone()).to_string()
    }

    /// The settings that decide the run's results, and any that were added.
    pub fn settings(&self) -> &BTreeMap<String, String> {
        &self.settings
    }

    /// Adds settings that the trainer does not know, such as the data set's name.
    #[must_use]
    pub fn with_settings(mut self, settings: &BTreeMap<String, String>) -> Self {
        self.settings.extend(settings.clone());
        self
    }

    #[doc(hidden)]
    pub fn new(tensors: Named, settings: Settings) -> Self {
        Self { tensors, settings }
    }

    #[doc(hidden)]
    pub fn tensors(&self) -> &Named {
        &self.tensors
    }

    pub(crate) fn is_in(file: &Stored<impl Read + Seek>) -> bool {
        FORMAT.is_in(file)
    }

    /// The model's leaves are sharded as those of `like` are.
    pub(crate) fn read(mut file: Stored<impl Read + Seek>, like: &Named) -> Result<Self> {
        let like = like.iter().map(|(path, leaf)| (format!("{MODEL}{path}"), leaf.clone()));
        let (settings, tensors) = FORMAT.decode(&mut file, &like.collect())?;
        let unreadable = |cause| file.error(format!("has settings that cannot be read: {cause}"));
        Ok(Self { tensors, settings: serde_json::from_str(&settings).map_err(unreadable)? })
    }

    /// The model's leaves, by their own paths.
    pub(crate) fn model(&self) -> Named {
        let own = |(name, leaf): (&String, _)| Some((name.strip_prefix(MODEL)?.into(), leaf));
        self.tensors.iter().map(|(name, leaf)| (name, leaf.clone())).filter_map(own).collect()
    }
}

/// A line for each flag that differs. Each side comes with the words that say where it is.
pub fn changes(ours: (&Settings, &str), theirs: (&Settings, &str)) -> Vec<String> {
    differing(ours, theirs).iter().map(|line| format!("--{line}")).collect()
}

/// The same for settings that are no flags.
pub(crate) fn differing(
    (ours, here): (&Settings, &str),
    (theirs, there): (&Settings, &str),
) -> Vec<String> {
    let names: BTreeSet<_> = ours.keys().chain(theirs.keys()).collect();
    let line = |name: &String| {
        let [ours, theirs] =
            [ours, theirs].map(|side| side.get(name).map_or("off", String::as_str).escape_debug());
        format!("{} is {ours} {here}, and {theirs} {there}", name.escape_debug())
    };
    names.into_iter().filter(|&name| ours.get(name) != theirs.get(name)).map(line).collect()
}
