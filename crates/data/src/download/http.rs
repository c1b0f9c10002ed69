//! The one HTTP client. It tries again after a passing failure, goes on from where a transfer was
//! cut, and has the limits that keep a bad server from hanging the program or filling the disk.

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use ureq::config::RedirectAuthHeaders;
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};

use super::note;

/// How long a server may stay silent. A slow transfer that keeps moving has no limit.
pub(crate) const PATIENCE: Duration = Duration::from_secs(if cfg!(test) { 3 } else { 30 });
/// The pause after a failure, which doubles with each one in a row.
const FIRST_PAUSE: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 500 });
/// The longest pause that a server may ask for.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const RETRIES: u32 = 3;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// With the pause that the server asks for.
    #[error("the server answered with status {0}")]
    Status(u16, Option<Duration>),
    /// A connection that was cut or fell silent.
    #[error("{0}")]
    Passing(String),
    /// Asking the same server again would not help.
    #[error("{0}")]
    Lasting(String),
    /// Nor would asking another.
    #[error(transparent)]
    Disk(#[from] io::Error),
}

/// A file on a server.
pub(crate) struct Remote<'a> {
    pub url: &'a str,
    pub token: Option<&'a str>,
    pub patience: Duration,
}

impl Remote<'_> {
    /// The answer to `HEAD`, which may be a redirect, or have status 404.
    #[cfg(feature = "hub")]
    pub fn head(&self) -> Result<Response<ureq::Body>, Failure> {
        persist(|| 0, || self.ask(Method::HEAD, 0))
    }

    /// Adds the rest of the file to what `partial` has.
    pub fn complete(&self, partial: &Path, expected: &super::Expected) -> Result<(), Failure> {
        let out = File::options().append(true).create(true).open(partial)?;
        persist(
            || out.metadata().map_or(0, |it| it.len()),
            || self.append(&out, expected),
        )?;
        Ok(out.sync_all()?)
    }

    fn append(&self, mut out: &File, expected: &super::Expected) -> Result<(), Failure> {
        let mut received = out.metadata()?.len();
        let most = expected.bytes;
        let response = match self.ask(Method::GET, received) {
            // The file ends before that place.
            Err(Failure::Status(416, _)) => self.ask(Method::GET, 0),
            other => other,
        }?;
        let commits = header(&response, "x-repo-commit").zip(expected.commit);
        if commits.is_some_and(|(sent, wanted)| sent != wanted) {
            return Err(Failure::Lasting(
                "its branch has just moved on, so try again".into(),
            ));
        }
        // A server may ignore the range, and send it all.
        if response.status() != 206 {
            received = 0;
            out.set_len(0)?;
        }
        let bar = progress_bar(most).with_position(received);
        let mut body = bar.wrap_read(response.into_body().into_reader());
        let mut buffer = vec![0; 1 << 16];
        loop {
            let count = match body.read(&mut buffer) {
                Ok(0) => return Ok(()),
                Ok(count) => count,
                Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
                Err(cause) => {
                    let all = most.map(|most| format!(" of {most}")).unwrap_or_default();
                    let problem = format!("cut off after {received}{all} bytes: {cause}");
                    return Err(Failure::Passing(problem));
                }
            };
            received += count as u64;
            if let Some(most) = most.filter(|&most| received > most) {
                out.set_len(0)?;
                return Err(Failure::Lasting(format!(
                    "longer than the expected {most} bytes"
                )));
            }
            out.write_all(&buffer[..count])?;
        }
    }

    fn ask(&self, method: Method, from: u64) -> Result<Response<ureq::Body>, Failure> {
        let is_head = method == Method::HEAD;
        let agent = self.agent(if is_head { 0 } else { 10 });
        let mut request = Request::builder().method(method).uri(self.url);
        if let Some(token) = self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        if from > 0 {
            request = request.header("Range", format!("bytes={from}-"));
        }
        let response = request
            .body(())
            .map_err(Into::into)
            .and_then(|it| agent.run(it));
        let response = response.map_err(|error| {
            use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
            match error {
                ureq::Error::Timeout(_) => {
                    Failure::Passing(format!("no answer within {} s", self.patience.as_secs()))
                }
                ureq::Error::Io(cause) => match cause.kind() {
                    BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof => {
                        Failure::Passing(cause.to_string())
                    }
                    _ => Failure::Lasting(cause.to_string()),
                },
                other => Failure::Lasting(other.to_string()),
            }
        })?;
        match response.status().as_u16() {
            404 if is_head => Ok(response),
            status @ 400.. => Err(Failure::Status(status, pause(&response))),
            _ => Ok(response),
        }
    }

    #[allow(deprecated, reason = "ring lacks only post-quantum key exchange")]
    fn agent(&self, redirects: u32) -> ureq::Agent {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
            .build();
        ureq::Agent::config_builder()
            .tls_config(tls)
            // To a proxy, a loopback address means its own machine.
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback(self.url)))
            .http_status_as_error(false)
            .accept_encoding("identity")
            .max_redirects(redirects)
            // Its `SameHost` would send the token to another port.
            .redirect_auth_headers(RedirectAuthHeaders::Never)
            .timeout_resolve(Some(self.patience))
            .timeout_connect(Some(self.patience))
            .timeout_per_read(Some(self.patience))
            .timeout_per_write(Some(self.patience))
            .build()
            .new_agent()
    }
}

