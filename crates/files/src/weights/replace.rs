//! Writes a file beside its target and renames it, so that a crash or a full disk loses nothing.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;
use traxel_tracer::{Error, ErrorKind, Result};

use super::write::Sink;

/// How the name of a file starts until it is whole. Only a killed process leaves one behind.
pub const DRAFT_PREFIX: &str = ".traxel-";

/// The future contents of a file. Dropping it leaves no trace.
pub(crate) struct Replacement {
    target: PathBuf,
    draft: NamedTempFile,
}

impl Replacement {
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
        let mut output = BufWriter::new(draft.as_file());
        write(&mut Sink { output: &mut output, failed: &|cause| full(&target, cause) })?;
        let flushed = output.flush();
        drop(output);
        (flushed.and_then(|()| draft.as_file().sync_all()))
            .and_then(|()| draft.persist(&target).map(drop).map_err(|failure| failure.error))
            .map_err(|cause| full(&target, cause))?;
        // This makes the new name last through a power cut, on the systems that can.
        let _ = target.parent().map(|folder| File::open(folder)?.sync_all());
        Ok(())
    }
}

fn full(path: &Path, cause: io::Error) -> Error {
    cannot_write(ErrorKind::Io, path, cause)
        .help("check the free space there; any earlier file is unchanged")
}

fn cannot_write(kind: ErrorKind, path: &Path, cause: io::Error) -> Error {
    Error::new(kind, format!("cannot write `{}`: {cause}", traxel_data::printable(path.display())))
}
