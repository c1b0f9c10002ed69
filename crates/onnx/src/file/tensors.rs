//! A stored tensor's elements, read straight into the array that keeps them.

use super::wire::{Field, failed_read};
use super::{ModelFile, Stored, bad_file, damaged, open, shown};
use std::io::{Read, Seek, SeekFrom};
use std::path::{Component, Path, PathBuf};
use traxel_base::{DType, Error, Result};
use traxel_tracer::Tensor;

const MOST_AXES: usize = 32;

/// ONNX's element types by their numbers, with those that traxel has.
const TYPES: [(&str, Option<DType>); 29] = [
    ("undefined", None),
    ("float", Some(DType::F32)),
    ("uint8", Some(DType::U8)),
    ("int8", Some(DType::I8)),
    ("uint16", Some(DType::U16)),
    ("int16", Some(DType::I16)),
    ("int32", Some(DType::I32)),
    ("int64", Some(DType::I64)),
    ("string", None),
    ("bool", Some(DType::Bool)),
    ("float16", Some(DType::F16)),
    ("double", Some(DType::F64)),
    ("uint32", Some(DType::U32)),
    ("uint64", Some(DType::U64)),
    ("complex64", Some(DType::C64)),
    ("complex128", Some(DType::C128)),
    ("bfloat16", Some(DType::Bf16)),
    ("float8e4m3fn", None),
    ("float8e4m3fnuz", None),
    ("float8e5m2", None),
    ("float8e5m2fnuz", None),
    ("uint4", None),
    ("int4", None),
    ("float4e2m1", None),
    ("float8e8m0", None),
    ("uint2", None),
    ("int2", None),
    ("float6e2m3", None),
    ("float6e3m2", None),
];

/// traxel's type for one of ONNX's, if it has one.
pub fn dtype(element: i64) -> Option<DType> {
    TYPES.get(usize::try_from(element).ok()?)?.1
}

pub fn type_name(element: i64) -> String {
    match usize::try_from(element).ok().and_then(|at| TYPES.get(at)) {
        Some((name, _)) => (*name).into(),
        None => format!("type {element}"),
    }
}

/// Whether the type has two elements in a byte. Each is read as a byte of its own.
pub fn is_packed(element: i64) -> bool {
    matches!(&*type_name(element), "uint4" | "int4")
}

impl Stored {
    /// The type that it is read as.
    pub fn dtype(&self) -> Option<DType> {
        match &*type_name(self.element) {
            "uint4" => Some(DType::U8),
            "int4" => Some(DType::I8),
            _ => dtype(self.element),
        }
    }

    /// How many elements it has, which may be more than any file holds.
    pub fn count(&self) -> u64 {
        let sizes = self.dims.iter().map(|size| size.unsigned_abs());
        sizes.fold(1, u64::saturating_mul)
    }

    /// The memory that it takes once it is read.
    pub fn bytes(&self) -> u64 {
        let width = self.dtype().map_or(1, DType::size);
        self.count().saturating_mul(width as u64)
    }

    fn stored_bytes(&self) -> u64 {
        match is_packed(self.element) {
            true => self.count().div_ceil(2),
            false => self.bytes(),
        }
    }

    fn shape(&self) -> Result<Vec<usize>> {
        let sizes = self.dims.iter().map(|&size| u32::try_from(size).ok());
        let shape: Option<Vec<_>> = sizes.map(|size| Some(size? as usize)).collect();
        shape
            .filter(|shape| shape.len() <= MOST_AXES)
            .ok_or_else(|| self.damaged("has an impossible shape"))
    }

    fn damaged(&self, problem: &str) -> Error {
        damaged(format!("the tensor `{}` {problem}", shown(&self.name)))
    }

    fn wrong_length(&self) -> Error {
        self.damaged("has more or less data than its shape needs")
    }

    fn external(&self, key: &str) -> Option<&str> {
        let (_, value) = self.external.iter().find(|(name, _)| name == key)?;
        Some(value)
    }

    fn external_number(&self, key: &str) -> Result<Option<u64>> {
        let number = self.external(key).map(str::parse).transpose();
        number.map_err(|_| self.damaged(&format!("has an external {key} that is no number")))
    }
}

fn length(field: &Field) -> u64 {
    match field {
        Field::Bytes(extent) => extent.length,
        Field::Fixed32(_) => 4,
        Field::Fixed64(_) => 8,
        Field::Varint(_) => 1,
    }
}

