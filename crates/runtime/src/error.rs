//! The runtime's ways to fail, each with the [`ErrorKind`] that says whose move it is.

use std::fmt::Display;
use std::path::Path;

use traxel_base::{Error, ErrorKind};

/// An option, an environment variable or a file that the user named is not what it should be.
pub(crate) fn bad_input(cause: impl Into<String>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, cause).help(help)
}

/// The driver, platform or plugin cannot be had on this machine or in this build.
pub(crate) fn unavailable(cause: impl Into<String>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Runtime, cause).help(help)
}

/// A file or folder of the runtime's own cannot be written. `variable` moves it elsewhere.
pub(crate) fn unwritable(path: &Path, cause: impl Display, variable: impl Display) -> Error {
    Error::new(
        ErrorKind::Io,
        format!("cannot write to {}: {cause}", path.display()),
    )
    .help(format!(
        "set {variable} to a folder that you can write to, with space to spare"
    ))
}

/// Arguments do not fit a call: their number, shape, size or device.
pub(crate) fn bad_request(cause: impl Into<String>) -> Error {
    Error::new(ErrorKind::Runtime, cause)
}

/// Bytes are not a module that the runtime can run.
pub(crate) fn invalid_module(cause: &str) -> Error {
    Error::new(
        ErrorKind::Runtime,
        format!("cannot read the HLO module: {cause}"),
    )
}

/// XLA's own report. `action` completes the sentence "XLA failed to ...".
pub(crate) fn xla_failed(action: &str, message: impl Display) -> Error {
    Error::new(
        ErrorKind::Runtime,
        format!("XLA failed to {action}: {message}"),
    )
}

/// A buffer was used after a launch had taken its memory.
pub(crate) fn donated() -> Error {
    let title = "this array was donated to an earlier call, which reused its memory";
    Error::new(ErrorKind::Runtime, title).help("use that call's result, or do not donate the array")
}

/// A buffer was donated while something else was using it.
pub(crate) fn donated_while_in_use() -> Error {
    let title = "an array is donated while another argument or another thread uses it";
    Error::new(ErrorKind::Runtime, title)
        .help("give the other use a copy, or do not donate the array")
}
