//! Asks the Hub about a file, without fetching it.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use ureq::Body;
use ureq::http::{Response, Uri};

use super::cache::is_hash;
use super::settings::{patience, token, variable};
use crate::Result;
use crate::download;
use crate::download::http::{Failure, Remote, header};

/// What is escaped in one part of a URL's path.
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const MAX_REDIRECTS: usize = 5;

pub(super) fn url(model: &str, revision: &str, file: &str) -> Result<String> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    let site = download::site("HF_ENDPOINT", &endpoint)?;
    let parts = [revision].into_iter().chain(file.split('/'));
    let parts: Vec<_> = parts
        .map(|it| utf8_percent_encode(it, RESERVED).to_string())
        .collect();
    Ok(format!("{site}/{model}/resolve/{}", parts.join("/")))
}

/// What the Hub says of a file.
pub(super) struct Listing {
    pub commit: String,
    /// Whether that commit has the file. The rest means nothing if it does not.
    pub exists: bool,
    pub url: String,
    /// The token, if `url` is still the Hub's own.
    pub token: Option<String>,
    pub bytes: Option<u64>,
    /// A hash of its contents. That of a large file is their SHA-256.
    pub etag: Option<String>,
}

/// The scheme, the host and the port. A token may go only where all three are the Hub's.
fn origin(url: &str) -> Option<(String, String, u16)> {
    let uri: Uri = url.parse().ok()?;
    let scheme = uri.scheme_str()?.to_lowercase();
    let port = uri
        .port_u16()
        .unwrap_or(if scheme == "https" { 443 } else { 80 });
    Some((scheme, uri.host()?.to_lowercase(), port))
}

/// Where a redirect from `url` leads.
fn redirected(url: &str, location: &str) -> Option<String> {
    let uri: Uri = url.parse().ok()?;
    let (scheme, host) = uri.scheme().zip(uri.authority())?;
    Some(match location.as_bytes() {
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{scheme}://{host}{location}"),
        _ => location.into(),
    })
}

/// The facts in an answer for `url`, if it names a commit.
fn listed(answer: &Response<Body>, url: &str, token: &Option<String>) -> Option<Listing> {
    let commit = header(answer, "x-repo-commit").filter(|commit| is_hash(commit, 40))?;
    let own = |name| header(answer, name).filter(|_| answer.status() == 200);
    let bytes = header(answer, "x-linked-size").or(own("content-length"));
    let etag = header(answer, "x-linked-etag").or(own("etag"));
    let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
    Some(Listing {
        commit: commit.into(),
        exists: answer.status() != 404,
        url: url.into(),
        token: token.clone(),
        bytes: bytes.and_then(|bytes| bytes.parse().ok()),
        etag: etag
            .filter(|etag| is_hash(etag, 40) || is_hash(etag, 64))
            .map(str::to_owned),
    })
}

/// A redirect is followed, as for a renamed model. One that leads to the Hub's storage has the
/// facts itself.
pub(super) fn look_up(mut url: String) -> Result<Listing, Failure> {
    let mut token = token();
    let mut found = None;
    for _ in 0..MAX_REDIRECTS {
        let patience = patience("HF_HUB_ETAG_TIMEOUT");
        let answer = Remote {
            url: &url,
            token: token.as_deref(),
            patience,
        }
        .head()?;
        found = listed(&answer, &url, &token).or(found);
        if found.is_none() && answer.status() == 404 {
            return Err(Failure::Status(404, None));
        }
        let location = header(&answer, "location").filter(|_| answer.status().is_redirection());
        let Some(next) = location.and_then(|location| redirected(&url, location)) else {
            break;
        };
        let stays = origin(&next) == origin(&url);
        if found.is_some() && !stays {
            break;
        }
        token = token.filter(|_| stays);
        url = next;
    }
    found.ok_or_else(|| Failure::Lasting("the server names no commit, so it is not a Hub".into()))
}
