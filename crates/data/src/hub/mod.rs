//! Models' files from the Hugging Face Hub, through the cache that its other clients use.

mod cache;
mod listing;
mod settings;

use std::fs::File;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use crate::download::http::{Failure, Remote};
use crate::download::{self, Expected, note, unwritable};
use crate::error::bad_input;
use crate::{Error, Result};
use cache::{Cache, with_folder};
use listing::{Listing, look_up, url};
use traxel_base::ErrorKind;

/// The path of a file of a model such as `timm/resnet18.a1_in1k`, which is downloaded unless the
/// cache has it. `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN`, `HF_TOKEN_PATH`,
/// `HF_HUB_OFFLINE`, `HF_HUB_DISABLE_IMPLICIT_TOKEN`, `HF_HUB_ETAG_TIMEOUT` and
/// `HF_HUB_DOWNLOAD_TIMEOUT` work as usual.
///
/// Once the cache has a commit for `main`, every file is that commit's.
///
/// # Errors
/// If there is no such model or file, which [is bad input](Error::is_bad_input), or the download
/// fails.
pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    fetch_at(model, "main", file)
}

/// The path of a model's file at a branch, a tag, a commit, or a pull request such as `refs/pr/1`.
/// It is downloaded unless the cache has it, with the same variables as for [`fetch`].
///
/// # Errors
/// If there is no such model, revision or file, or the download fails.
pub fn fetch_at(model: &str, revision: &str, file: &str) -> Result<PathBuf> {
    Revision::new(model, revision).fetch(file)
}

/// A model at a revision. It and its clones give the files of one commit, even if another program
/// updates the cache meanwhile.
#[doc(hidden)]
#[derive(Clone, Debug)]
pub struct Revision {
    model: String,
    name: String,
    commit: Arc<OnceLock<String>>,
}

