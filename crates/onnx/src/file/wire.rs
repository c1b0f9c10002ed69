//! Protocol buffers' wire format, read from a file.
//!
//! A field's bytes stay in the file until they are asked for, so weights are never held twice. What
//! is kept is counted, since two bytes of a file can stand for a whole node.

use super::{bad_file, damaged};
use std::fs::File;
use std::io::{self, BufReader, Read};
use traxel_base::{Error, ErrorKind, Result, show_bytes};

/// The most memory that a model may take apart from its tensors.
const MOST_STRUCTURE: u64 = 256 << 20;

/// What any field counts as, so that the limit bounds the time too.
const FIELD_COST: u64 = 32;

/// How deep messages may nest. Each subgraph takes three levels.
const MOST_DEPTH: usize = 64;

/// Some bytes of a file.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub start: u64,
    pub length: u64,
}

/// A field's value, before its meaning is known.
#[derive(Clone, Copy, Debug)]
pub enum Field {
    Varint(u64),
    Fixed32(u32),
    Fixed64(u64),
    Bytes(Extent),
}

impl Field {
    pub fn int(self) -> Result<i64> {
        match self {
            Field::Varint(value) => Ok(value as i64),
            _ => Err(wrong_kind()),
        }
    }

    pub fn float(self) -> Result<f32> {
        match self {
            Field::Fixed32(bits) => Ok(f32::from_bits(bits)),
            _ => Err(wrong_kind()),
        }
    }

    pub fn extent(self) -> Result<Extent> {
        match self {
            Field::Bytes(extent) => Ok(extent),
            _ => Err(wrong_kind()),
        }
    }
}

fn wrong_kind() -> Error {
    damaged("a field holds the wrong kind of value")
}

fn cut_short() -> Error {
    damaged("it ends in the middle of a field")
}

pub fn failed_read(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => cut_short(),
        _ => Error::new(ErrorKind::Io, format!("cannot read the model: {cause}")),
    }
}

pub struct Reader {
    file: BufReader<File>,
    position: u64,
    depth: usize,
    kept: u64,
}

impl Reader {
    pub fn new(file: File) -> Reader {
        Reader {
            file: BufReader::new(file),
            position: 0,
            depth: 0,
            kept: 0,
        }
    }

    /// Makes a message by giving `take` each of its fields, with that field's number.
    pub fn message<M: Default>(
        &mut self,
        field: Field,
        mut take: impl FnMut(&mut Reader, &mut M, u64, Field) -> Result<()>,
    ) -> Result<M> {
        let Extent { start, length } = field.extent()?;
        self.keep(size_of::<M>() as u64)?;
        if self.depth == MOST_DEPTH {
            return Err(damaged("its graphs are nested too deeply"));
        }
        self.depth += 1;
        let mut message = M::default();
        let end = start + length;
        let mut next = start;
        while next < end {
            self.keep(FIELD_COST)?;
            self.seek(next)?;
            let key = self.varint()?;
            let field = self.field(key)?;
            next = match field {
                Field::Bytes(extent) => extent.start.saturating_add(extent.length),
                _ => self.position,
            };
            if next > end {
                return Err(cut_short());
            }
            take(self, &mut message, key >> 3, field)?;
        }
        self.depth -= 1;
        Ok(message)
    }

    fn field(&mut self, key: u64) -> Result<Field> {
        Ok(match key & 7 {
            _ if key >> 3 == 0 => return Err(damaged("a field has no number")),
            0 => Field::Varint(self.varint()?),
            1 => Field::Fixed64(u64::from_le_bytes(self.array()?)),
            2 => Field::Bytes(Extent {
                length: self.varint()?,
                start: self.position,
            }),
            5 => Field::Fixed32(u32::from_le_bytes(self.array()?)),
            _ => return Err(damaged("it is not a protocol buffer")),
        })
    }

    pub fn text(&mut self, field: Field) -> Result<String> {
        let bytes = self.bytes(field.extent()?)?;
        String::from_utf8(bytes).map_err(|_| damaged("a name is not UTF-8"))
    }

    /// Adds a repeated field's one integer, or all its packed ones.
    pub fn ints(&mut self, field: Field, list: &mut Vec<i64>) -> Result<()> {
        if let Field::Bytes(extent) = field {
            self.keep(extent.length * size_of::<i64>() as u64)?;
        }
        self.each_varint(field, |value| {
            list.push(value as i64);
            Ok(())
        })
    }

    /// Adds a repeated field's one float, or all its packed ones.
    pub fn floats(&mut self, field: Field, list: &mut Vec<f32>) -> Result<()> {
        let Field::Bytes(extent) = field else {
            list.push(field.float()?);
            return Ok(());
        };
        let bytes = self.bytes(extent)?;
        let (floats, []) = bytes.as_chunks() else {
            return Err(cut_short());
        };
        list.extend(floats.iter().copied().map(f32::from_le_bytes));
        Ok(())
    }

    /// Gives `take` a field's one integer, or all its packed ones.
    pub fn each_varint(
        &mut self,
        field: Field,
        mut take: impl FnMut(u64) -> Result<()>,
    ) -> Result<()> {
        let Field::Bytes(Extent { start, length }) = field else {
            return take(field.int()? as u64);
        };
        self.seek(start)?;
        while self.position < start + length {
            take(self.varint()?)?;
        }
        if self.position > start + length {
            return Err(cut_short());
        }
        Ok(())
    }

    /// Fills `bytes` from this position on.
    pub fn read_at(&mut self, start: u64, bytes: &mut [u8]) -> Result<()> {
        self.seek(start)?;
        self.position += bytes.len() as u64;
        self.file.read_exact(bytes).map_err(failed_read)
    }

    pub fn bytes(&mut self, extent: Extent) -> Result<Vec<u8>> {
        self.keep(extent.length)?;
        let mut bytes = vec![0; extent.length as usize];
        self.read_at(extent.start, &mut bytes)?;
        Ok(bytes)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let mut bytes = [0; N];
        self.read_at(self.position, &mut bytes)?;
        Ok(bytes)
    }

    fn varint(&mut self) -> Result<u64> {
        let mut value = 0;
        for shift in (0..u64::BITS).step_by(7) {
            let [byte] = self.array()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(damaged("a number has more than 64 bits"))
    }

    fn seek(&mut self, position: u64) -> Result<()> {
        let distance = position as i64 - self.position as i64;
        self.position = position;
        self.file.seek_relative(distance).map_err(failed_read)
    }

    fn keep(&mut self, bytes: u64) -> Result<()> {
        self.kept += bytes;
        if self.kept <= MOST_STRUCTURE {
            return Ok(());
        }
        let limit = show_bytes(MOST_STRUCTURE);
        Err(bad_file(format!(
            "its graph takes more than {limit}, apart from its tensors"
        ))
        .help("export it with loops that are not unrolled, or in several parts"))
    }
}
