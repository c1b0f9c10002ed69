//! The ways in which reading a data set fails, each with the [`ErrorKind`] that says whether the
//! input or the machine is at fault.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use traxel_base::{Error, ErrorKind, printable};

/// The help for a file whose contents are damaged.
pub(crate) const GET_AGAIN: &str = "the file is cut short or damaged; download or copy it again";

/// What a clone without Git LFS leaves in place of a large file.
pub mod lfs_pointer {
    /// How such a file starts.
    pub const MAGIC: &[u8] = b"version https://git-lfs";
    /// What an error calls such a file.
    pub const NOUN: &str = "a Git LFS pointer, and not the file that it points to";
    /// How to get the real file.
    pub const HELP: &str =
        "install Git LFS and run `git lfs pull` in its repository, or download the file itself";
}

/// The caller's files, arrays or settings are wrong.
pub(crate) fn bad_input(cause: impl Into<String>, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, printable(cause.into())).help(printable(help.into()))
}

/// A file is wrong. `problem` continues a sentence that starts with the file's name. If the file
/// only stands in for one in Git LFS, that is said instead, whichever reader met it.
pub(crate) fn bad_file(path: &Path, problem: impl AsRef<str>, help: impl Into<String>) -> Error {
    let name = path.display();
    if is_lfs_pointer(path) {
        return bad_input(
            format!("`{name}` is {}", lfs_pointer::NOUN),
            lfs_pointer::HELP,
        );
    }
    bad_input(format!("`{name}` {}", problem.as_ref()), help)
}

fn is_lfs_pointer(path: &Path) -> bool {
    let mut start = [0; lfs_pointer::MAGIC.len()];
    path.is_file()
        && File::open(path)
            .and_then(|mut file| file.read_exact(&mut start))
            .is_ok()
        && start == lfs_pointer::MAGIC
}

/// A read failed. The cause tells whether the file or the machine is at fault.
pub(crate) fn read_failed(path: &Path, cause: io::Error) -> Error {
    use io::ErrorKind::*;
    match cause.kind() {
        NotFound | PermissionDenied | NotADirectory | IsADirectory | InvalidFilename => {
            let problem = format!("cannot be opened: {cause}");
            bad_file(path, problem, "check the path and its permissions")
        }
        // The gzip and tar decoders' complaints carry no code from the system.
        kind if kind != OutOfMemory && cause.raw_os_error().is_none() => {
            bad_file(path, format!("cannot be unpacked: {cause}"), GET_AGAIN)
        }
        _ => {
            let title = format!("cannot read `{}`: {cause}", printable(path.display()));
            Error::new(ErrorKind::Io, title).help("check the disk, and that the set fits in memory")
        }
    }
}
