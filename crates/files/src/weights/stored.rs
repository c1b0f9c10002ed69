//! A safetensors file read header first, so that a large wrong file is refused without loading it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use traxel_data::{check_room, printable};
use traxel_tracer::{DType, Error, ErrorKind, Result, Tensor};

use super::{Named, Types, foreign};

/// The bytes at the start of a file that give its header's length.
const PREFIX: u64 = 8;
/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const TYPES: [(DType, Dtype); 14] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
];

#[doc(hidden)]
pub struct Stored<R = File> {
    /// What a sentence about it starts with.
    subject: String,
    source: R,
    header: Metadata,
    data_start: u64,
    /// The name that each tensor goes by, and its name in the header.
    names: BTreeMap<String, String>,
    /// The file, until its tensors are known to fit in memory.
    unchecked: Option<PathBuf>,
}

impl Stored {
    pub fn open(path: &Path) -> Result<Self> {
        let subject = format!("`{}`", printable(path.display()));
        let metadata = fs::metadata(path).map_err(|cause| unreadable(&subject, cause))?;
        if !metadata.is_file() {
            return Err(error(&subject, "is not a file").help("name a safetensors file"));
        }
        let file = File::open(path).map_err(|cause| unreadable(&subject, cause))?;
        Ok(Self {
            unchecked: Some(path.into()),
            ..Self::new(subject, file, metadata.len())?
        })
    }
}

impl<'a> Stored<Cursor<&'a [u8]>> {
    pub fn of_bytes(bytes: &'a [u8], subject: &str) -> Result<Self> {
        Self::new(subject.into(), Cursor::new(bytes), bytes.len() as u64)
    }
}

impl<R: Read + Seek> Stored<R> {
    fn new(subject: String, mut source: R, size: u64) -> Result<Self> {
        let damaged = |cause: String| {
            error(&subject, "is not a whole safetensors file")
                .note(cause)
                .help("it is cut short, damaged or of another format; copy or save it again")
        };
        let mut start = Vec::new();
        (source.by_ref().take(foreign::START).read_to_end(&mut start))
            .and_then(|_| source.seek(SeekFrom::Start(PREFIX)))
            .map_err(|cause| unreadable(&subject, cause))?;
        if let Some((what, help)) = foreign::identify(&start) {
            return Err(error(&subject, format!("is {what}")).help(help));
        }
        let prefix = *start
            .first_chunk()
            .ok_or_else(|| damaged(format!("it has only {size} bytes")))?;
        let header_size = u64::from_le_bytes(prefix);
        let data_start = header_size.saturating_add(PREFIX);
        if data_start > size {
            return Err(damaged(format!(
                "its header does not fit in its {size} bytes"
            )));
        }
        if header_size > MAX_HEADER {
            return Err(damaged(format!(
                "its header would take {header_size} bytes"
            )));
        }
        let header: Metadata = serde_json::from_reader(BufReader::new(
            (&mut source).take(header_size),
        ))
        .map_err(|cause| damaged(format!("its header cannot be read: {}", printable(cause))))?;
        let expected = data_start.saturating_add(header.data_len() as u64);
        if size != expected {
            return Err(damaged(format!(
                "it has {size} bytes, and its header says {expected}"
            )));
        }
        let names = header
            .tensors()
            .into_keys()
            .map(|name| (name.clone(), name))
            .collect();
        Ok(Self {
            subject,
            source,
            header,
            data_start,
            names,
            unchecked: None,
        })
    }

    /// Takes what PyTorch's wrappers add off each name, unless the model has the name with it.
    pub fn unwrap_names(&mut self, wanted: &Types) {
        for name in Vec::from_iter(self.names.keys().cloned()) {
            let bare = foreign::unwrapped(&name, |name| wanted.contains_key(name));
            if !self.names.contains_key(&bare) {
                let stored = self.names.remove(&name);
                self.names.extend(stored.map(|stored| (bare, stored)));
            }
        }
    }

    /// For a caller that has checked the memory for what it will read.
    pub(crate) fn with_room(&mut self) -> &mut Self {
        self.unchecked = None;
        self
    }

