//! Downloads into a cache, in which a file appears only once it is whole and checked.

pub(crate) mod http;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use traxel_base::{ErrorKind, Variable, notice};

use crate::catalog::{PinnedFile, Published};
use crate::error::bad_input;
use crate::pinned::{self, is_intact, sha256};
use crate::{Error, Result, printable};
use http::{Failure, Remote};

/// Returns the paths of intact copies of the set's files, downloading those that it must.
pub(crate) fn obtain<const N: usize>(
    set: &Published<'_, N>,
    cache: &Path,
    mirror: Option<&str>,
) -> Result<[PathBuf; N]> {
    if let Some(paths) = pinned::find(set, cache) {
        return Ok(paths);
    }

    let folder = cache.join(set.name);
    let sites = match mirror {
        Some(mirror) => {
            vec![format!(
                "{}/{}",
                site(Variable::DataMirror.name(), mirror)?,
                set.name
            )]
        }
        None => set.sites.iter().map(|&site| site.to_owned()).collect(),
    };
    let _lock = lock(&folder).map_err(|cause| unwritable(&folder, cause, Variable::Home.name()))?;
    for file in &set.files {
        let path = folder.join(file.name);
        // Whoever held the lock before may have fetched it.
        if is_intact(file, &path) {
            continue;
        }
        if path.exists() {
            note(&format!(
                "`{}` is damaged; fetching it again",
                path.display()
            ));
        }
        fetch_from_any(file, &sites, &path)?;
    }
    Ok(pinned::paths_in(set, &folder))
}

/// The base URL that a variable gives.
pub(crate) fn site<'a>(variable: &str, url: &'a str) -> Result<&'a str> {
    if !http::is_url(url) {
        return Err(bad_input(
            format!(
                "{variable} is `{}`, which is not an HTTP URL",
                http::shown(url)
            ),
            "start it with http:// or https://; for files on this machine, pass their path",
        ));
    }
    Ok(url.trim_end_matches('/'))
}

/// The system frees the lock when its holder exits, so a killed download blocks nobody.
pub(crate) fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let file = File::create(folder.join(".lock"))?;
    match file.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => {
            note(&format!(
                "waiting for another download, which holds `{}`",
                folder.display()
            ));
            file.lock()?;
        }
        Err(TryLockError::Error(cause)) => return Err(cause),
    }
    Ok(file)
}

fn fetch_from_any(file: &PinnedFile<'_>, sites: &[String], path: &Path) -> Result<()> {
    let mut error = Error::new(ErrorKind::Io, format!("cannot download `{}`", file.name));
    for site in sites {
        let url = &format!("{site}/{}", file.name);
        let shown = http::shown(url);
        note(&format!(
            "downloading {shown} ({})",
            indicatif::DecimalBytes(file.bytes)
        ));
        let expected = Expected {
            bytes: Some(file.bytes),
            sha256: file.sha256,
            commit: None,
        };
        match fetch(
            &Remote {
                url,
                token: None,
                patience: http::PATIENCE,
            },
            &expected,
            path,
        ) {
            Ok(()) => return Ok(()),
            Err(Failure::Disk(cause)) => {
                return Err(unwritable(path, cause, Variable::Home.name()));
            }
            Err(failure) => error = error.note(format!("{shown}: {failure}")),
        }
    }
    Err(error.help(
        "get the files another way and pass `--data PATH`, or set TRAXEL_DATA_MIRROR to a server \
         that has them",
    ))
}

/// What is known of a file before it is downloaded.
pub(crate) struct Expected<'a> {
    /// Its length, or with checksums the most that it may have.
    pub bytes: Option<u64>,
    /// Those that are accepted, if any are known.
    pub sha256: &'a [&'a str],
    /// The commit that it is of, if it comes from the Hub.
    pub commit: Option<&'a str>,
}

impl Expected<'_> {
    fn mismatch(&self, path: &Path) -> io::Result<Option<String>> {
        let bytes = path.metadata()?.len();
        let Some(published) = self.sha256.first() else {
            let whole = self.bytes.filter(|&whole| whole != bytes);
            return Ok(whole.map(|whole| format!("cut off after {bytes} of {whole} bytes")));
        };
        let found = sha256(path)?;
        Ok((!self.sha256.contains(&&*found)).then(|| {
            format!("wrong checksum: expected SHA-256 {published}, found {found} ({bytes} bytes)")
        }))
    }
}

/// Downloads to `path`, going on from what an earlier run left beside it. The caller holds the
/// [`lock`], which makes a fixed name safe for that.
pub(crate) fn fetch(remote: &Remote, expected: &Expected, path: &Path) -> Result<(), Failure> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(".partial");
    let partial = Path::new(&partial);
    let is_begun = || partial.metadata().is_ok_and(|it| it.len() > 0);
    loop {
        let was_begun = is_begun();
        if let Err(failure) = remote.complete(partial, expected) {
            if !is_begun() {
                // The download's own failure is the one to report.
                let _ = fs::remove_file(partial);
            }
            return Err(failure);
        }
        let Some(problem) = expected.mismatch(partial)? else {
            return Ok(fs::rename(partial, path)?);
        };
        fs::remove_file(partial)?;
        // Otherwise the fault may lie in what the earlier run left.
        if !was_begun {
            return Err(Failure::Lasting(problem));
        }
    }
}

/// The folder for downloads cannot be written. `variable` moves that folder elsewhere.
pub(crate) fn unwritable(path: &Path, cause: io::Error, variable: &str) -> Error {
    let title = format!("cannot write `{}`: {cause}", printable(path.display()));
    Error::new(ErrorKind::Io, title).help(format!(
        "check the free space and the permissions there, or set {variable} to another folder"
    ))
}

/// Tells the user of a download, in words that may quote a server.
pub(crate) fn note(message: &str) {
    notice(printable(message));
}
