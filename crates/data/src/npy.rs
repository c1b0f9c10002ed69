//! NumPy's `.npy` files and `.npz` archives, as plain bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Write};
use std::path::Path;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::error::{GET_AGAIN, bad_file, read_failed};
use crate::input::{MOST_DEFLATE_EXPANDS, read_up_to};
use crate::{Result, check_room};

const MAGIC: &[u8] = b"\x93NUMPY";
/// As NumPy's own limits, near enough.
const MAX_HEADER: u64 = 1 << 16;
const MAX_RANK: usize = 64;

/// An array, little-endian and in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Array {
    /// NumPy's letter: `b`, `i`, `u`, `f` or `c`.
    pub kind: char,
    /// The bytes in an element.
    pub width: usize,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements.
    pub bytes: Vec<u8>,
}

impl Array {
    /// Reads a `.npy` file.
    pub fn load(path: &Path) -> Result<Self> {
        let (file, size) = open(path)?;
        Self::read(file, size, path)
    }

    /// The contents of its `.npy` file.
    pub fn to_file(&self) -> Vec<u8> {
        let order = if self.width == 1 { '|' } else { '<' };
        let Self { kind, width, .. } = self;
        let sizes: Vec<_> = self.shape.iter().map(usize::to_string).collect();
        let shape = sizes.join(", ") + if sizes.len() == 1 { "," } else { "" };
        let header = format!(
            "{{'descr': '{order}{kind}{width}', 'fortran_order': False, 'shape': ({shape}), }}"
        );
        // The elements start at a multiple of 64.
        let length = (header.len() + 11).next_multiple_of(64) - 10;
        let header = format!("{header:0$}\n", length - 1);
        [
            MAGIC,
            &[1, 0],
            &(length as u16).to_le_bytes(),
            header.as_bytes(),
            &self.bytes,
        ]
        .concat()
    }

    /// `size` is the most that `reader` can hold.
    fn read(mut reader: impl Read, size: u64, path: &Path) -> Result<Self> {
        let bad = |problem: &str| bad_file(path, problem, GET_AGAIN);
        let start = read_up_to(&mut reader, 8, path)?;
        let Some(&[version @ 1..=3, _]) = start.strip_prefix(MAGIC) else {
            return Err(bad_file(
                path,
                "is not a NumPy array",
                "write it with `numpy.save`",
            ));
        };
        let length = read_up_to(&mut reader, if version == 1 { 2 } else { 4 }, path)?;
        let length = little_endian(&length);
        let header = read_up_to(&mut reader, length.min(MAX_HEADER), path)?;
        let fields =
            parse(&String::from_utf8_lossy(&header)).filter(|_| header.len() as u64 == length);
        let (descr, by_columns, shape) =
            fields.ok_or_else(|| bad("has a header that cannot be read"))?;
        let (big_endian, kind, width) = element(&descr).ok_or_else(|| {
            let problem = format!("holds elements of type `{}`", descr.escape_debug());
            bad_file(
                path,
                problem,
                "convert them to booleans, integers or floats",
            )
        })?;
        let needed = shape
            .iter()
            .try_fold(width as u64, |bytes, &n| bytes.checked_mul(n.max(1) as u64));
        let needed = needed.map(|bytes| if shape.contains(&0) { 0 } else { bytes });
        let too_short = || bad(&format!("is too short for its shape {shape:?}"));
        let needed = needed
            .filter(|&needed| needed <= size)
            .ok_or_else(too_short)?;
        check_room(path, needed.saturating_mul(if by_columns { 2 } else { 1 }))?;
        // Reading to the end makes an archive check its checksum.
        let mut bytes = read_up_to(reader, needed + 1, path)?;
        if (bytes.len() as u64) < needed {
            return Err(too_short());
        }
        bytes.truncate(needed as usize);
        if big_endian {
            bytes
                .chunks_mut(if kind == 'c' { width / 2 } else { width })
                .for_each(<[u8]>::reverse);
        }
        let array = Self {
            kind,
            width,
            shape,
            bytes,
        };
        Ok(if by_columns { array.by_rows() } else { array })
    }

