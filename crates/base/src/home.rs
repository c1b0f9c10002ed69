//! The folder where traxel keeps what it downloads.

use std::path::PathBuf;

use crate::{Error, ErrorKind, Result, Variable, foreign_variable};

/// The folder where traxel keeps plugins, data sets and compiled programs: `TRAXEL_HOME`, or else
/// `traxel` in the user's cache folder. The folder may not exist yet.
///
/// # Errors
/// If the variable is unset and the user has no home folder.
pub fn home() -> Result<PathBuf> {
    if let Some(home) = Variable::Home.get() {
        return Ok(home.into());
    }
    match cache_folder() {
        Some(caches) => Ok(caches.join("traxel")),
        None => Err(
            Error::new(ErrorKind::Runtime, "cannot find your cache folder")
                .help("set TRAXEL_HOME to a folder where traxel may keep plugins and data sets"),
        ),
    }
}

/// `scripts/setup-xla-rs` follows the same rule.
fn cache_folder() -> Option<PathBuf> {
    if cfg!(windows) {
        foreign_variable("LOCALAPPDATA").map(PathBuf::from)
    } else if cfg!(target_os = "macos") {
        Some(std::env::home_dir()?.join("Library/Caches"))
    } else {
        let xdg = foreign_variable("XDG_CACHE_HOME")
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        xdg.or_else(|| Some(std::env::home_dir()?.join(".cache")))
    }
}
