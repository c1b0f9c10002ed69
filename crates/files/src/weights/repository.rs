//! Where a model's files are: in a folder, or on the Hugging Face Hub.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Read;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use traxel_data::lfs_pointer;
use traxel_tracer::{Error, ErrorKind, Result};

use super::Stored;
use crate::bad_input;

const WHOLE: &str = "model.safetensors";
/// It says which of several files has each tensor.
const INDEX: &str = "model.safetensors.index.json";
const MOST_TEXT: u64 = 100 << 20;

/// A model's files, as transformers lays them out. Those from the Hub are all of one commit.
#[derive(Clone, Debug)]
pub struct Repository(Place);

#[derive(Clone, Debug)]
enum Place {
    /// With the file of weights, if one was named.
    Folder(PathBuf, Option<PathBuf>),
    #[cfg(feature = "hub")]
    Hub(traxel_data::hub::Revision),
}

impl Repository {
    /// A folder, a safetensors file in one, or with the feature `hub` a name such as `owner/model`
    /// or `owner/model@revision`. A path that exists comes first. Nothing is downloaded yet.
    ///
    /// # Errors
    /// If it is none of those.
    pub fn open(source: impl AsRef<Path>) -> Result<Self> {
        let path = source.as_ref();
        if path.is_dir() {
            return Ok(Self(Place::Folder(path.into(), None)));
        }
        if path.exists() {
            return Ok(Self(Place::Folder(
                path.parent().unwrap_or(path).into(),
                Some(path.into()),
            )));
        }
        let text = path.to_string_lossy();
        #[cfg(feature = "hub")]
        if let Some(revision) = traxel_data::hub::Revision::parse(&text) {
            return Ok(Self(Place::Hub(revision)));
        }
        let help = if cfg!(feature = "hub") {
            "name a folder, a safetensors file, or a model on the Hub as `owner/model`"
        } else {
            "name a folder or a safetensors file; a model on the Hub needs traxel's feature `hub`"
        };
        Err(bad_input(format!("there is no `{text}`"), help))
    }

    /// The path of one of its files, such as `tokenizer.json`, which is downloaded if need be.
    ///
    /// # Errors
    /// Of the kind `Input` if it has no such file, and `Io` if a download fails.
    pub fn file(&self, name: &str) -> Result<PathBuf> {
        match &self.0 {
            Place::Folder(folder, _) => self.at_hand(name).ok_or_else(|| {
                let title = format!("there is no `{}`", folder.join(name).display());
                bad_input(
                    title,
                    "name the folder that has the model's files, with its weights as safetensors",
                )
            }),
            #[cfg(feature = "hub")]
            Place::Hub(revision) => revision.fetch(name),
        }
    }

    /// The contents of one of its files of text, such as `config.json`.
    ///
    /// # Errors
    /// If it has no such file, a download fails, or the file is not UTF-8 or has over 100 MiB.
    pub fn text(&self, name: &str) -> Result<String> {
        read_text(&self.file(name)?)
    }

    /// A file that needs no download.
    fn at_hand(&self, name: &str) -> Option<PathBuf> {
        match &self.0 {
            Place::Folder(folder, _) => Some(folder.join(name)).filter(|path| path.exists()),
            #[cfg(feature = "hub")]
            Place::Hub(revision) => revision.cached(name),
        }
    }

    /// The latest checkpoint, if this is a run's folder.
    fn last_checkpoint(&self) -> Option<PathBuf> {
        match &self.0 {
            Place::Folder(folder, _) => crate::run::last_checkpoint(folder),
            #[cfg(feature = "hub")]
            Place::Hub(_) => None,
        }
    }

    /// If it has neither, the usual one is missed. Any other failure is reported as it is.
    fn whole_or_index(&self) -> Result<PathBuf> {
        let is_absence = |error: &Error| error.kind() == ErrorKind::Input;
        let whole = match self.file(WHOLE) {
            Ok(path) => return Ok(path),
            Err(error) => error,
        };
        self.file(INDEX).map_err(|index| {
            if is_absence(&index) || !is_absence(&whole) {
                whole
            } else {
                index
            }
        })
    }

    /// The names of its tensors, as its files of weights have them. Those are downloaded if need
    /// be.
    ///
    /// # Errors
    /// If one is missing or damaged.
    pub fn tensor_names(&self) -> Result<BTreeSet<String>> {
        let mut names = BTreeSet::new();
        for path in self.weights()? {
            names.extend(Stored::open(&path)?.types().into_keys());
        }
        Ok(names)
    }

    /// The files that hold its weights.
    pub(super) fn weights(&self) -> Result<Vec<PathBuf>> {
        let first = match &self.0 {
            Place::Folder(_, Some(named)) => named.clone(),
            _ => match self.at_hand(WHOLE).or_else(|| self.at_hand(INDEX)) {
                Some(path) => path,
                None => match self.last_checkpoint() {
                    Some(path) => path,
                    None => self.whole_or_index()?,
                },
            },
        };
        if first.extension().is_none_or(|it| it != "json") {
            return Ok(vec![first]);
        }
        let index = serde_json::from_str::<Index>(&read_text(&first)?).ok();
        let Some(index) = index.filter(Index::stays_inside) else {
            let name = first.display();
            let title = format!("`{name}` has no `weight_map` from tensors to files beside it");
            return Err(bad_input(title, "copy or download it again"));
        };
        let names: BTreeSet<_> = index.weight_map.values().collect();
        names.into_iter().map(|name| self.file(name)).collect()
    }
}

/// The contents of [`INDEX`].
#[derive(Deserialize)]
struct Index {
    /// The name of each tensor's file.
    weight_map: BTreeMap<String, String>,
}

impl Index {
    /// Whether no file's name leads out of the index's folder.
    fn stays_inside(&self) -> bool {
        let mut parts = self
            .weight_map
            .values()
            .flat_map(|name| Path::new(name).components());
        parts.all(|part| matches!(part, Component::Normal(_)))
    }
}

fn read_text(path: &Path) -> Result<String> {
    let refuse = |problem: &str, help| bad_input(format!("`{}` {problem}", path.display()), help);
    if !fs::metadata(path).is_ok_and(|it| it.is_file() && it.len() <= MOST_TEXT) {
        return Err(refuse(
            "is no file of at most 100 MiB",
            "copy or download it again",
        ));
    }
    let mut text = String::new();
    File::open(path)
        .and_then(|mut file| file.read_to_string(&mut text))
        .map_err(|cause| {
            refuse(
                &format!("cannot be read: {cause}"),
                "check its permissions, and save it as UTF-8",
            )
        })?;
    if text.as_bytes().starts_with(lfs_pointer::MAGIC) {
        return Err(refuse(
            &format!("is {}", lfs_pointer::NOUN),
            lfs_pointer::HELP,
        ));
    }
    Ok(text.strip_prefix('\u{feff}').unwrap_or(&text).into())
}
