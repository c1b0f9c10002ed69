//! Models' files from the Hugging Face Hub, through the cache that its other clients use.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::http::Uri;

use crate::download::http::{self, Failure, Remote, header};
use crate::download::{self, Expected, note};
use crate::{Error, Result};

/// What is escaped in one part of a URL's path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const MAX_REDIRECTS: usize = 5;

/// The path of a file of a model such as `timm/resnet18.a1_in1k`, which is downloaded unless the
/// cache has it. `HF_HOME`, `HF_HUB_CACHE`, `HF_ENDPOINT`, `HF_TOKEN`, `HF_TOKEN_PATH`,
/// `HF_HUB_OFFLINE`, `HF_HUB_ETAG_TIMEOUT` and `HF_HUB_DOWNLOAD_TIMEOUT` work as usual.
///
/// # Errors
/// If there is no such model or file, which [is bad input](Error::is_bad_input), or the download fails.
pub fn fetch(model: &str, file: &str) -> Result<PathBuf> {
    fetch_at(model, "main", file)
}

/// As [`fetch`], from a branch, a tag, a commit, or a pull request such as `refs/pr/1`.
///
/// # Errors
/// As there, or if there is no such revision.
pub fn fetch_at(model: &str, revision: &str, file: &str) -> Result<PathBuf> {
    check_names(model, revision, file)?;
    let cache =
        cache().ok_or_else(|| Error::bad_input("there is no home folder", "set HF_HOME"))?;
    let name = folder_name(model);
    let reference = cache.join(&name).join("refs").join(revision);
    let snapshot = |commit: &str| cache.join(&name).join("snapshots").join(commit).join(file);
    let cached = || cached(model, revision, file);
    // Reading takes no lock, so a cache that has the file may be read-only.
    if let Some(path) = cached() {
        return Ok(path);
    }
    let explain = |failure| explain(failure, &cache, [model, revision, file]);
    let offline = variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
    if matches!(&*offline, "1" | "on" | "yes" | "true") {
        let cause = "it is not in the cache, and HF_HUB_OFFLINE is set";
        return Err(explain(Failure::Lasting(cause.into())));
    }
    let (url, token) = (url(model, revision, file)?, token());
    let download = || {
        let _lock = download::lock(&cache.join(".locks").join(&name))?;
        // Whoever held the lock before may have fetched it.
        if let Some(path) = cached() {
            return Ok(path);
        }
        note(&format!("downloading {model}/{file}"));
        let Listing { url, commit, bytes, sha256 } = look_up(url, token.as_deref())?;
        let path = snapshot(&commit);
        for folder in [&path, &reference].into_iter().flat_map(|path| path.parent()) {
            fs::create_dir_all(folder)?;
        }
        if !path.is_file() {
            let patience = patience("HF_HUB_DOWNLOAD_TIMEOUT");
            let remote = Remote { url: &url, token: token.as_deref(), patience };
            let expected = Expected { bytes, sha256: &Vec::from_iter(sha256.as_deref()) };
            download::fetch(&remote, &expected, &path)?;
        }
        if commit != revision {
            fs::write(&reference, commit)?;
        }
        Ok(path)
    };
    download().map_err(explain)
}

/// The path of a file, if the cache has it.
#[doc(hidden)]
pub fn cached(model: &str, revision: &str, file: &str) -> Option<PathBuf> {
    check_names(model, revision, file).ok()?;
    let folder = cache()?.join(folder_name(model));
    let commit = fs::read_to_string(folder.join("refs").join(revision)).unwrap_or(revision.into());
    Some(folder.join("snapshots").join(commit.trim()).join(file)).filter(|path| path.is_file())
}

fn cache() -> Option<PathBuf> {
    variable("HF_HUB_CACHE").map(PathBuf::from).or_else(|| Some(home()?.join("hub")))
}

fn folder_name(model: &str) -> String {
    format!("models--{}", model.replace('/', "--"))
}

/// Whether this could be `owner/model`, or an old model's name with no owner.
pub fn is_name(text: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
    };
    text.splitn(2, '/').all(is_part)
}

