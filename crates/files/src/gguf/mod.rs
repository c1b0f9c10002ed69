//! llama.cpp's GGUF files: metadata, and tensors of floats or of quantised blocks.

mod blocks;
mod header;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use half::f16;
use serde_json::{Map, Value};
use traxel_data::check_room;
use traxel_tracer::{DType, Error, Quantized, Result, Tensor};

use crate::bad_input;
use crate::weights::all_finite;
use blocks::{Decoded, Format};
use header::{Entry, Header};

const TILE: usize = Quantized::TILE;

/// A tensor of a GGUF file.
#[derive(Clone, Debug)]
pub enum Weight {
    /// With the file's shape.
    Floats(Tensor),
    /// A matrix, whose outputs are the file's rows.
    Quantized(Quantized),
}

/// An open GGUF file.
pub struct Gguf {
    path: PathBuf,
    file: BufReader<File>,
    header: Header,
}

impl fmt::Debug for Gguf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Gguf").field(&self.path).finish()
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Floats(DType),
    Blocks(Format),
}

impl Entry {
    fn kind(&self) -> Option<Kind> {
        match self.kind {
            0 => Some(Kind::Floats(DType::F32)),
            1 => Some(Kind::Floats(DType::F16)),
            30 => Some(Kind::Floats(DType::Bf16)),
            other => Format::of(other).map(Kind::Blocks),
        }
    }

    /// `None` if its shape is impossible for its kind.
    fn bytes(&self, kind: Kind) -> Option<usize> {
        let mut sizes = self.shape.iter();
        let count = sizes.try_fold(1usize, |count, &size| count.checked_mul(size))?;
        match (kind, &self.shape[..]) {
            _ if count == 0 => None,
            (Kind::Floats(dtype), _) => count.checked_mul(dtype.size()),
            (Kind::Blocks(format), [_, columns]) if columns.is_multiple_of(format.weights) => {
                (count / format.weights).checked_mul(format.bytes)
            }
            (Kind::Blocks(_), _) => None,
        }
    }
}

fn damaged(path: &Path, cause: impl Display) -> Error {
    let title = format!("`{}` is not a whole GGUF file: {cause}", path.display());
    bad_input(
        title,
        "it is cut short or damaged; copy or download it again",
    )
}

impl Gguf {
    /// Whether this is a file that starts as GGUF's do.
    pub fn is_at(path: &Path) -> bool {
        let mut start = [0; 4];
        let read = |mut file: File| file.read_exact(&mut start);
        path.is_file() && File::open(path).and_then(read).is_ok() && start == *header::MAGIC
    }

    /// Reads the metadata, and no tensor.
    ///
    /// # Errors
    /// If the header is damaged.
    pub fn open(path: &Path) -> Result<Gguf> {
        let mut file = BufReader::new(File::open(path).map_err(|it| damaged(path, it))?);
        let header = Header::read(&mut file).map_err(|cause| match cause.kind() {
            io::ErrorKind::Unsupported => bad_input(
                format!("`{}` cannot be read: {cause}", path.display()),
                "convert the model again, with a recent llama.cpp on a little-endian machine",
            ),
            _ => damaged(path, cause),
        })?;
        Ok(Gguf {
            path: path.into(),
            file,
            header,
        })
    }

    /// Its settings and its vocabulary, by their keys.
    pub fn metadata(&self) -> &Map<String, Value> {
        &self.header.metadata
    }

    /// The shape of each tensor, which for a matrix is `[outputs, inputs]`.
    pub fn shapes(&self) -> BTreeMap<&str, &[usize]> {
        let entries = self.header.tensors.iter();
        entries
            .map(|(name, it)| (&name[..], &it.shape[..]))
            .collect()
    }

    /// Checks that every tensor can be read, and that there is room for them. `kept` gives the bytes
    /// that a tensor of floats will take, from its shape and its dtype.
    ///
    /// # Errors
    /// If one has a type that traxel lacks, or the file is cut short.
    pub fn check(&self, kept: &dyn Fn(&[usize], DType) -> usize) -> Result<()> {
        let size = |name: &String| {
            let (entry, kind, bytes) = self.find(name)?;
            Ok(match kind {
                Kind::Floats(dtype) => kept(&entry.shape, dtype),
                Kind::Blocks(format) => bytes / format.bytes * format.loaded_bytes(),
            } as u64)
        };
        let sizes = self.header.tensors.keys().map(size);
        check_room(&self.path, sizes.sum::<Result<u64>>()?)
    }

    /// A tensor, whose row `i` becomes row `place(i)`. That must be an order of its rows.
    ///
    /// # Errors
    /// As [`check`](Self::check), and if it holds NaN or infinity.
    pub fn read(&mut self, name: &str, place: &dyn Fn(usize) -> usize) -> Result<Weight> {
        let (entry, kind, bytes) = self.find(name)?;
        let start = SeekFrom::Start(self.header.data_start + entry.offset);
        self.file
            .seek(start)
            .map_err(|it| damaged(&self.path, it))?;
        let rows = entry.shape.first().copied().unwrap_or(1);
        let mut reading = Reading {
            gguf: self,
            name,
            row_bytes: bytes / rows,
            place,
        };
        match kind {
            Kind::Floats(dtype) => reading.floats(&entry.shape, dtype).map(Weight::Floats),
            Kind::Blocks(format) => {
                let matrix = reading.blocks([entry.shape[1], rows], format);
                matrix.map(Weight::Quantized)
            }
        }
    }