/// Tries until several attempts in a row have failed and taken `progress` no further.
fn persist<T>(
    progress: impl Fn() -> u64,
    attempt: impl Fn() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut furthest = progress();
    let mut failures = 0;
    loop {
        let failure = match attempt() {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        if progress() > furthest {
            (furthest, failures) = (progress(), 0);
        }
        let pause = match failure {
            Failure::Status(408 | 429 | 500 | 502..=504, Some(asked)) => asked,
            Failure::Status(408 | 429 | 500 | 502..=504, None) | Failure::Passing(_) => {
                FIRST_PAUSE * (1 << failures)
            }
            _ => return Err(failure),
        };
        if failures == RETRIES || pause > LONGEST_PAUSE {
            return Err(failure);
        }
        note(&format!("{failure}; trying again in {pause:?}"));
        thread::sleep(pause);
        failures += 1;
    }
}

/// How long the server asks to be left alone. The Hub says so as `RateLimit: "resolvers";r=0;t=55`.
fn pause<B>(response: &Response<B>) -> Option<Duration> {
    let limit = header(response, "ratelimit").filter(|_| response.status() == 429);
    let reset = limit.and_then(|limit| {
        limit
            .split([';', ','])
            .find_map(|it| it.trim().strip_prefix("t="))
    });
    // That time is rounded down.
    let reset = reset
        .and_then(|seconds| seconds.parse::<u32>().ok())
        .map(|it| u64::from(it) + 1);
    let retry = header(response, "retry-after").and_then(|seconds| seconds.parse().ok());
    reset.max(retry).map(Duration::from_secs)
}

pub(crate) fn header<'a, B>(response: &'a Response<B>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub(crate) fn is_url(text: &str) -> bool {
    text.parse::<Uri>()
        .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
}

/// The URL without a mirror's user name and password, which don't belong in logs.
pub(crate) fn shown(url: &str) -> String {
    let uri = url.parse::<Uri>().ok();
    match uri
        .as_ref()
        .and_then(|uri| uri.authority()?.as_str().rsplit_once('@'))
    {
        Some((login, _)) => url.replacen(&format!("{login}@"), "", 1),
        None => url.into(),
    }
}

fn is_loopback(url: &str) -> bool {
    let uri = url.parse::<Uri>().unwrap_or_default();
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost"
        || host
            .parse()
            .is_ok_and(|address: IpAddr| address.is_loopback())
}

/// indicatif draws nothing unless stderr is a terminal.
fn progress_bar(bytes: Option<u64>) -> ProgressBar {
    let template = "{wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left";
    let style = ProgressStyle::with_template(template).expect("the template is well formed");
    let bar = bytes.map_or_else(ProgressBar::hidden, ProgressBar::new);
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}