    /// Puts into row-major order an array whose bytes are in column-major order.
    fn by_rows(self) -> Self {
        let mut bytes = Vec::with_capacity(self.bytes.len());
        for mut rest in 0..self.bytes.len() / self.width {
            let source = self.shape.iter().rev().fold(0, |source, size| {
                let index = rest % size;
                rest /= size;
                source * size + index
            });
            bytes.extend(&self.bytes[source * self.width..][..self.width]);
        }
        Self { bytes, ..self }
    }
}

/// The arrays of a `.npz` file whose names are `wanted`.
pub fn load_archive(
    path: &Path,
    mut wanted: impl FnMut(&str) -> bool,
) -> Result<BTreeMap<String, Array>> {
    let damaged = |cause| {
        bad_file(
            path,
            format!("is not a whole `.npz` file: {cause}"),
            GET_AGAIN,
        )
    };
    let (file, size) = open(path)?;
    let mut archive = ZipArchive::new(file).map_err(damaged)?;
    let mut entries = Vec::new();
    for index in 0..archive.len() {
        let entry = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
        let Some(name) = name.strip_suffix(".npy").filter(|name| wanted(name)) else {
            continue;
        };
        let most = entry.size().min(size.saturating_mul(MOST_DEFLATE_EXPANDS));
        entries.push((index, name.to_owned(), most));
    }
    check_room(
        path,
        entries
            .iter()
            .map(|entry| entry.2)
            .fold(0, u64::saturating_add),
    )?;
    let mut arrays = BTreeMap::new();
    for (index, name, most) in entries {
        let entry = archive.by_index(index);
        let shown = format!("{}/{name}.npy", path.display());
        arrays.insert(
            name,
            Array::read(entry.map_err(damaged)?, most, Path::new(&shown))?,
        );
    }
    Ok(arrays)
}

/// The contents of a `.npz` file, uncompressed as `numpy.savez` writes it.
pub fn archive(arrays: &BTreeMap<String, Array>) -> std::io::Result<Vec<u8>> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, array) in arrays {
        archive.start_file(format!("{name}.npy"), options.large_file(true))?;
        archive.write_all(&array.to_file())?;
    }
    Ok(archive.finish()?.into_inner())
}

/// The number in up to 8 bytes.
pub(crate) fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn open(path: &Path) -> Result<(BufReader<File>, u64)> {
    let metadata = path.metadata().map_err(|cause| read_failed(path, cause))?;
    if !metadata.is_file() {
        return Err(bad_file(
            path,
            "is not a file",
            "name a file that NumPy saved",
        ));
    }
    let file = File::open(path).map_err(|cause| read_failed(path, cause))?;
    Ok((BufReader::new(file), metadata.len()))
}

/// The header is a Python dict: the element type, whether columns come first, and the shape.
fn parse(header: &str) -> Option<(String, bool, Vec<usize>)> {
    let header = header.replace('"', "'").replace(char::is_whitespace, "");
    let field = |name: &str| Some(header.split_once(&format!("'{name}':"))?.1);
    let descr = field("descr")?;
    let descr = descr
        .strip_prefix('\'')
        .map_or(Some("record"), |rest| rest.split('\'').next())?;
    let order = field("fortran_order")?;
    let by_columns = ["False", "True"]
        .iter()
        .position(|word| order.starts_with(word))?
        == 1;
    let sizes = field("shape")?
        .strip_prefix('(')?
        .split_once(')')?
        .0
        .split_terminator(',');
    // Python 2 wrote an L after a long integer.
    let shape: Vec<_> = sizes
        .map(|size| size.trim_end_matches('L').parse().ok())
        .collect::<Option<_>>()?;
    (shape.len() <= MAX_RANK).then(|| (descr.to_owned(), by_columns, shape))
}

/// Whether it is big-endian, its kind and its width.
fn element(descr: &str) -> Option<(bool, char, usize)> {
    match *descr.as_bytes() {
        [order @ (b'<' | b'>' | b'='), b'c', b'8'] => Some((order == b'>', 'c', 8)),
        [order @ (b'<' | b'>' | b'='), b'c', b'1', b'6'] => Some((order == b'>', 'c', 16)),
        [order @ (b'<' | b'>' | b'|' | b'='), kind, width] => {
            let known = matches!(
                (kind, width),
                (b'b' | b'i' | b'u', b'1') | (b'i' | b'u' | b'f', b'2' | b'4' | b'8')
            );
            known.then(|| (order == b'>', kind.into(), (width - b'0').into()))
        }
        _ => None,
    }
}
