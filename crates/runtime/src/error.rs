//! What can go wrong in the runtime, worded as a cause and then a fix.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// The result of a call into the runtime.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure of the runtime. The variants say whose move it is; the text says which move.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the parts of the message")]
pub enum Error {
    /// An option or an environment variable has a value that means nothing.
    #[error("{cause}\n  help: {help}")]
    InvalidOption { cause: String, help: String },
    /// The driver, platform or plugin cannot be had on this machine or in this build.
    #[error("{cause}\n  help: {help}")]
    Unavailable { cause: String, help: String },
    /// The driver or platform cannot do this.
    #[error("{cause}\n  help: {help}")]
    Unsupported { cause: String, help: String },
    /// A file that the user named is missing, or is not what it should be.
    #[error("{cause}\n  help: {help}")]
    InvalidFile { cause: String, help: String },
    /// A file or folder of the runtime's own cannot be written.
    #[error("cannot write to {}: {cause}\n  help: {help}", path.display())]
    Unwritable { path: PathBuf, cause: String, help: String },
    /// Arguments that do not fit the call: their number, shape, size or device.
    #[error("{0}")]
    Mismatch(String),
    /// Bytes that are not a module which the runtime can run.
    #[error("cannot read the HLO module: {0}")]
    InvalidModule(String),
    /// A buffer was used after a launch had taken its memory.
    #[error(
        "this array was donated to an earlier call, which reused its memory\n  \
         help: use that call's result, or do not donate the array"
    )]
    Donated,
    /// A buffer was donated while something else was using it.
    #[error(
        "an array is donated while another argument or another thread uses it\n  \
         help: give the other use a copy, or do not donate the array"
    )]
    DonatedWhileInUse,
    /// A host callback panicked, with this message.
    #[error("a host callback panicked: {0}")]
    CallbackPanicked(String),
    /// XLA's own report.
    #[error("XLA failed to {action}: {message}")]
    Xla { action: &'static str, message: String },
}

impl Error {
    pub(crate) fn invalid_option(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self::InvalidOption { cause: cause.into(), help: help.into() }
    }

    pub(crate) fn unavailable(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self::Unavailable { cause: cause.into(), help: help.into() }
    }

    pub(crate) fn invalid_file(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self::InvalidFile { cause: cause.into(), help: help.into() }
    }

    /// `variable` is the environment variable that moves the folder elsewhere.
    pub(crate) fn unwritable(path: &Path, cause: impl Display, variable: &str) -> Self {
        Self::Unwritable {
            path: path.to_owned(),
            cause: cause.to_string(),
            help: format!("set {variable} to a folder that you can write to, with space to spare"),
        }
    }
}
