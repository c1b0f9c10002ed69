//! Keeps compiled programs on disk, so that a later process loads them instead of compiling.
//!
//! An entry is one file, named by its key: a checksum, then the driver's bytes. Files appear by
//! renaming and are never changed, so processes need no lock. No failure here is an error: the
//! program is compiled instead.

mod agreement;
mod key;
#[cfg(test)]
mod tests;

pub(crate) use agreement::{Agreement, Stamp, agree};
pub(crate) use key::Key;

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use traxel_base::Variable;

use crate::{Result, log};

const DEFAULT_LIMIT: u64 = 1 << 30;
/// What the smallest file takes on a disk.
const BLOCK: u64 = 4096;
const CHECKSUM: usize = 32;

pub(crate) struct Cache {
    folder: PathBuf,
    limit: u64,
    /// How much this process may still write before it measures the folder again.
    allowance: Mutex<u64>,
}

impl Cache {
    /// `None` if it is turned off, or has nowhere to be.
    pub fn from_environment() -> Result<Option<Self>> {
        let help = "set it to a number of bytes, or to 0 for no compile cache";
        let limit = Variable::CacheLimit
            .parse("a size", help)?
            .unwrap_or(DEFAULT_LIMIT);
        let home = traxel_base::home().ok().filter(|_| limit > 0);
        Ok(home.map(|home| Self::new(home.join("compiled"), limit)))
    }

    fn new(folder: PathBuf, limit: u64) -> Self {
        Self {
            folder,
            limit,
            allowance: Mutex::new(0),
        }
    }

    /// A folder beside the entries that XLA can write to, if one can be made.
    pub fn folder_for_timings(&self, name: &str) -> Option<PathBuf> {
        let folder = std::path::absolute(self.folder.with_file_name("autotuned"))
            .ok()?
            .join(name);
        fs::create_dir_all(&folder).ok()?;
        tempfile::tempfile_in(&folder).ok()?;
        Some(folder)
    }

    pub fn read(&self, key: &Key) -> Option<Vec<u8>> {
        let mut file = File::open(self.folder.join(key.name())).ok()?;
        let mut stored = [0; CHECKSUM];
        let mut bytes = Vec::new();
        let read = file
            .read_exact(&mut stored)
            .and_then(|()| file.read_to_end(&mut bytes));
        // XLA runs these bytes as code, so it must never see damaged ones.
        if read.is_err() || stored != checksum(key, &bytes) {
            log(format_args!(
                "the compile cache's entry {} is damaged",
                key.name()
            ));
            return None;
        }
        // The time of the last use decides what is dropped first.
        let _ = file.set_modified(SystemTime::now());
        Some(bytes)
    }

    pub fn write(&self, key: &Key, bytes: &[u8]) {
        if let Err(error) = self.try_write(key, bytes) {
            log(format_args!(
                "cannot write to the cache in {}: {error}",
                self.folder.display()
            ));
        }
    }

    fn try_write(&self, key: &Key, bytes: &[u8]) -> io::Result<()> {
        let size = ((CHECKSUM + bytes.len()) as u64).next_multiple_of(BLOCK);
        if size > self.limit {
            return Err(io::Error::other(
                "the program is larger than TRAXEL_CACHE_LIMIT",
            ));
        }
        fs::create_dir_all(&self.folder)?;
        let mut allowance = self.allowance.lock();
        if size > *allowance {
            // Making room for many entries at once keeps the folder's listings rare.
            let room = size.max(self.limit / 16);
            self.trim(self.limit - room)?;
            *allowance = room;
        }
        *allowance -= size;
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(&checksum(key, bytes))?;
        file.write_all(bytes)?;
        file.persist(self.folder.join(key.name()))?;
        Ok(())
    }

    /// Keeps the most recently used files that fit in `most` bytes. What a killed writer left
    /// behind ages out with the rest.
    fn trim(&self, most: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((
                metadata.modified().ok()?,
                metadata.len().next_multiple_of(BLOCK),
                entry.path(),
            ))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?
            .flatten()
            .filter_map(describe)
            .collect();
        files.sort();
        let mut total = 0;
        for (_, size, path) in files.into_iter().rev() {
            total += size;
            if total > most {
                // Another process may have got there first.
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

/// It covers the key, so a file under the wrong name counts as damaged.
fn checksum(key: &Key, bytes: &[u8]) -> [u8; CHECKSUM] {
    Sha256::new()
        .chain_update(key.name())
        .chain_update(bytes)
        .finalize()
        .into()
}