impl Revision {
    /// `owner/model`, at `main`, or `owner/model@revision`. `None` if that is no model's name.
    pub fn parse(text: &str) -> Option<Self> {
        let (model, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_model = is_name(model) && !model.ends_with(".safetensors");
        is_model.then(|| Self::new(model, revision))
    }

    fn new(model: &str, name: &str) -> Self {
        Self {
            model: model.into(),
            name: name.into(),
            commit: Arc::default(),
        }
    }

    /// The path of a file, if the cache has it.
    pub fn cached(&self, file: &str) -> Option<PathBuf> {
        check_names(&self.model, &self.name, file).ok()?;
        self.known(&Cache::new(settings::cache()?, &self.model), file)?
            .ok()
    }

    /// The path of a file, which is downloaded unless the cache has it.
    pub fn fetch(&self, file: &str) -> Result<PathBuf> {
        check_names(&self.model, &self.name, file)?;
        let root = settings::cache();
        let root = root.ok_or_else(|| bad_input("there is no home folder", "set HF_HOME"))?;
        let cache = Cache::new(root, &self.model);
        // Reading takes no lock, so a cache that has the answer may be read-only.
        let outcome = match self.known(&cache, file) {
            Some(outcome) => outcome,
            None if settings::is_on("HF_HUB_OFFLINE") => Err(Failure::Lasting(
                "it is not in the cache, and HF_HUB_OFFLINE is set".into(),
            )),
            None => self.download(&cache, file, url(&self.model, &self.name, file)?),
        };
        outcome.map_err(|failure| self.explain(failure, &cache, file))
    }

    /// The file or its absence, if the cache has either.
    fn known(&self, cache: &Cache, file: &str) -> Option<Result<PathBuf, Failure>> {
        let commit = match self.commit.get() {
            Some(commit) => commit,
            None => cache
                .commit(&self.name)
                .map(|commit| self.commit.get_or_init(|| commit))?,
        };
        let path = cache.file(commit, file);
        if path.is_file() {
            return Some(Ok(path));
        }
        cache
            .absence(commit, file)
            .is_file()
            .then_some(Err(Failure::Status(404, None)))
    }

    fn download(&self, cache: &Cache, file: &str, url: String) -> Result<PathBuf, Failure> {
        let _lock = cache.lock()?;
        // Whoever held the lock before may have fetched it.
        if let Some(outcome) = self.known(cache, file) {
            return outcome;
        }
        let Listing {
            commit,
            exists,
            url,
            token,
            bytes,
            etag,
        } = self.listing(file, url)?;
        cache.keep_commit(&self.name, &commit)?;
        if !exists {
            File::create(with_folder(&cache.absence(&commit, file))?)?;
            return Err(Failure::Status(404, None));
        }
        let path = cache.file(&commit, file);
        if path.is_file() {
            return Ok(path);
        }
        let stored = etag
            .as_deref()
            .map_or(path.clone(), |etag| cache.blob(etag));
        if !stored
            .metadata()
            .is_ok_and(|it| bytes.is_none_or(|bytes| bytes == it.len()))
        {
            note(&format!("downloading {}/{file}", self.model));
            let patience = settings::patience("HF_HUB_DOWNLOAD_TIMEOUT");
            let remote = Remote {
                url: &url,
                token: token.as_deref(),
                patience,
            };
            let sha256 = &Vec::from_iter(etag.as_deref().filter(|etag| etag.len() == 64));
            let expected = Expected {
                bytes,
                sha256,
                commit: Some(&commit),
            };
            download::fetch(&remote, &expected, with_folder(&stored)?)?;
        }
        if let Some(etag) = etag {
            cache.link(&etag, &commit, file)?;
        }
        Ok(path)
    }

    /// The file at this revision's commit. It is first asked for by the revision's name, at
    /// `named`, since a mirror may know no other.
    fn listing(&self, file: &str, named: String) -> Result<Listing, Failure> {
        let newest = look_up(named);
        let commit = match (&newest, self.commit.get()) {
            (Ok(listing), _) => self.commit.get_or_init(|| listing.commit.clone()),
            (Err(Failure::Status(404, _)), Some(commit)) => commit,
            (Err(_), _) => return newest,
        };
        if newest
            .as_ref()
            .is_ok_and(|listing| listing.commit == *commit)
        {
            return newest;
        }
        let url = url(&self.model, commit, file);
        let listing = look_up(url.map_err(|error| Failure::Lasting(error.to_string()))?)?;
        if listing.commit != *commit {
            return Err(Failure::Lasting(format!(
                "the server has another commit for {commit}"
            )));
        }
        Ok(listing)
    }

    fn explain(&self, failure: Failure, cache: &Cache, file: &str) -> Error {
        let Self { model, name, .. } = self;
        let status = match failure {
            Failure::Disk(cause) => {
                return unwritable(&cache.root, cause, "HF_HUB_CACHE");
            }
            Failure::Status(status @ (401 | 403 | 404), _) => status,
            _ => {
                let title = format!("cannot download `{model}/{file}`: {failure}");
                return Error::new(ErrorKind::Io, title).help(
                    "check the network and the HF_ variables, or get the file another way and \
                     pass its path",
                );
            }
        };
        let mut help = String::from("check the name and the revision; ");
        help += match status == 404 && file.ends_with(".safetensors") {
            true => {
                "a model that has only `pytorch_model.bin` often has safetensors in a pull \
                 request, whose revision is `refs/pr/N`"
            }
            false => {
                "a private or gated model needs HF_TOKEN, and no HF_HUB_DISABLE_IMPLICIT_TOKEN"
            }
        };
        if let Some(commit) = self
            .commit
            .get()
            .filter(|commit| status == 404 && *commit != name)
        {
            let reference = cache.reference(name);
            help += &format!(
                "; for a later commit than {commit:.7}, delete `{}`",
                reference.display()
            );
        }
        let cause =
            format!("the Hub has no `{file}` in a model `{model}` at `{name}` (status {status})");
        bad_input(cause, help)
    }
}

/// Whether this could be `owner/model`, or an old model's name with no owner.
fn is_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    text.splitn(2, '/').all(is_part)
}

/// Each becomes part of a path, which must stay inside the cache.
fn check_names(model: &str, revision: &str, file: &str) -> Result<()> {
    let is_inner = |text: &str| {
        text.split(['/', '\\'])
            .all(|part| !["", ".", ".."].contains(&part))
    };
    if !is_name(model) {
        return Err(bad_name(model, "model", "owner/model"));
    }
    if !is_inner(revision) {
        return Err(bad_name(revision, "revision", "main"));
    }
    if !is_inner(file) {
        return Err(bad_name(file, "model's file", "config.json"));
    }
    Ok(())
}

fn bad_name(text: &str, kind: &str, example: &str) -> Error {
    let cause = format!("`{text}` is not the name of a {kind}");
    bad_input(cause, format!("write it as `{example}`"))
}
