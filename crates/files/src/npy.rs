//! Tensors as NumPy's `.npy` files, and trees of them as `.npz` archives.

use std::collections::BTreeMap;
use std::path::Path;

use traxel_data::npy::{self, Array};
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor, Tree};

use crate::weights::{named, write_whole};

/// Reads an array of booleans or numbers, in any byte order and either order of axes.
///
/// # Errors
/// If the file is missing or damaged, or holds anything else. Nothing is ever unpickled.
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    tensor(Array::load(path.as_ref())?)
}

/// Reads every array of an archive, compressed or not, by its name.
///
/// # Errors
/// If the file is missing or damaged, or an array holds anything but booleans or numbers.
pub fn load_npz(path: impl AsRef<Path>) -> Result<BTreeMap<String, Tensor>> {
    let arrays = npy::load_archive(path.as_ref(), |_| true)?;
    arrays
        .into_iter()
        .map(|(name, array)| Ok((name, tensor(array)?)))
        .collect()
}

/// Writes an array. An older file of that name is replaced whole or not at all.
///
/// # Errors
/// If it is in bf16, which NumPy lacks, or the file cannot be written.
pub fn save(tensor: &Tensor, path: impl AsRef<Path>) -> Result<()> {
    write_whole(path, &array(tensor)?.to_file())
}

/// Writes a tree as an `.npz` archive, with each leaf under its dotted path.
///
/// # Errors
/// If a leaf is in bf16, which NumPy lacks, or the file cannot be written.
pub fn save_npz(tensors: &impl Tree, path: impl AsRef<Path>) -> Result<()> {
    let arrays = named(tensors)
        .into_iter()
        .map(|(name, leaf)| Ok((name, array(&leaf)?)));
    let archive = npy::archive(&arrays.collect::<Result<_>>()?);
    write_whole(
        path,
        &archive.map_err(|cause| Error::new(ErrorKind::Io, cause.to_string()))?,
    )
}

/// NumPy's letter for a type is the first of its name here.
fn kind(dtype: DType) -> Option<char> {
    dtype
        .to_string()
        .chars()
        .next()
        .filter(|_| dtype != DType::Bf16)
}

fn tensor(
    Array {
        kind: letter,
        width,
        shape,
        bytes,
    }: Array,
) -> Result<Tensor> {
    let dtype = DType::ALL
        .iter()
        .find(|&&dtype| kind(dtype) == Some(letter) && dtype.size() == width);
    let dtype =
        dtype.ok_or_else(|| Error::internal(format!("there is no type {letter}{width}")))?;
    let tensor = Tensor::from_bytes(bytes, shape, *dtype);
    tensor.wait().map(|()| tensor)
}

fn array(tensor: &Tensor) -> Result<Array> {
    let bytes = tensor.to_bytes()?;
    let dtype = tensor.dtype();
    let lacking = || {
        Error::unsupported(format!("NumPy has no {dtype}"))
            .help("cast it to f32, or use safetensors")
    };
    Ok(Array {
        kind: kind(dtype).ok_or_else(lacking)?,
        width: dtype.size(),
        shape: tensor.shape().to_vec(),
        bytes,
    })
}
