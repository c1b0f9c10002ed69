//! Notes on what traxel does that a user did not ask for, but may wonder about.

use std::fmt;
use std::sync::LazyLock;

use traxel_base::{Variable, notice};

/// Sends a line to the `tracing` subscriber, and to stderr if `TRAXEL_LOG` is set.
pub fn log(line: fmt::Arguments) {
    static TO_STDERR: LazyLock<bool> = LazyLock::new(|| Variable::Log.is_on());
    tracing::info!(target: "traxel", "{line}");
    if *TO_STDERR {
        notice(format_args!("traxel: {line}"));
    }
}
