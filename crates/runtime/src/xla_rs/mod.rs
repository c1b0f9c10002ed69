//! The xla-rs driver: XLA as a library that the `xla` crate links at build time.

mod buffer;
mod buffer_assignment;
mod client;
mod executable;
mod flags;
mod guards;
mod handlers;
mod hlo;

use std::sync::Once;

pub use hlo::{canonical_hlo_from_proto, canonical_hlo_from_text, hlo_text_to_proto};

use crate::backend::Backend;
use crate::error::xla_failed;
use crate::{ClientOptions, Error, Result};

pub(crate) fn connect(options: &ClientOptions) -> Result<Box<dyn Backend>> {
    silence_info_lines();
    Ok(Box::new(client::XlaClient::new(options)?))
}

fn silence_info_lines() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let level = match std::env::var("TF_CPP_MIN_LOG_LEVEL").as_deref() {
            Ok("0") => xla::TfLogLevel::Info,
            Ok("2") => xla::TfLogLevel::Error,
            Ok("3") => xla::TfLogLevel::Fatal,
            _ => xla::TfLogLevel::Warning,
        };
        xla::set_min_log_level(level);
    });
}

/// For `map_err`. `action` completes the sentence "XLA failed to ...".
fn failed(action: &'static str) -> impl Fn(xla::Error) -> Error {
    move |error| match error {
        // Its own `Display` appends a backtrace.
        xla::Error::XlaError { msg, .. } => xla_failed(action, msg),
        other => xla_failed(action, other),
    }
}
