//! Finds the copies of a published set's files that this machine has, by their checksums.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use crate::catalog::{PinnedFile, Published};

/// The paths of the set's files, if the system's package or `cache` has them all intact. This takes
/// no lock, so a complete cache may be read-only.
pub(crate) fn find<const N: usize>(set: &Published<'_, N>, cache: &Path) -> Option<[PathBuf; N]> {
    let cached = cache.join(set.name);
    let mut folders = set
        .system_folder
        .map(Path::new)
        .into_iter()
        .chain([&*cached]);
    let has_all = |folder: &&Path| {
        set.files
            .iter()
            .all(|file| is_intact(file, &folder.join(file.name)))
    };
    folders.find(has_all).map(|folder| paths_in(set, folder))
}

pub(crate) fn paths_in<const N: usize>(set: &Published<'_, N>, folder: &Path) -> [PathBuf; N] {
    set.files.each_ref().map(|file| folder.join(file.name))
}

pub(crate) fn is_intact(file: &PinnedFile<'_>, path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.is_file() && found.len() <= file.bytes)
        && sha256(path).is_ok_and(|found| file.sha256.contains(&&*found))
}

pub(crate) fn sha256(path: &Path) -> io::Result<String> {
    let mut hasher = Sha256::new();
    io::copy(&mut File::open(path)?, &mut hasher)?;
    Ok(format!("{:x}", hasher.finalize()))
}
