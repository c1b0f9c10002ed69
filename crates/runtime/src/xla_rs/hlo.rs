//! XLA's own parser and printer for HLO, which only this driver can reach.

use prost::Message;
use xla::HloModuleProto;

use super::{failed, flags, silence_info_lines};
use crate::Result;

/// Parses HLO text into a serialised `HloModuleProto`, ready for [`Client::compile`].
///
/// [`Client::compile`]: crate::Client::compile
pub fn hlo_text_to_proto(text: &str) -> Result<Vec<u8>> {
    silence_info_lines();
    flags::unchanged(|| HloModuleProto::parse_and_return_unverified_module(text.as_bytes()))
        .and_then(|module| module.to_bytes())
        .map_err(failed("parse the HLO text"))
}

/// HLO text as XLA prints it. It equals [`canonical_hlo_from_proto`] of the same module.
pub fn canonical_hlo_from_text(text: &str) -> Result<String> {
    canonical_hlo_from_proto(&hlo_text_to_proto(text)?)
}

/// A serialised `HloModuleProto` as XLA prints it, with its names and metadata.
pub fn canonical_hlo_from_proto(module: &[u8]) -> Result<String> {
    silence_info_lines();
    flags::unchanged(|| {
        parse(module)?
            .to_string()
            .map_err(failed("print the module"))
    })
}

/// The `xla` crate guesses what its input is, and first tries an `HloSnapshot`, which a bare module
/// can pass for by accident. So it is given one: a module is field 1 of the snapshot's field 1.
pub(super) fn parse(module: &[u8]) -> Result<HloModuleProto> {
    #[derive(Message)]
    struct Wrapper(#[prost(bytes = "vec", tag = "1")] Vec<u8>);

    let snapshot = Wrapper(Wrapper(module.to_vec()).encode_to_vec()).encode_to_vec();
    HloModuleProto::parse_proto(&snapshot, true).map_err(failed("read the module"))
}
