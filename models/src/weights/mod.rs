//! Trees of tensors as safetensors files, with each leaf under its dotted path.

mod foreign;
mod format;
mod metadata;
mod replace;
mod stored;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use safetensors::tensor::TensorView;
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor, Tree, tree};

use crate::train::Checkpoint;
use replace::Replacement;
use stored::stored_type;

pub(crate) use format::Format;
pub use metadata::{metadata, save_with_metadata};
#[doc(hidden)]
pub use replace::DRAFT_PREFIX;
pub(crate) use stored::Stored;

/// Tensors by their dotted paths.
pub(crate) type Named = BTreeMap<String, Tensor>;

/// The element type and the shape of each of a file's tensors.
pub(crate) type Types = BTreeMap<String, (String, Vec<usize>)>;

/// A wrong network differs in hundreds of tensors, of which the first tell the story.
const LISTED_DIFFERENCES: usize = 40;

/// Writes the weights to a file. An older file of that name is replaced whole or not at all.
///
/// # Errors
/// If a weight is NaN or infinite, two have one path, or the file cannot be written.
pub fn save<T: Tree>(weights: &T, path: impl AsRef<Path>) -> Result<()> {
    write(weights, path, None)
}

fn write<T: Tree>(
    weights: &T,
    path: impl AsRef<Path>,
    metadata: Option<HashMap<String, String>>,
) -> Result<()> {
    if let Some(name) = first_not_finite(weights)? {
        return Err(Error::new(ErrorKind::NotFinite, format!("`{name}` is not finite"))
            .note(format!("nothing was written to `{}`", path.as_ref().display())));
    }
    write_whole(path, &encode(weights, metadata)?)
}

/// Any tree as the contents of a safetensors file.
///
/// # Errors
/// If a leaf could not be computed.
pub fn to_bytes<T: Tree>(tensors: &T) -> Result<Vec<u8>> {
    encode(tensors, None)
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
/// As [`from_bytes`], or if the file cannot be read.
pub fn load_all(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    Stored::open(path.as_ref())?.read_all()
}

/// Writes any file beside its target, syncs it and renames it, so that a crash or a full disk
/// loses nothing.
#[doc(hidden)]
pub fn write_whole(path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
    Replacement::of(path.as_ref())?.commit(contents)
}

/// Checks that [`save`] could write to this path, and changes nothing there.
///
/// # Errors
/// If it could not. Better to learn that before training than after.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    Replacement::of(path.as_ref()).map(drop)
}

/// Reads weights with the names, shapes and types of those in `like`, which may be placeholders.
/// From a [`Checkpoint`], it reads the model's. PyTorch's `module.` and `_orig_mod.` are ignored.
///
/// # Errors
/// If the file is missing or damaged, holds NaN or infinity, or differs from `like`. The
/// differences are listed.
pub fn load<T: Tree>(like: &T, path: impl AsRef<Path>) -> Result<T> {
    let mut file = Stored::open(path.as_ref())?;
    let misfit = file.error("does not fit the model");
    let misfit = misfit.help("use the model, size and data set that the weights were saved with");
    if Checkpoint::is_in(&file) {
        return fill(like, &Checkpoint::read(file)?.model(), misfit);
    }
    file.unwrap_names(&types(like));
    check_fit(like, &file.types(), misfit)?;
    let read = |(name, _): (String, _)| file.read_finite(&name).map(|leaf| (name, leaf));
    let tensors = tree::named_leaves(like).into_iter().map(read).collect::<Result<Named>>()?;
    Ok(arranged(like, &tensors))
}

/// A tree like `like`, with the leaves of those names in `tensors`.
///
/// # Errors
/// If any name, shape or type differs. The differences are listed.
pub fn assemble<T: Tree>(like: &T, tensors: &BTreeMap<String, Tensor>) -> Result<T> {
    let misfit = Error::new(ErrorKind::Input, "the tensors do not fit the model");
    fill(like, tensors, misfit.help("rename, reshape or drop those that are listed"))
}

/// As [`assemble`], where `misfit` is the error to which the differences are added.
pub(crate) fn fill<T: Tree>(like: &T, tensors: &Named, misfit: Error) -> Result<T> {
    check_fit(like, &types(tensors), misfit)?;
    Ok(arranged(like, tensors))
}

/// `tensors`, which fit `like`, in its structure and its types.
fn arranged<T: Tree>(like: &T, tensors: &Named) -> T {
    tree::map_named(like, |name, leaf| {
        let found = &tensors[name];
        if found.dtype() == leaf.dtype() { found.clone() } else { found.cast(leaf.dtype()) }
    })
}

pub(crate) fn named(tensors: &impl Tree) -> Named {
    tree::named_leaves(tensors).into_iter().map(|(name, leaf)| (name, leaf.clone())).collect()
}

