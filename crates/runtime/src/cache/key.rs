//! All that decides which machine code XLA makes of a module.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::sync::LazyLock;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use sha2::{Digest, Sha256};

use crate::CompileOptions;

/// Changes with the format of an entry.
const FORMAT: &str = "2";

/// The fields that lead from a module to an instruction's metadata.
const TO_METADATA: [u32; 3] = [3, 2, 7];

#[derive(Debug, PartialEq)]
pub(crate) struct Key(String);

impl Key {
    /// `None` if the result must not be cached: this machine's processor is not known, or XLA has
    /// been asked to dump what it compiles.
    pub fn new(compiler: &str, module: &[u8], options: &CompileOptions) -> Option<Self> {
        static PROCESSOR: LazyLock<Option<String>> = LazyLock::new(processor);
        let flags = ["XLA_FLAGS", "LIBTPU_INIT_ARGS"].map(std::env::var_os);
        let settings = format!(
            "{:?}",
            (FORMAT, compiler, PROCESSOR.as_ref()?, flags, options)
        );
        if settings.contains("xla_dump") {
            return None;
        }
        let mut hash = Sha256::new().chain_update(settings);
        add_without(&mut hash, module, &TO_METADATA)?;
        Some(Self(format!("{:x}", hash.finalize())))
    }

    /// Of a module alone, and so the same on every machine.
    pub fn of_module(module: &[u8]) -> Self {
        let mut hash = Sha256::new();
        add_without(&mut hash, module, &TO_METADATA);
        Self(format!("{:x}", hash.finalize()))
    }

    pub fn name(&self) -> &str {
        &self.0
    }
}

/// Hashes a protobuf message without the field that `path` leads to. So a program is still found
/// after an edit that only moves its source lines.
fn add_without(hash: &mut Sha256, mut message: &[u8], path: &[u32]) -> Option<()> {
    while !message.is_empty() {
        let start = message;
        let (tag, wire) = decode_key(&mut message).ok()?;
        if tag == path[0] && wire == WireType::LengthDelimited {
            let length = decode_varint(&mut message).ok()?.try_into().ok()?;
            let inner = message.split_off(..length)?;
            if path.len() > 1 {
                // No field has the number 0, so these cannot be taken for one.
                hash.update([0]);
                add_without(hash, inner, &path[1..])?;
                hash.update([1]);
            }
        } else {
            skip_field(wire, tag, &mut message, DecodeContext::default()).ok()?;
            hash.update(&start[..start.len() - message.len()]);
        }
    }
    Some(())
}

/// The model and features that XLA makes code for, and the cores that it divides work among.
fn processor() -> Option<String> {
    let names = [
        "vendor_id",
        "cpu family",
        "model",
        "flags",
        "CPU part",
        "Features",
    ];
    let lines = BufReader::new(File::open("/proc/cpuinfo").ok()?)
        .lines()
        .map_while(Result::ok);
    let first = lines.take_while(|line| !line.is_empty());
    let kept: String = first
        .filter(|line| names.iter().any(|name| line.starts_with(name)))
        .collect();
    (!kept.is_empty()).then(|| format!("{kept} {:?}", std::thread::available_parallelism().ok()))
}
