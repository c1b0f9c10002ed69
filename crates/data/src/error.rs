//! One error type, which says what to do next and whether the input or the machine is at fault.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use indicatif::BinaryBytes;

/// The result of reading or building a data set.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a data set could not be had. It prints as the cause, then a `help:` line.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's files, arrays or settings are wrong.
    #[error("{cause}\n  help: {help}")]
    #[non_exhaustive]
    BadInput {
        /// What is wrong.
        cause: String,
        /// What to do about it.
        help: String,
    },
    /// No site delivered an intact file.
    #[error(
        "cannot download `{file}`\n  {}\n  help: get the files another way and pass \
         `--data PATH`, or set TRAXEL_DATA_MIRROR to a server that has them",
        attempts.join("\n  ")
    )]
    #[non_exhaustive]
    Download {
        /// The file's name.
        file: String,
        /// Each URL that was tried, with what went wrong there.
        attempts: Vec<String>,
    },
    /// The Hugging Face Hub did not deliver a file.
    #[error(
        "cannot download `{file}`: {cause}\n  help: check the network and the HF_ variables, or get \
         the file another way and pass its path"
    )]
    #[non_exhaustive]
    Hub {
        /// The model and the file.
        file: String,
        /// What went wrong.
        cause: String,
    },
    /// The folder for downloads cannot be written.
    #[error(
        "cannot write `{}`: {cause}\n  help: check the free space and the permissions there, \
         or set {variable} to another folder",
        printable(path.display())
    )]
    #[non_exhaustive]
    Cache {
        /// The file or folder.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
        /// The environment variable that moves the folder.
        variable: &'static str,
    },
    /// A file's contents would not fit in memory, and so were not read.
    #[error(
        "`{}` is too large: reading it needs {} of memory, but {} is available\n  help: save a \
         part of it as a smaller file, or use a machine with more memory",
        printable(path.display()),
        BinaryBytes(*needs),
        BinaryBytes(*available)
    )]
    #[non_exhaustive]
    TooLarge {
        /// The file or folder.
        path: PathBuf,
        /// The bytes that it would take.
        needs: u64,
        /// The bytes that are free.
        available: u64,
    },
    /// The machine failed while it read a file.
    #[error(
        "cannot read `{}`: {cause}\n  help: check the disk, and that the set fits in memory",
        printable(path.display())
    )]
    #[non_exhaustive]
    Read {
        /// The file or folder.
        path: PathBuf,
        /// What the system reported.
        cause: io::Error,
    },
}

/// The help for a file whose contents are damaged.
pub(crate) const GET_AGAIN: &str = "the file is cut short or damaged; download or copy it again";

/// How a file starts that a clone without Git LFS has left, what it is, and what to do.
pub const LFS_POINTER: (&[u8], &str, &str) = (
    b"version https://git-lfs",
    "a Git LFS pointer, and not the file that it points to",
    "install Git LFS and run `git lfs pull` in its repository, or download the file itself",
);

/// Text from outside, which must not start a new line or steer a terminal. Its control characters
/// are escaped as in JSON.
pub fn printable(text: impl Display) -> String {
    let escape = |c: char| if c.is_control() { format!("\\u{:04x}", c as u32) } else { c.into() };
    text.to_string().chars().map(escape).collect()
}

impl Error {
    /// Whether the user's files or flags are at fault, rather than the network or the disk.
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::BadInput { .. })
    }

    pub(crate) fn bad_input(cause: impl Into<String>, help: impl Into<String>) -> Self {
        Self::BadInput { cause: printable(cause.into()), help: printable(help.into()) }
    }

    /// `problem` continues a sentence that starts with the file's name. If the file only stands in
    /// for one in Git LFS, that is said instead, whichever reader met it.
    pub(crate) fn bad_file(path: &Path, problem: impl AsRef<str>, help: impl Into<String>) -> Self {
        let (magic, is, fix) = LFS_POINTER;
        let start = |file: File| io::read_to_string(file.take(magic.len() as u64));
        if path.is_file() && File::open(path).and_then(start).is_ok_and(|it| it.as_bytes() == magic)
        {
            return Self::bad_input(format!("`{}` is {is}", path.display()), fix);
        }
        Self::bad_input(format!("`{}` {}", path.display(), problem.as_ref()), help)
    }

    /// Sorts a failed read by whose fault it is.
    pub(crate) fn reading(path: &Path, cause: io::Error) -> Self {
        use io::ErrorKind::*;
        match cause.kind() {
            NotFound | PermissionDenied | NotADirectory | IsADirectory | InvalidFilename => {
                let problem = format!("cannot be opened: {cause}");
                Self::bad_file(path, problem, "check the path and its permissions")
            }
            OutOfMemory => Self::Read { path: path.into(), cause },
            // The gzip and tar decoders' complaints carry no code from the system.
            _ if cause.raw_os_error().is_none() => {
                Self::bad_file(path, format!("cannot be unpacked: {cause}"), GET_AGAIN)
            }
            _ => Self::Read { path: path.into(), cause },
        }
    }
}
