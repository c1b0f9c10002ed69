//! Trees of tensors as safetensors files, with each leaf under its dotted path.

mod convert;
mod elements;
mod fit;
mod foreign;
mod format;
mod fp8;
mod loader;
mod metadata;
mod pytorch;
mod repository;
mod stored;
mod write;

use std::collections::BTreeMap;
use std::path::Path;

use traxel_tracer::{Error, ErrorKind, Result, Tensor, Tree, tree};

use crate::Checkpoint;
use write::{Contents, Texts};

pub(crate) use elements::{all_finite, has_nan};
pub(crate) use fit::placed;
#[doc(hidden)]
pub use fit::{Named, Types, check_paths, differences, fill, named, types};
pub(crate) use format::Format;
pub use loader::{Loader, Unread};
pub use metadata::{metadata, save_with_metadata, shapes};
pub use repository::Repository;
#[doc(hidden)]
pub use stored::Stored;
pub(crate) use traxel_base::files::Replacement;
pub use traxel_base::files::{DRAFT_PREFIX, check_writable, write_whole};
pub(crate) use write::in_memory;

/// Writes the weights to a file. An older file of that name is replaced whole or not at all.
///
/// # Errors
/// If a weight is NaN or infinite, two have one path, or the file cannot be written.
pub fn save<T: Tree>(weights: &T, path: impl AsRef<Path>) -> Result<()> {
    write(weights, path, None)
}

fn write<T: Tree>(weights: &T, path: impl AsRef<Path>, texts: Texts) -> Result<()> {
    let path = path.as_ref();
    let contents = Contents::of(weights)?;
    let mut spoilt = None;
    Replacement::of(path)?.commit(|sink| {
        contents.header(sink, texts)?;
        contents.tensors(sink, |name, leaf, part| {
            if spoilt.is_none() && !all_finite(part, leaf.dtype()) {
                spoilt = Some(format!("`{name}` is not finite"));
            }
        })?;
        spoilt.map_or(Ok(()), |title| Err(unsaved(title, path)))
    })
}

pub(crate) fn unsaved(title: String, path: &Path) -> Error {
    Error::new(ErrorKind::NotFinite, title)
        .note(format!("nothing was written to `{}`", path.display()))
}

/// Any tree as the contents of a safetensors file.
///
/// # Errors
/// If a leaf could not be computed.
pub fn to_bytes<T: Tree>(tensors: &T) -> Result<Vec<u8>> {
    let contents = Contents::of(tensors)?;
    in_memory(|sink| {
        contents
            .header(sink, None)
            .and_then(|()| contents.tensors(sink, |_, _, _| ()))
    })
}

/// Every tensor in the contents of a safetensors file, by its name.
///
/// # Errors
/// If the contents are damaged, or have a type that traxel lacks.
pub fn from_bytes(bytes: &[u8]) -> Result<BTreeMap<String, Tensor>> {
    Stored::of_bytes(bytes, "the data")?.read_all()
}

/// Every tensor in a safetensors file, by its name, whatever it holds.
///
/// # Errors
/// If the file cannot be read, is damaged, or has a type that traxel lacks.
pub fn load_all(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    Stored::open(path.as_ref())?.read_all()
}

/// Reads weights with the names, shapes and types of those in `like`, which may be placeholders. A
/// leaf that is sharded there is sharded alike, as soon as it has been read.
/// From a [`Checkpoint`], it reads the model's. PyTorch's `module.` and `_orig_mod.` are ignored.
/// For another library's names, axes or types, or a folder, use a [`Loader`].
///
/// # Errors
/// If the file is missing or damaged, holds NaN or infinity, or differs from `like`. The
/// differences are listed. Also if PyTorch wrote the file, and a layer's square weight would fit
/// in either library's layout.
pub fn load<T: Tree>(like: &T, path: impl AsRef<Path>) -> Result<T> {
    let mut file = Stored::open(path.as_ref())?;
    let misfit = file.error("does not fit the model");
    let misfit = misfit.help("use the model, size and data set that the weights were saved with");
    if Checkpoint::is_in(&file) {
        let tensors = Checkpoint::weights(file, &named(like))?;
        return without_placeholders(fill(like, &tensors, misfit)?);
    }
    file.for_leaves(tree::leaves(like).into_iter())
        .unwrap_names(&types(like));
    let stored = file.types();
    fit::check_fit(like, &stored, misfit.clone())?;
    pytorch::check_as_stored(like, &file)?;
    let read = |(name, leaf): (String, &Tensor)| {
        let found = placed(file.read_as(&name, leaf.dtype())?, Some(leaf))?;
        Ok((name, found))
    };
    let leaves = tree::named_leaves(like)
        .into_iter()
        .filter(|(name, _)| stored.contains_key(name));
    let tensors = leaves.map(read).collect::<Result<Named>>()?;
    without_placeholders(fill(like, &tensors, misfit)?)
}

fn without_placeholders<T: Tree>(loaded: T) -> Result<T> {
    let help = "the file has no tensor for it: give it a value before loading";
    fit::check_values(tree::named_leaves(&loaded), help)?;
    Ok(loaded)
}

/// The name of the first leaf with a NaN or an infinity. This reads the leaves: it is no launch.
#[doc(hidden)]
pub fn first_not_finite<T: Tree>(weights: &T) -> Result<Option<String>> {
    for (name, leaf) in tree::named_leaves(weights) {
        let mut finite = true;
        leaf.read_in_parts(|part| finite &= all_finite(part, leaf.dtype()))?;
        if !finite {
            return Ok(Some(name));
        }
    }
    Ok(None)
}
