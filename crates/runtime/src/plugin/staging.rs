//! Lets one process at a time install a plugin, in a folder that is renamed once it is whole.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use traxel_base::Variable;

use crate::Result;
use crate::error::unwritable;

/// The right to install, and an empty folder to work in, on the file system of traxel's home.
pub(super) struct Staging {
    pub folder: PathBuf,
    _lock: File,
}

impl Staging {
    pub fn lock(home: &Path) -> Result<Self> {
        Self::lock_in(home).map_err(|error| unwritable(home, error, Variable::Home))
    }

    fn lock_in(home: &Path) -> io::Result<Self> {
        let plugins = home.join("plugins");
        fs::create_dir_all(&plugins)?;
        let lock = File::create(plugins.join(".lock"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            eprintln!("Waiting for another process to install a plugin");
        }
        lock.lock()?;
        // The name is fixed, so that the leftovers of a killed process get cleared.
        let folder = plugins.join(".staging");
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder)?;
        Ok(Self {
            folder,
            _lock: lock,
        })
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
