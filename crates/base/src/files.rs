//! Writes a file beside its target and renames it, so that a crash or a full disk loses nothing.

use std::fs::{self, File};
use std::io::{self, BufWriter, Seek, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::{Error, ErrorKind, Result, printable};

/// How the name of a file starts until it is whole. Only a killed process leaves one behind.
pub const DRAFT_PREFIX: &str = ".traxel-";

/// Replaces the file at `path` with `contents`, whole or not at all.
///
/// # Errors
/// If the file cannot be written. Any earlier file is then unchanged.
pub fn write_whole(path: impl AsRef<Path>, contents: &[u8]) -> Result<()> {
    let replacement = Replacement::of(path.as_ref())?;
    replacement.commit(|sink| sink.output.write_all(contents).map_err(sink.failed))
}

/// Checks that [`write_whole`] could write to `path`, and changes nothing there.
///
/// # Errors
/// If it could not.
pub fn check_writable(path: impl AsRef<Path>) -> Result<()> {
    Replacement::of(path.as_ref()).map(drop)
}

/// A writer that can go back, as to fill in a header.
pub trait Output: Write + Seek {}

impl<T: Write + Seek> Output for T {}

/// Where a file's contents go.
pub struct Sink<'a> {
    /// Takes the contents.
    pub output: &'a mut dyn Output,
    /// Makes the error for a write to `output` that failed.
    pub failed: &'a dyn Fn(io::Error) -> Error,
}

/// The future contents of a file. Dropping it leaves no trace.
pub struct Replacement {
    target: PathBuf,
    draft: NamedTempFile,
}

impl Replacement {
    /// Starts a draft beside `path`.
    pub fn of(path: &Path) -> Result<Self> {
        Self::beside(path).map_err(|cause| match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => full(path, cause),
            _ => cannot_write(ErrorKind::Input, path, cause)
                .help("name a file in a folder that exists and that you can write to"),
        })
    }

    fn beside(path: &Path) -> io::Result<Self> {
        let name = path.file_name().map(|name| name.as_encoded_bytes());
        if !name.is_some_and(|name| path.as_os_str().as_encoded_bytes().ends_with(name)) {
            return Err(io::Error::other("it does not end in a file's name"));
        }
        // A link is written through, not replaced.
        let (target, permissions) = match fs::canonicalize(path) {
            Ok(target) => {
                let old = fs::metadata(&target)?;
                if !old.is_file() {
                    return Err(io::Error::other("it is a folder or a device"));
                }
                // A rename would get round the old file's permissions.
                File::options().write(true).open(&target)?;
                (target, Some(old.permissions()))
            }
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                (std::path::absolute(path)?, None)
            }
            Err(cause) => return Err(cause),
        };
        let folder = target.parent().unwrap_or(&target);
        // Opened by hand, because tempfile's own files are private whatever the umask is.
        let draft = tempfile::Builder::new()
            .prefix(DRAFT_PREFIX)
            .make_in(folder, |at| File::create_new(at))?;
        if let Some(permissions) = permissions {
            draft.as_file().set_permissions(permissions)?;
        }
        Ok(Self { target, draft })
    }

    /// Replaces the target with what `write` gives, unless that fails.
    pub fn commit(self, write: impl FnOnce(&mut Sink) -> Result<()>) -> Result<()> {
        let Self { target, draft } = self;
        let failed = |cause| full(&target, cause);
        let mut output = BufWriter::new(draft.as_file());
        write(&mut Sink {
            output: &mut output,
            failed: &failed,
        })?;
        let flushed = output.flush();
        drop(output);
        flushed.map_err(failed)?;
        draft.as_file().sync_all().map_err(failed)?;
        draft
            .persist(&target)
            .map_err(|failure| failed(failure.error))?;
        // This makes the new name last through a power cut, on the systems that can.
        if let Some(folder) = target.parent() {
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        Ok(())
    }
}

fn full(path: &Path, cause: io::Error) -> Error {
    cannot_write(ErrorKind::Io, path, cause)
        .help("check the free space there; any earlier file is unchanged")
}

fn cannot_write(kind: ErrorKind, path: &Path, cause: io::Error) -> Error {
    Error::new(
        kind,
        format!("cannot write `{}`: {cause}", printable(path.display())),
    )
}
