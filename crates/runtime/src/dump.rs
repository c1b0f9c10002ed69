//! Reads the files that XLA dumps while it compiles: the one view inside that both drivers offer.

use std::fs;
use std::path::PathBuf;

use tempfile::TempDir;
use traxel_hlo::{HloModuleProto, HloProto, Message};

use crate::error::{unwritable, xla_failed};
use crate::{CompileOptions, Error, Result};

/// A temporary folder for one compilation's dump.
pub(crate) struct Dump(TempDir);

impl Dump {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("traxel-dump-");
        folder
            .map(Self)
            .map_err(|error| unwritable(&std::env::temp_dir(), error, "TMPDIR"))
    }

    /// `options`, with the dump sent here as text.
    pub fn capture(&self, options: &CompileOptions) -> CompileOptions {
        self.send_here(options)
            .xla_option("xla_dump_hlo_as_text", true)
    }

    /// `options`, with the dump sent here as protobuf messages.
    pub fn capture_proto(&self, options: &CompileOptions) -> CompileOptions {
        self.send_here(options)
            .xla_option("xla_dump_hlo_as_proto", true)
    }

    fn send_here(&self, options: &CompileOptions) -> CompileOptions {
        options
            .clone()
            .xla_option("xla_dump_to", self.0.path().to_string_lossy().as_ref())
    }

    /// The optimised module, after a compilation with the options from [`Dump::capture`].
    pub fn optimized_hlo(&self) -> Result<String> {
        self.read("after_optimizations.txt")
            .ok_or_else(|| not_shown(NONE_DUMPED))
    }

    /// The optimised module, after a compilation with the options from [`Dump::capture_proto`].
    pub fn optimized_module(&self) -> Result<HloModuleProto> {
        let path = self
            .find("after_optimizations.hlo.pb")
            .ok_or_else(|| not_shown(NONE_DUMPED))?;
        let bytes = fs::read(path).map_err(not_shown)?;
        let dumped = HloProto::decode(&bytes[..]).map_err(not_shown)?;
        dumped
            .hlo_module
            .ok_or_else(|| not_shown("its dump is empty"))
    }

    /// The text of the file whose name ends in `suffix`.
    pub fn read(&self, suffix: &str) -> Option<String> {
        fs::read_to_string(self.find(suffix)?).ok()
    }

    /// The file whose name ends in `suffix`. A GPU's autotuner dumps modules of its own, but they
    /// are numbered after ours.
    fn find(&self, suffix: &str) -> Option<PathBuf> {
        let paths = fs::read_dir(self.0.path())
            .ok()?
            .flatten()
            .map(|entry| entry.path());
        paths
            .filter(|path| path.to_string_lossy().ends_with(suffix))
            .min()
    }
}

const NONE_DUMPED: &str = "it dumped none; XLA_FLAGS may be filtering its dumps";

fn not_shown(cause: impl std::fmt::Display) -> Error {
    xla_failed("show the optimised module", cause)
}
