//! What a file's header says: the tensors' shapes, and a text of the user's.

use std::collections::BTreeMap;
use std::path::Path;

use traxel_tracer::{Result, Tree};

use super::Stored;

/// Writes the weights to a file, with a text under `key` in its header. There is one only, because
/// safetensors writes several in no fixed order, and equal weights should give equal files.
///
/// # Errors
/// If a weight is NaN or infinite, two have one path, or the file cannot be written.
pub fn save_with_metadata<T: Tree>(
    weights: &T,
    path: impl AsRef<Path>,
    key: &str,
    text: &str,
) -> Result<()> {
    super::write(weights, path, Some([(key.into(), text.into())].into()))
}

/// The text under `key` in a file's header. No tensor is read.
///
/// # Errors
/// If the file is missing, damaged or of another format.
pub fn metadata(path: impl AsRef<Path>, key: &str) -> Result<Option<String>> {
    Ok(Stored::open(path.as_ref())?
        .metadata(key)
        .map(str::to_owned))
}

/// The shape of each tensor in a safetensors file, by its name, to choose a model that fits. No
/// tensor is read. The names lack PyTorch's `module.` and `_orig_mod.`, which loading ignores.
///
/// # Errors
/// If the file is missing, damaged or of another format.
pub fn shapes(path: impl AsRef<Path>) -> Result<BTreeMap<String, Vec<usize>>> {
    let mut file = Stored::open(path.as_ref())?;
    file.unwrap_names(&BTreeMap::new());
    Ok(file
        .types()
        .into_iter()
        .map(|(name, (_, shape))| (name, shape))
        .collect())
}
