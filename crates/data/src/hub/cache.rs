//! One model's folder in the cache, as the Hub's other clients lay it out.
//!
//! | path | what it holds |
//! | --- | --- |
//! | `refs/REVISION` | the commit that a branch or a tag had |
//! | `blobs/ETAG` | a file's contents, once for all commits |
//! | `snapshots/COMMIT/FILE` | a link to those |
//! | `.no_exist/COMMIT/FILE` | nothing: it says that the commit has no such file |

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::download;

pub(super) struct Cache {
    pub root: PathBuf,
    name: String,
}

pub(super) fn is_hash(text: &str, digits: usize) -> bool {
    text.len() == digits && text.chars().all(|c| c.is_ascii_hexdigit())
}

/// `path`, after its folder has been made.
pub(super) fn with_folder(path: &Path) -> io::Result<&Path> {
    path.parent()
        .map_or(Ok(()), fs::create_dir_all)
        .map(|()| path)
}

impl Cache {
    pub fn new(root: PathBuf, model: &str) -> Cache {
        Cache {
            root,
            name: format!("models--{}", model.replace('/', "--")),
        }
    }

    fn at(&self, parts: &[&str]) -> PathBuf {
        parts
            .iter()
            .fold(self.root.join(&self.name), |path, part| path.join(part))
    }

    pub fn lock(&self) -> io::Result<File> {
        download::lock(&self.root.join(".locks").join(&self.name))
    }

    pub fn reference(&self, revision: &str) -> PathBuf {
        self.at(&["refs", revision])
    }

    /// The commit that a revision stands for here.
    pub fn commit(&self, revision: &str) -> Option<String> {
        let text = fs::read_to_string(self.reference(revision)).unwrap_or(revision.into());
        Some(text.trim().to_owned()).filter(|commit| is_hash(commit, 40))
    }

    /// Makes a revision stand for `commit`, unless it has one.
    pub fn keep_commit(&self, revision: &str, commit: &str) -> io::Result<()> {
        match self.commit(revision) {
            Some(_) => Ok(()),
            None => fs::write(with_folder(&self.reference(revision))?, commit),
        }
    }

    pub fn file(&self, commit: &str, file: &str) -> PathBuf {
        self.at(&["snapshots", commit, file])
    }

    pub fn absence(&self, commit: &str, file: &str) -> PathBuf {
        self.at(&[".no_exist", commit, file])
    }

    pub fn blob(&self, etag: &str) -> PathBuf {
        self.at(&["blobs", etag])
    }

    /// Makes a blob one of a commit's files. The link is relative, so the cache can be moved.
    pub fn link(&self, etag: &str, commit: &str, file: &str) -> io::Result<()> {
        let path = self.file(commit, file);
        // It is a link to a blob that has been deleted.
        if path.is_symlink() {
            fs::remove_file(&path)?;
        }
        let target = format!("{}blobs/{etag}", "../".repeat(1 + file.split('/').count()));
        // Some file systems have no links.
        symlink::symlink_file(target, with_folder(&path)?)
            .or_else(|_| fs::rename(self.blob(etag), &path))
    }
}
