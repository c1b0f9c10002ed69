//! Notes on what traxel does that a user did not ask for, but may wonder about.

use std::fmt;
use std::io::{self, Write};
use std::sync::LazyLock;

/// Sends a line to the `tracing` subscriber, and to stderr if `TRAXEL_LOG` is set.
pub fn log(line: fmt::Arguments) {
    static TO_STDERR: LazyLock<bool> =
        LazyLock::new(|| crate::home::variable("TRAXEL_LOG").is_some_and(|value| value != "0"));
    tracing::info!(target: "traxel", "{line}");
    if *TO_STDERR {
        let _ = writeln!(io::stderr(), "traxel: {line}");
    }
}