impl ModelFile {
    /// Checks that a tensor's data is there, without reading it.
    pub fn check(&self, stored: &Stored) -> Result<()> {
        stored.shape()?;
        let needed = stored.stored_bytes();
        let is_there = if stored.is_external {
            let (_, file_length) = open(&self.external_path(stored)?)?;
            let offset = stored.external_number("offset")?.unwrap_or(0);
            let length = stored.external_number("length")?.unwrap_or(needed);
            length == needed && offset.saturating_add(needed) <= file_length
        } else if stored.varints.is_empty() {
            stored.raw.iter().map(length).sum::<u64>() == needed
        } else {
            let width = stored.dtype().map_or(1, DType::size) as u64;
            width <= 8 && stored.varints.iter().map(length).sum::<u64>() >= needed / width
        };
        if is_there {
            Ok(())
        } else {
            Err(stored.wrong_length())
        }
    }

    /// Reads a tensor that has passed [`ModelFile::check`].
    pub fn read(&mut self, stored: &Stored) -> Result<Tensor> {
        let dtype = stored.dtype();
        let dtype = dtype.ok_or_else(|| stored.damaged("has an unknown type"))?;
        Tensor::filled(&stored.shape()?, dtype, |bytes| {
            let data = &mut bytes[..stored.stored_bytes() as usize];
            if stored.is_external {
                self.read_external(stored, data)?;
            } else if stored.varints.is_empty() {
                self.read_raw(stored, data)?;
            } else {
                self.read_varints(stored, dtype.size(), data)?;
            }
            if is_packed(stored.element) {
                unpack(bytes, dtype.is_signed());
            }
            if dtype == DType::Bool {
                bytes
                    .iter_mut()
                    .for_each(|byte| *byte = (*byte != 0).into());
            }
            Ok(())
        })
    }

    fn read_raw(&mut self, stored: &Stored, mut bytes: &mut [u8]) -> Result<()> {
        for field in &stored.raw {
            let (part, rest) = bytes.split_at_mut(length(field) as usize);
            match *field {
                Field::Bytes(extent) => self.reader.read_at(extent.start, part)?,
                Field::Fixed32(bits) => part.copy_from_slice(&bits.to_le_bytes()),
                Field::Fixed64(bits) => part.copy_from_slice(&bits.to_le_bytes()),
                Field::Varint(_) => return Err(stored.damaged("has an integer among its floats")),
            }
            bytes = rest;
        }
        Ok(())
    }

    fn read_varints(&mut self, stored: &Stored, width: usize, bytes: &mut [u8]) -> Result<()> {
        let mut elements = bytes.chunks_exact_mut(width);
        for &field in &stored.varints {
            self.reader.each_varint(field, |value| {
                let element = elements.next().ok_or_else(|| stored.wrong_length())?;
                element.copy_from_slice(&value.to_le_bytes()[..width]);
                Ok(())
            })?;
        }
        match elements.next() {
            None => Ok(()),
            Some(_) => Err(stored.wrong_length()),
        }
    }

    fn read_external(&self, stored: &Stored, bytes: &mut [u8]) -> Result<()> {
        let (mut file, _) = open(&self.external_path(stored)?)?;
        let offset = stored.external_number("offset")?.unwrap_or(0);
        file.seek(SeekFrom::Start(offset)).map_err(failed_read)?;
        file.read_exact(bytes).map_err(failed_read)
    }

    /// The file of a tensor's external data, which must lie in the model's folder.
    fn external_path(&self, stored: &Stored) -> Result<PathBuf> {
        let location = stored.external("location");
        let location = location.ok_or_else(|| stored.damaged("names no file for its data"))?;
        let outside = || {
            bad_file(format!(
                "the data of `{}` is in `{}`, outside the model's folder",
                shown(&stored.name),
                shown(location)
            ))
            .help("keep a model's external data beside it, as files and not as links")
        };
        let goes_down = |part| matches!(part, Component::Normal(_) | Component::CurDir);
        if !Path::new(location).components().all(goes_down) {
            return Err(outside());
        }
        let named = folder(&self.path).join(location);
        let Ok(real) = named.canonicalize() else {
            // Opening it says what is wrong.
            return Ok(named);
        };
        // In the Hub's cache, a model and its data are both links into one other folder.
        let real_model = self.path.canonicalize().map_err(failed_read)?;
        let real_folder = folder(&self.path).canonicalize().map_err(failed_read)?;
        if real.starts_with(real_folder) || folder(&real) == folder(&real_model) {
            Ok(real)
        } else {
            Err(outside())
        }
    }
}

fn folder(file: &Path) -> &Path {
    match file.parent() {
        Some(folder) if folder != Path::new("") => folder,
        _ => Path::new("."),
    }
}

/// Spreads the 4-bit elements in the first half of `bytes` over all of them.
fn unpack(bytes: &mut [u8], is_signed: bool) {
    for index in (0..bytes.len()).rev() {
        let pair = bytes[index / 2];
        let high = if index % 2 == 0 { pair << 4 } else { pair };
        bytes[index] = match is_signed {
            true => (high.cast_signed() >> 4).cast_unsigned(),
            false => high >> 4,
        };
    }
}