    /// What goes to a mesh need not fit in the host's memory.
    pub(super) fn for_leaves<'a>(
        &mut self,
        mut like: impl Iterator<Item = &'a Tensor>,
    ) -> &mut Self {
        if like.any(|leaf| leaf.sharding().is_some()) {
            self.with_room()
        } else {
            self
        }
    }

    /// An entry of the header's text.
    pub fn metadata(&self, key: &str) -> Option<&str> {
        self.header
            .metadata()
            .as_ref()?
            .get(key)
            .map(String::as_str)
    }

    /// Every entry of the header's text.
    pub(super) fn all_metadata(&self) -> BTreeMap<&String, &String> {
        self.header.metadata().iter().flatten().collect()
    }

    pub fn types(&self) -> Types {
        let tensors = self
            .names
            .iter()
            .filter_map(|(key, stored)| Some((key.clone(), self.header.info(stored)?)));
        let name = |dtype: Dtype| dtype.to_string().to_lowercase();
        tensors
            .map(|(key, info)| (key, (name(info.dtype), info.shape.clone())))
            .collect()
    }

    pub fn read_all(&mut self) -> Result<Named> {
        self.types()
            .into_keys()
            .map(|name| self.read(&name).map(|x| (name, x)))
            .collect()
    }

    /// A tensor as it is stored.
    pub(super) fn read(&mut self, name: &str) -> Result<Tensor> {
        let shape = self.seek_to(name, 0)?.shape;
        let dtype = self.element_type(name)?;
        allocate(&self.too_large(name), &shape, dtype, |out| {
            self.read_next(out, dtype)
        })
    }

    pub(super) fn info(&self, name: &str) -> Result<&TensorInfo> {
        let stored = self.names.get(name);
        let info = stored.and_then(|stored| self.header.info(stored));
        info.ok_or_else(|| self.error(format!("lacks `{}`", name.escape_debug())))
    }

    pub(super) fn element_type(&self, name: &str) -> Result<DType> {
        let stored = self.info(name)?.dtype;
        if let Some(&(dtype, _)) = TYPES.iter().find(|it| it.1 == stored) {
            return Ok(dtype);
        }
        let help = match stored {
            Dtype::F8_E4M3 | Dtype::F8_E5M2 => "use a `Loader`, which scales and widens it",
            _ => "save it in a float of 16 bits or more",
        };
        let shown = name.escape_debug();
        let problem = format!("has `{shown}` in {stored}, which traxel lacks");
        Err(self.error(problem).help(help))
    }

    /// Goes to an element of a tensor.
    pub(super) fn seek_to(&mut self, name: &str, element: usize) -> Result<TensorInfo> {
        if let Some(path) = self.unchecked.take() {
            check_room(&path, self.header.data_len() as u64)?;
        }
        let info = self.info(name)?.clone();
        let offset = info.data_offsets.0 + element * info.dtype.bitsize() / 8;
        let start = self.data_start + offset as u64;
        let sought = self.source.seek(SeekFrom::Start(start));
        sought.map_err(|cause| unreadable(&self.subject, cause))?;
        Ok(info)
    }

    /// Fills `out` with the file's next elements.
    pub(super) fn read_next(&mut self, out: &mut [u8], dtype: DType) -> Result<()> {
        let read = self.source.read_exact(out);
        read.map_err(|cause| unreadable(&self.subject, cause))?;
        if dtype == DType::Bool {
            out.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
        }
        Ok(())
    }

    /// How the error starts if there is no memory for this tensor.
    pub(super) fn too_large(&self, name: &str) -> String {
        format!("{} is too large: `{}`", self.subject, name.escape_debug())
    }

    /// `problem` continues a sentence that starts with the file's name.
    pub fn error(&self, problem: impl Display) -> Error {
        error(&self.subject, problem)
    }
}

/// A tensor whose bytes `fill` writes. `too_large` starts the error if there is no memory for it.
pub(super) fn allocate(
    too_large: &str,
    shape: &[usize],
    dtype: DType,
    fill: impl FnOnce(&mut [u8]) -> Result<()>,
) -> Result<Tensor> {
    let bytes = shape
        .iter()
        .fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size));
    // A limit on the address space would otherwise abort the process.
    if Vec::<u8>::new().try_reserve_exact(bytes).is_err() {
        let title = format!("{too_large} needs {bytes} bytes");
        let help = "free some memory, or raise the limit on it";
        return Err(Error::new(ErrorKind::Memory, title).help(help));
    }
    Tensor::filled(shape, dtype, fill)
}

fn error(subject: &str, problem: impl Display) -> Error {
    Error::new(ErrorKind::Input, format!("{subject} {problem}"))
}

fn unreadable(subject: &str, cause: io::Error) -> Error {
    error(subject, format!("cannot be read: {cause}")).help("check the path and its permissions")
}

pub(super) fn stored_type(dtype: DType) -> Result<Dtype> {
    let found = TYPES
        .iter()
        .find(|(ours, _)| *ours == dtype)
        .map(|&(_, stored)| stored);
    found.ok_or_else(|| {
        Error::unsupported(format!("safetensors cannot hold {dtype}"))
            .help("keep its `real` and `imag` parts as two leaves, or use `npy::save_npz`")
    })
}
