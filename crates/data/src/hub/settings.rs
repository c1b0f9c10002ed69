//! The environment variables that the Hub's other clients go by.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use crate::download::http;

pub(super) fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn is_on(name: &str) -> bool {
    variable(name)
        .is_some_and(|value| matches!(&*value.to_lowercase(), "1" | "on" | "yes" | "true"))
}

/// A path, in which `~` and `$NAME` are replaced. No shell has done that if it comes from a file of
/// settings.
fn path(name: &str) -> Option<PathBuf> {
    let home = || env::home_dir()?.into_os_string().into_string().ok();
    Some(
        shellexpand::full_with_context_no_errors(&variable(name)?, home, variable)
            .as_ref()
            .into(),
    )
}

fn home() -> Option<PathBuf> {
    let caches = path("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")));
    path("HF_HOME").or_else(|| Some(caches?.join("huggingface")))
}

pub(super) fn cache() -> Option<PathBuf> {
    path("HF_HUB_CACHE").or_else(|| Some(home()?.join("hub")))
}

pub(super) fn token() -> Option<String> {
    if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") {
        return None;
    }
    let file = path("HF_TOKEN_PATH").or_else(|| Some(home()?.join("token")));
    let token = variable("HF_TOKEN").or_else(|| fs::read_to_string(file?).ok())?;
    Some(token.trim_start_matches('\u{feff}').trim().to_owned()).filter(|it| !it.is_empty())
}

pub(super) fn patience(name: &str) -> Duration {
    let seconds = variable(name)
        .and_then(|it| it.parse::<u32>().ok())
        .filter(|&it| it > 0);
    seconds.map_or(http::PATIENCE, |seconds| {
        Duration::from_secs(seconds.into())
    })
}
