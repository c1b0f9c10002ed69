//! Opens a file that may be gzipped. Its first bytes decide, because browsers often unpack a
//! download and leave `.gz` on its name.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;

use crate::Result;
use crate::error::read_failed;

const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Deflate spends at least 2 bits on a match, which gives at most 258 bytes.
pub(crate) const MOST_DEFLATE_EXPANDS: u64 = 258 * 4;

/// A file's contents, unpacked if need be.
pub(crate) struct Input {
    pub reader: Box<dyn Read>,
    pub gzipped: bool,
    pub bytes_on_disk: u64,
}

impl Input {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || -> io::Result<Self> {
            let file = File::open(path)?;
            let bytes_on_disk = file.metadata()?.len();
            let mut file = BufReader::with_capacity(1 << 16, file);
            let gzipped = file.fill_buf()?.starts_with(&GZIP_MAGIC);
            let reader: Box<dyn Read> = if gzipped {
                Box::new(MultiGzDecoder::new(file))
            } else {
                Box::new(file)
            };
            Ok(Self {
                reader,
                gzipped,
                bytes_on_disk,
            })
        };
        open().map_err(|cause| read_failed(path, cause))
    }
}

/// Reads up to `limit` bytes, and fewer if the input ends first.
///
/// The buffer grows as bytes arrive, so a limit from a false header reserves nothing.
pub(crate) fn read_up_to(reader: impl Read, limit: u64, path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match reader.take(limit).read_to_end(&mut bytes) {
        // Callers report an early end themselves, as they know how much was due.
        Err(cause) if cause.kind() != io::ErrorKind::UnexpectedEof => Err(read_failed(path, cause)),
        _ => {
            bytes.shrink_to_fit();
            Ok(bytes)
        }
    }
}
