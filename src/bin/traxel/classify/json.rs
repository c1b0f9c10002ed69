//! Reads the text files that come with a model, and names the setting that cannot be used.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::bad_flags;

/// The most bytes in a config or a list of names.
const MAX_TEXT: u64 = 64 << 20;
/// How the file starts that a clone without Git LFS leaves in place of another.
const LFS_POINTER: &[u8] = b"version https://git-lfs";

pub fn read_json(path: &Path) -> Result<Value> {
    serde_json::from_str(&read_text(path)?).map_err(|cause| {
        bad_flags(
            format!("`{}` is not JSON: {cause}", path.display()),
            "get the file again",
        )
    })
}

/// The settings in `json`. Anything but an object has none.
pub fn parse<T: DeserializeOwned>(json: &Value) -> Result<T> {
    let empty = Value::Object(Map::new());
    let json = if json.is_object() { json } else { &empty };
    serde_path_to_error::deserialize(json).map_err(|error| {
        let Some(Segment::Map { key }) = error.path().iter().next() else {
            return error.into();
        };
        unusable(
            key,
            json[key].clone(),
            "write it as timm or transformers does, or remove it",
        )
    })
}

/// The error for a setting whose value cannot be used.
pub fn unusable(name: &str, value: impl Into<Value>, help: &str) -> anyhow::Error {
    let value = value.into().to_string();
    bad_flags(
        format!("the config's `{name}` is {value:.200}, which cannot be used"),
        help,
    )
}

/// A text file in UTF-8, or in UTF-16 with a byte order mark, with any line endings.
pub fn read_text(path: &Path) -> Result<String> {
    let name = path.display();
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_TEXT + 1).read_to_end(&mut bytes));
    if let Err(cause) = read {
        let title = format!("`{name}` cannot be read: {cause}");
        return Err(bad_flags(title, "check the path and its permissions"));
    }
    if bytes.len() as u64 > MAX_TEXT {
        let title = format!("`{name}` is too large for a config or a list of names");
        return Err(bad_flags(title, "name a text file of at most 64 MiB"));
    }
    if bytes.starts_with(LFS_POINTER) {
        return Err(bad_flags(
            format!("`{name}` is a Git LFS pointer, and not the file that it points to"),
            "install Git LFS and run `git lfs pull` in its repository, or download the file itself",
        ));
    }
    let text = decode(bytes);
    Ok(text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n"))
}

fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let (pairs, _) = bytes.as_chunks();
        let units: Vec<_> = pairs.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        // What is not UTF-8 is most likely Latin-1.
        _ => String::from_utf8(bytes)
            .unwrap_or_else(|error| error.into_bytes().into_iter().map(char::from).collect()),
    }
}
