//! traxel's own files: safetensors whose metadata has a format, a version, one text and a checksum.

use std::io::{Read, Seek};

use traxel_tracer::{Error, ErrorKind, Result};

use super::{Named, Stored, encode};

pub(crate) struct Format {
    pub name: &'static str,
    /// What messages call such a file.
    pub noun: &'static str,
    /// The one that is written. Those before it are read too.
    pub version: u32,
    /// The key of its text.
    pub text: &'static str,
}

impl Format {
    pub fn is_in(&self, file: &Stored<impl Read + Seek>) -> bool {
        file.metadata("format") == Some(self.name)
    }

    pub fn encode(&self, text: &str, tensors: &Named) -> Result<Vec<u8>> {
        let metadata = [
            ("format", self.name.to_owned()),
            ("version", self.version.to_string()),
            ("crc32", checksum(self.version, text, tensors)?),
            (self.text, text.to_owned()),
        ];
        encode(tensors, Some(metadata.map(|(key, value)| (key.into(), value)).into()))
    }

    /// The text and the tensors. A later version is [`ErrorKind::Unsupported`].
    pub fn decode(&self, file: &mut Stored<impl Read + Seek>) -> Result<(String, Named)> {
        let Self { noun, version: known, .. } = *self;
        if !self.is_in(file) {
            return Err(file.error(format!("is no {noun}")).help("name one that traxel wrote"));
        }
        let [version, text, sum] =
            ["version", self.text, "crc32"].map(|key| file.metadata(key).unwrap_or("").to_owned());
        let tensors = file.read_all()?;
        let matches = |version| checksum(version, &text, &tensors).map(|found| found == sum);
        match version.parse::<u32>() {
            Ok(version) if version <= known && matches(version)? => Ok((text, tensors)),
            // A version that was damaged into a later one would still have a known one's checksum.
            Ok(version)
                if version > known && !(1..=known).any(|it| matches(it).unwrap_or(false)) =>
            {
                let title = format!(
                    "this {noun} has format version {version}, which is later than {known}"
                );
                Err(Error::new(ErrorKind::Unsupported, title).help("use a later release of traxel"))
            }
            _ => Err(file
                .error(format!("is a damaged {noun}"))
                .note("its contents do not match its checksum")
                .help("use another copy, or an earlier one")),
        }
    }
}

fn checksum(version: u32, text: &str, tensors: &Named) -> Result<String> {
    let mut sum = crc32fast::Hasher::new();
    sum.update(format!("{version}{text}").as_bytes());
    for (name, tensor) in tensors {
        sum.update(format!("{name}{}{:?}", tensor.dtype(), &tensor.shape()[..]).as_bytes());
        sum.update(&tensor.to_bytes()?);
    }
    Ok(format!("{:08x}", sum.finalize()))
}