    /// A tensor's entry, its kind and its bytes.
    fn find(&self, name: &str) -> Result<(Entry, Kind, usize)> {
        let path = &self.path;
        let entry = self.header.tensors.get(name);
        let entry = entry.ok_or_else(|| damaged(path, format_args!("it lacks `{name}`")))?;
        let kind = entry.kind().ok_or_else(|| {
            bad_input(
                format!(
                    "`{name}` has GGML's type {}, which is not supported",
                    entry.kind
                ),
                "choose a file in Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, F16, BF16 or F32",
            )
        })?;
        let impossible = || damaged(path, format_args!("`{name}` has an impossible shape"));
        let bytes = entry.bytes(kind).ok_or_else(impossible)?;
        let size = self
            .file
            .get_ref()
            .metadata()
            .map_err(|it| damaged(path, it))?
            .len();
        let start = self.header.data_start.saturating_add(entry.offset);
        if start.saturating_add(bytes as u64) > size {
            return Err(damaged(path, format_args!("`{name}` lies past its end")));
        }
        Ok((entry.clone(), kind, bytes))
    }
}

/// A tensor at whose start the file is.
struct Reading<'a> {
    gguf: &'a mut Gguf,
    name: &'a str,
    row_bytes: usize,
    place: &'a dyn Fn(usize) -> usize,
}

impl Reading<'_> {
    fn next_row(&mut self, row: &mut [u8]) -> Result<()> {
        let Gguf { file, path, .. } = &mut *self.gguf;
        file.read_exact(row).map_err(|it| damaged(path, it))
    }

    fn check_finite(&self, bytes: &[u8], dtype: DType) -> Result<()> {
        let cause = format!("`{}` holds NaN or infinity", self.name);
        (all_finite(bytes, dtype).then_some(())).ok_or_else(|| damaged(&self.gguf.path, cause))
    }

    fn floats(&mut self, shape: &[usize], dtype: DType) -> Result<Tensor> {
        let size = self.row_bytes;
        Tensor::filled(shape, dtype, |out| {
            for row in 0..out.len() / size {
                self.next_row(&mut out[(self.place)(row) * size..][..size])?;
            }
            self.check_finite(out, dtype)
        })
    }

    fn blocks(&mut self, shape: [usize; 2], format: Format) -> Result<Quantized> {
        let [inputs, outputs] = shape;
        let tiles = outputs.div_ceil(TILE);
        let bits = format.quantization.bits();
        let per_group = format.group * bits / 32;
        let groups = inputs / format.group;
        let words = groups * per_group;
        let sides = 1 + usize::from(format.has_offsets);
        // The scales, and then any offsets.
        let mut factors = vec![vec![[0u8; 2]; tiles * groups * TILE]; sides];
        let codes = Tensor::filled(&[tiles, words, TILE], DType::U32, |out| {
            let out = out.as_chunks_mut::<4>().0;
            let mut bytes = vec![0; self.row_bytes];
            let mut decoded = Decoded::EMPTY;
            for row in 0..outputs {
                self.next_row(&mut bytes)?;
                let output = (self.place)(row);
                let at = |length, index| (output / TILE * length + index) * TILE + output % TILE;
                for (number, block) in bytes.chunks(format.bytes).enumerate() {
                    (format.decode)(block, &mut decoded);
                    let first = number * format.weights / format.group;
                    let codes = decoded.codes[..format.weights].chunks(format.group);
                    for (group, codes) in (first..).zip(codes) {
                        for (index, word) in
                            (group * per_group..).zip(&packed(codes, bits)[..per_group])
                        {
                            out[at(words, index)] = word.to_le_bytes();
                        }
                    }
                    for (all, own) in factors.iter_mut().zip([decoded.scales, decoded.offsets]) {
                        let own = &own[..format.weights / format.group];
                        for (index, &factor) in (first..).zip(own) {
                            all[at(groups, index)] = f16::from_f32(factor).to_le_bytes();
                        }
                    }
                }
            }
            Ok(())
        })?;
        let mut tensors = Vec::new();
        for bytes in factors.iter().map(|it| it.as_flattened()) {
            self.check_finite(bytes, DType::F16)?;
            tensors.push(Tensor::from_bytes(bytes, [tiles, groups, TILE], DType::F16));
        }
        let scales = tensors.remove(0);
        Quantized::from_parts(codes, scales, tensors.pop(), format.quantization, shape)
    }
}

/// A group's words, as `Quantized::from_parts` describes them.
fn packed(codes: &[u8], bits: usize) -> [u32; 8] {
    let mut words = [0; 8];
    if bits == 8 {
        for (word, &four) in words.iter_mut().zip(codes.as_chunks().0) {
            *word = u32::from_le_bytes(four);
        }
        return words;
    }
    let eights = codes.as_chunks::<8>().0;
    let high = bits - 4;
    for (index, eight) in eights.iter().enumerate() {
        let mut rest = 0;
        for (place, code) in eight.map(u32::from).into_iter().enumerate() {
            words[index] |= (code & 15) << (4 * place);
            rest |= code >> 4 << (place / 4 * 16 + place % 4 * high);
        }
        let before = 4 * index * high;
        words[eights.len() + before / 16] |= rest << (before % 16);
    }
    words
}
