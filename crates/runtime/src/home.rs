//! The folder where traxel keeps what it downloads.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::{Error, Result};

/// `TRAXEL_HOME`, or `traxel` in the user's cache folder. The folder may not exist yet.
pub fn home() -> Result<PathBuf> {
    let default = || Some(cache_folder()?.join("traxel"));
    variable("TRAXEL_HOME").map(PathBuf::from).or_else(default).ok_or_else(|| {
        Error::unavailable(
            "cannot find your cache folder",
            "set TRAXEL_HOME to a folder where traxel may keep plugins and data sets",
        )
    })
}

/// `scripts/setup-xla-rs` follows the same rule.
fn cache_folder() -> Option<PathBuf> {
    if cfg!(windows) {
        variable("LOCALAPPDATA").map(PathBuf::from)
    } else if cfg!(target_os = "macos") {
        Some(std::env::home_dir()?.join("Library/Caches"))
    } else {
        let xdg = variable("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")))
    }
}

/// An environment variable; an empty one counts as unset, as it does in shell scripts.
pub(crate) fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(name).filter(|value| !value.is_empty())
}
