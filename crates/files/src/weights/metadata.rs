//! A text in a file's header, which says what the tensors alone cannot.

use std::path::Path;

use traxel_tracer::{Result, Tree};

use super::Stored;

/// As [`save`](super::save), with a text under `key` in the header. There is one only, because
/// safetensors writes several in no fixed order, and equal weights should give equal files.
///
/// # Errors
/// As there.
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
    Ok(Stored::open(path.as_ref())?.metadata(key).map(str::to_owned))
}