pub(crate) fn types(tensors: &impl Tree) -> Types {
    let entry = |(name, x): (_, &Tensor)| (name, (x.dtype().to_string(), x.shape().to_vec()));
    tree::named_leaves(tensors).into_iter().map(entry).collect()
}

fn encode<T: Tree>(tensors: &T, metadata: Option<HashMap<String, String>>) -> Result<Vec<u8>> {
    let internal = |cause: safetensors::SafeTensorError| Error::internal(cause.to_string());
    check_paths(tensors)?;
    let leaves = tree::named_leaves(tensors);
    let contents = leaves.iter().map(|(_, leaf)| leaf.to_bytes()).collect::<Result<Vec<_>>>()?;
    let mut views = Vec::new();
    for ((name, leaf), bytes) in leaves.iter().zip(&contents) {
        let view = TensorView::new(stored_type(leaf.dtype())?, leaf.shape().to_vec(), bytes);
        views.push((name, view.map_err(internal)?));
    }
    safetensors::serialize(views, metadata).map_err(internal)
}

/// Refuses a tree whose leaves a file could not tell apart.
pub(crate) fn check_paths(tensors: &impl Tree) -> Result<()> {
    let mut taken = HashSet::from(["__metadata__".to_owned()]);
    let mut paths = tree::named_leaves(tensors).into_iter().map(|(path, _)| path);
    let Some(path) = paths.find(|path| !taken.insert(path.clone())) else { return Ok(()) };
    Err(Error::new(ErrorKind::Input, format!("the path `{}` is taken twice", path.escape_debug()))
        .note("a file names each leaf by its keys, joined with dots, and keeps `__metadata__` for itself")
        .help("rename one of the keys"))
}

/// Whether this is an optimiser's state, which may have been saved in its weights' 16 bits.
fn is_narrow_state(name: &str, found: &str, wanted: &str) -> bool {
    let is_state = name.split('.').any(|key| matches!(key, "mean" | "square" | "velocity"));
    is_state && matches!((found, wanted), ("f16" | "bf16", "f32"))
}

fn check_fit(like: &impl Tree, found: &Types, misfit: Error) -> Result<()> {
    check_paths(like)?;
    let (wanted, mut found) = (types(like), found.clone());
    for (name, (dtype, _)) in &mut found {
        if wanted.get(name).is_some_and(|(wanted, _)| is_narrow_state(name, dtype, wanted)) {
            *dtype = "f32".into();
        }
    }
    let wrong = differences(&wanted, &found);
    if wrong.is_empty() { Ok(()) } else { Err(wrong.into_iter().fold(misfit, Error::note)) }
}

/// A line for each tensor that has another type, is missing, or is not wanted.
pub(crate) fn differences(wanted: &Types, found: &Types) -> Vec<String> {
    let show = |(dtype, shape): &(String, Vec<usize>)| format!("{dtype}{shape:?}").replace(' ', "");
    let changed = wanted.iter().filter_map(|(name, wanted)| {
        let (found, wanted) =
            (show(found.get(name).filter(|&found| found != wanted)?), show(wanted));
        Some(format!("`{name}` is {found} in the file, {wanted} in the model"))
    });
    let missing = (wanted.iter().filter(|(name, _)| !found.contains_key(*name)))
        .map(|(name, ty)| format!("`{name}` ({}) is missing from the file", show(ty)));
    let extra = (found.iter().filter(|(name, _)| !wanted.contains_key(*name)))
        .map(|(name, ty)| format!("`{}` ({}) is not in the model", name.escape_debug(), show(ty)));
    let kinds: [Vec<_>; 3] = [changed.collect(), missing.collect(), extra.collect()];
    let shortened = |mut lines: Vec<String>| {
        if let more @ 1.. = lines.len().saturating_sub(LISTED_DIFFERENCES) {
            lines.splice(LISTED_DIFFERENCES.., [format!("and {more} more like these")]);
        }
        lines
    };
    kinds.into_iter().flat_map(shortened).collect()
}

/// The name of the first leaf with a NaN or an infinity. This reads the leaves: it is no launch.
pub(crate) fn first_not_finite<T: Tree>(weights: &T) -> Result<Option<String>> {
    for (name, leaf) in tree::named_leaves(weights) {
        if !all_finite(&leaf.to_bytes()?, leaf.dtype()) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// A float is finite unless its exponent, which lies in its top 16 bits, is all ones.
fn all_finite(bytes: &[u8], dtype: DType) -> bool {
    let exponent = match dtype {
        DType::F16 => 0x7c00,
        DType::Bf16 | DType::F32 => 0x7f80,
        DType::F64 => 0x7ff0,
        _ => return true,
    };
    // An iterator would cost several calls an element in a debug build.
    let (mut end, step, length) = (dtype.size(), dtype.size(), bytes.len());
    while end <= length {
        if (bytes[end - 2] as u16 | (bytes[end - 1] as u16) << 8) & exponent == exponent {
            return false;
        }
        end += step;
    }
    true
}
