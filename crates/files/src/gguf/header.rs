//! The start of a GGUF file: its metadata, and where each tensor is.

use std::collections::BTreeMap;
use std::io::{self, Read};

use serde_json::{Map, Value};

pub(super) const MAGIC: &[u8; 4] = b"GGUF";
const DEFAULT_ALIGNMENT: u64 = 32;
/// Far above any real file's, and small enough to hold.
const MOST_BYTES: u64 = 100 << 20;
const MOST_VALUES: u64 = 1 << 23;
const MOST_AXES: u32 = 4;

pub(super) struct Header {
    pub metadata: Map<String, Value>,
    pub tensors: BTreeMap<String, Entry>,
    /// Where the tensors' offsets count from.
    pub data_start: u64,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    /// From the outermost axis in, as traxel has shapes.
    pub shape: Vec<usize>,
    /// GGML's number for its type.
    pub kind: u32,
    pub offset: u64,
}

struct Parser<R> {
    source: io::Take<R>,
    values_left: u64,
}

fn malformed(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

impl Header {
    pub fn read(source: impl Read) -> io::Result<Header> {
        let mut parser = Parser {
            source: source.take(MOST_BYTES),
            values_left: MOST_VALUES,
        };
        Header::parse(&mut parser).map_err(|cause| match parser.source.limit() {
            0 => malformed("its header goes on past the limit of 100 MiB"),
            _ => cause,
        })
    }

    fn parse(parser: &mut Parser<impl Read>) -> io::Result<Header> {
        if parser.bytes()? != *MAGIC {
            return Err(malformed("it does not start with `GGUF`"));
        }
        let version = parser.u32()?;
        if !matches!(version, 2 | 3) {
            let problem = format!("its version is {version}, and not 2 or 3");
            return Err(io::Error::new(io::ErrorKind::Unsupported, problem));
        }
        let tensor_count = parser.count()?;
        let mut metadata = Map::new();
        for _ in 0..parser.count()? {
            let key = parser.text()?;
            let kind = parser.u32()?;
            metadata.insert(key, parser.value(kind)?);
        }
        let mut tensors = BTreeMap::new();
        for _ in 0..tensor_count {
            let name = parser.text()?;
            if tensors.insert(name.clone(), parser.entry()?).is_some() {
                return Err(malformed(format!("it has `{name}` twice")));
            }
        }
        let alignment = metadata.get("general.alignment").and_then(Value::as_u64);
        let length = MOST_BYTES - parser.source.limit();
        let data_start = length.checked_next_multiple_of(alignment.unwrap_or(DEFAULT_ALIGNMENT));
        Ok(Header {
            metadata,
            tensors,
            data_start: data_start.ok_or_else(|| malformed("its alignment is impossible"))?,
        })
    }
}

impl<R: Read> Parser<R> {
    fn bytes<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.source.read_exact(&mut bytes).map(|()| bytes)
    }

    fn u32(&mut self) -> io::Result<u32> {
        self.bytes().map(u32::from_le_bytes)
    }

    fn u64(&mut self) -> io::Result<u64> {
        self.bytes().map(u64::from_le_bytes)
    }

    /// The length of a list, which counts towards the limit of values.
    fn count(&mut self) -> io::Result<u64> {
        let count = self.u64()?;
        let left = self.values_left.checked_sub(count);
        self.values_left = left.ok_or_else(|| malformed("its header has too many values"))?;
        Ok(count)
    }

    fn text(&mut self) -> io::Result<String> {
        let length = self.u64()?;
        let mut bytes = Vec::new();
        self.source.by_ref().take(length).read_to_end(&mut bytes)?;
        match bytes.len() as u64 == length {
            true => Ok(String::from_utf8_lossy(&bytes).into()),
            false => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    }

    fn value(&mut self, kind: u32) -> io::Result<Value> {
        const LIST: u32 = 9;
        if kind != LIST {
            return self.scalar(kind);
        }
        let kind = self.u32()?;
        (0..self.count()?).map(|_| self.scalar(kind)).collect()
    }

    fn scalar(&mut self, kind: u32) -> io::Result<Value> {
        Ok(match kind {
            0 => u8::from_le_bytes(self.bytes()?).into(),
            1 => i8::from_le_bytes(self.bytes()?).into(),
            2 => u16::from_le_bytes(self.bytes()?).into(),
            3 => i16::from_le_bytes(self.bytes()?).into(),
            4 => self.u32()?.into(),
            5 => i32::from_le_bytes(self.bytes()?).into(),
            6 => f32::from_le_bytes(self.bytes()?).into(),
            7 => (self.bytes()? != [0]).into(),
            8 => self.text()?.into(),
            10 => self.u64()?.into(),
            11 => i64::from_le_bytes(self.bytes()?).into(),
            12 => f64::from_le_bytes(self.bytes()?).into(),
            _ => return Err(malformed(format!("a value has the unknown type {kind}"))),
        })
    }

    fn entry(&mut self) -> io::Result<Entry> {
        let rank = self.u32()?;
        if rank > MOST_AXES {
            return Err(malformed(format!("a tensor has {rank} axes")));
        }
        let mut shape = Vec::new();
        for _ in 0..rank {
            shape.insert(0, usize::try_from(self.u64()?).unwrap_or(usize::MAX));
        }
        Ok(Entry {
            shape,
            kind: self.u32()?,
            offset: self.u64()?,
        })
    }
}