/// Each becomes part of a path, which must stay inside the cache.
fn check_names(model: &str, revision: &str, file: &str) -> Result<()> {
    let is_inner =
        |text: &str| text.split(['/', '\\']).all(|part| !["", ".", ".."].contains(&part));
    let (text, kind, example) = match () {
        () if !is_name(model) => (model, "model", "owner/model"),
        () if !is_inner(revision) => (revision, "revision", "main"),
        () if !is_inner(file) => (file, "model's file", "config.json"),
        () => return Ok(()),
    };
    let cause = format!("`{text}` is not the name of a {kind}");
    Err(Error::bad_input(cause, format!("write it as `{example}`")))
}

fn url(model: &str, revision: &str, file: &str) -> Result<String> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let site = download::site("HF_ENDPOINT", &endpoint)?;
    let parts = [revision].into_iter().chain(file.split('/'));
    let parts: Vec<_> = parts.map(|it| utf8_percent_encode(it, RESERVED).to_string()).collect();
    Ok(format!("{site}/{model}/resolve/{}", parts.join("/")))
}

/// What the Hub says of a file.
struct Listing {
    url: String,
    commit: String,
    bytes: Option<u64>,
    /// Only large files have one.
    sha256: Option<String>,
}

/// A redirect within the Hub is followed, as for a renamed model. One to its storage has the facts.
fn look_up(mut url: String, token: Option<&str>) -> Result<Listing, Failure> {
    for _ in 0..MAX_REDIRECTS {
        let answer =
            Remote { url: &url, token, patience: patience("HF_HUB_ETAG_TIMEOUT") }.head()?;
        if let Some(path) = header(&answer, "location").filter(|it| it.starts_with('/')) {
            let uri: Uri = url.parse().unwrap_or_default();
            let site = uri.scheme().zip(uri.authority());
            url = site.map(|(scheme, host)| format!("{scheme}://{host}{path}")).unwrap_or_default();
            continue;
        }
        let hex = |name, digits| {
            let text = header(&answer, name)?.trim_matches('"');
            (text.len() == digits && text.chars().all(|c| c.is_ascii_hexdigit()))
                .then(|| text.to_owned())
        };
        let Some(commit) = hex("x-repo-commit", 40) else { break };
        let own_length = header(&answer, "content-length").filter(|_| answer.status() == 200);
        let bytes = header(&answer, "x-linked-size").or(own_length).and_then(|it| it.parse().ok());
        return Ok(Listing { url, commit, bytes, sha256: hex("x-linked-etag", 64) });
    }
    Err(Failure::Lasting("the server names no commit, so it is not a Hub".into()))
}

fn explain(failure: Failure, cache: &Path, [model, revision, file]: [&str; 3]) -> Error {
    match failure {
        Failure::Disk(cause) => {
            Error::Cache { path: cache.into(), cause, variable: "HF_HUB_CACHE" }
        }
        Failure::Status(status @ (401 | 403 | 404), _) => Error::bad_input(
            format!(
                "the Hub has no `{file}` in a model `{model}` at `{revision}` (status {status})"
            ),
            if status == 404 && file.ends_with(".safetensors") {
                "check the name and the revision; a model that has only `pytorch_model.bin` often \
                 has safetensors in a pull request, whose revision is `refs/pr/N`"
            } else {
                "check the name and the revision; a private or gated model needs HF_TOKEN"
            },
        ),
        failure => Error::Hub { file: format!("{model}/{file}"), cause: failure.to_string() },
    }
}

fn token() -> Option<String> {
    let path = variable("HF_TOKEN_PATH").map(PathBuf::from).or_else(|| Some(home()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(path?).ok())?;
    Some(token.trim_start_matches('\u{feff}').trim().to_owned()).filter(|it| !it.is_empty())
}

fn home() -> Option<PathBuf> {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.or_else(|| Some(env::home_dir()?.join(".cache")));
    variable("HF_HOME").map(PathBuf::from).or_else(|| Some(caches?.join("huggingface")))
}

fn patience(name: &str) -> Duration {
    let seconds = variable(name).and_then(|it| it.parse::<u32>().ok()).filter(|&it| it > 0);
    seconds.map_or(http::PATIENCE, |seconds| Duration::from_secs(seconds.into()))
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
