//! traxel's own files: safetensors whose metadata has a format, a version, one text and a checksum.

use std::collections::BTreeMap;
use std::io::{Read, Seek};

use crc32fast::Hasher;
use traxel_base::files::Sink;
use traxel_tracer::{Error, ErrorKind, Result, Tensor};

use super::write::Contents;
use super::{Named, Stored, placed};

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

    /// `inspect` sees each part of each tensor.
    pub fn write(
        &self,
        sink: &mut Sink,
        (text, tensors): (&str, &Named),
        mut inspect: impl FnMut(&str, &Tensor, &[u8]),
    ) -> Result<()> {
        let contents = Contents::of(tensors)?;
        let mut sums = Sums::new();
        let texts = |sums: &Sums| {
            let texts = [
                ("format", self.name.to_owned()),
                ("version", self.version.to_string()),
                ("crc32", checksum(self.version, text, tensors, sums)),
                (self.text, text.to_owned()),
            ];
            Some(texts.map(|(key, value)| (key.into(), value)).into())
        };
        contents.header(sink, texts(&sums))?;
        contents.tensors(sink, |name, leaf, part| {
            sums.entry(name.into()).or_default().update(part);
            inspect(name, leaf, part);
        })?;
        contents.header(sink, texts(&sums))
    }

    /// The text and the tensors, each sharded as its namesake in `like`. A later version is
    /// [`ErrorKind::Unsupported`].
    pub fn decode(
        &self,
        file: &mut Stored<impl Read + Seek>,
        like: &Named,
    ) -> Result<(String, Named)> {
        let file = file.for_leaves(like.values());
        self.decode_with(file, |name, tensor| placed(tensor, like.get(name)))
    }

    /// The text, once the checksum has been compared. Only one tensor is in memory at a time.
    pub fn verify(&self, file: &mut Stored<impl Read + Seek>) -> Result<String> {
        let forget = |_: &str, x: Tensor| Ok(Tensor::placeholder(x.shape(), x.dtype()));
        Ok(self.decode_with(file, forget)?.0)
    }

    /// The text, and what `keep` makes of each tensor.
    fn decode_with(
        &self,
        file: &mut Stored<impl Read + Seek>,
        keep: impl Fn(&str, Tensor) -> Result<Tensor>,
    ) -> Result<(String, Named)> {
        let Self {
            noun,
            version: known,
            ..
        } = *self;
        if !self.is_in(file) {
            return Err(file
                .error(format!("is no {noun}"))
                .help("name one that traxel wrote"));
        }
        let [version, text, sum] =
            ["version", self.text, "crc32"].map(|key| file.metadata(key).unwrap_or("").to_owned());
        let mut tensors = Named::new();
        let mut sums = Sums::new();
        for name in file.types().into_keys() {
            let tensor = file.read(&name)?;
            tensor.read_in_parts(|part| sums.entry(name.clone()).or_default().update(part))?;
            let tensor = keep(&name, tensor)?;
            tensors.insert(name, tensor);
        }
        let matches = |version| checksum(version, &text, &tensors, &sums) == sum;
        match version.parse::<u32>() {
            Ok(version) if version <= known && matches(version) => Ok((text, tensors)),
            // A version that was damaged into a later one would still have a known one's checksum.
            Ok(version) if version > known && !(1..=known).any(matches) => {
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

/// The checksum of each tensor's bytes.
type Sums = BTreeMap<String, Hasher>;

fn checksum(version: u32, text: &str, tensors: &Named, sums: &Sums) -> String {
    let mut sum = Hasher::new();
    sum.update(format!("{version}{text}").as_bytes());
    for (name, tensor) in tensors {
        sum.update(format!("{name}{}{:?}", tensor.dtype(), &tensor.shape()[..]).as_bytes());
        sums.get(name).into_iter().for_each(|own| sum.combine(own));
    }
    format!("{:08x}", sum.finalize())
}
