//! Reading a model's file: first its structure, which is small, and later each tensor's data.

mod messages;
mod tensors;
mod wire;

pub use messages::{AttributeValue, Declared, Function, Graph, Model, Node, Opsets, Plain, Stored};
pub use tensors::{dtype, is_packed, type_name};

use std::fs::File;
use std::path::{Path, PathBuf};
use traxel_base::{Error, ErrorKind, Result, printable, show_bytes};
use wire::{Extent, Reader};

/// Protocol buffers end here, and larger models keep their weights in other files.
const MOST_BYTES: u64 = 1 << 31;

/// A model's file, open for its tensors to be read.
pub struct ModelFile {
    path: PathBuf,
    reader: Reader,
}

impl ModelFile {
    /// Reads all but the tensors' data.
    pub fn open(path: &Path) -> Result<(ModelFile, Model)> {
        let (file, length) = open(path)?;
        if length > MOST_BYTES {
            let title = format!("it has {}, and the limit is 2 GiB", show_bytes(length));
            return Err(bad_file(title).help("export it with its weights as external data"));
        }
        let mut reader = Reader::new(file);
        let model = reader.model(Extent { start: 0, length })?;
        let path = path.into();
        Ok((ModelFile { path, reader }, model))
    }
}

/// A file and its length. Opening a pipe or a device could wait for ever.
fn open(path: &Path) -> Result<(File, u64)> {
    let unreadable = |cause: &dyn std::fmt::Display| {
        bad_file(format!("cannot read `{}`: {cause}", path.display()))
            .help("check the path; a model's external data must lie beside it")
    };
    let metadata = path.metadata().map_err(|cause| unreadable(&cause))?;
    if !metadata.is_file() {
        return Err(unreadable(&"it is a folder or a device"));
    }
    let file = File::open(path).map_err(|cause| unreadable(&cause))?;
    Ok((file, metadata.len()))
}

/// An error in the model's file. Its title may quote the file.
pub fn bad_file(title: impl Into<String>) -> Error {
    Error::new(ErrorKind::Input, printable(title.into()))
}

/// The error for a file that breaks ONNX's rules.
pub fn damaged(problem: impl std::fmt::Display) -> Error {
    bad_file(format!("not a valid ONNX model: {problem}"))
        .help("download or export it again; in a Git clone, run `git lfs pull`")
}

/// A name from the file, cut to a length that suits a message.
pub fn shown(name: &str) -> String {
    const MOST_CHARACTERS: usize = 200;
    printable(String::from_iter(name.chars().take(MOST_CHARACTERS)))
}
