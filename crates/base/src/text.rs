//! Shows text on a terminal, where that text may come from a file or a server.

use std::fmt::Display;
use std::io::{self, Write};

/// Escapes the control characters in `text` as JSON does, so that it cannot start a new line or
/// steer a terminal. Use it to print what comes from a file, such as the name of a class.
pub fn printable(text: impl Display) -> String {
    let mut escaped = String::new();
    for character in text.to_string().chars() {
        if character.is_control() {
            escaped += &format!("\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Prints a message on stderr. Unlike `eprintln!`, it does not panic when stderr is closed.
pub fn notice(message: impl Display) {
    let _ = writeln!(io::stderr(), "{message}");
}

/// A size for people to read, such as `1.5 GiB`.
pub fn show_bytes(bytes: u64) -> String {
    let units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let power = bytes.max(1).ilog(1024);
    format!(
        "{:.1} {}",
        bytes as f64 / 1024f64.powi(power as i32),
        units[power as usize]
    )
}
