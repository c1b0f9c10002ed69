//! Reads the files that XLA dumps while it compiles: the one view inside that both drivers offer.

use std::fs;

use tempfile::TempDir;

use crate::error::{unwritable, xla_failed};
use crate::{CompileOptions, Result};

/// A temporary folder for one compilation's dump.
pub(crate) struct Dump(TempDir);

impl Dump {
    pub fn new() -> Result<Self> {
        let folder = TempDir::with_prefix("traxel-dump-");
        folder.map(Self).map_err(|error| unwritable(&std::env::temp_dir(), error, "TMPDIR"))
    }

    /// `options`, with the dump sent here.
    pub fn capture(&self, options: &CompileOptions) -> CompileOptions {
        options
            .clone()
            .xla_option("xla_dump_to", self.0.path().to_string_lossy().as_ref())
            .xla_option("xla_dump_hlo_as_text", true)
    }

    pub fn optimized_hlo(&self) -> Result<String> {
        self.read("after_optimizations.txt").ok_or_else(|| {
            let cause = "it dumped none; XLA_FLAGS may be filtering its dumps";
            xla_failed("show the optimised module", cause)
        })
    }

    /// The file whose name ends in `suffix`. A GPU's autotuner dumps modules of its own, but they
    /// are numbered after ours.
    pub fn read(&self, suffix: &str) -> Option<String> {
        let paths = fs::read_dir(self.0.path()).ok()?.flatten().map(|entry| entry.path());
        let path = paths.filter(|path| path.to_string_lossy().ends_with(suffix)).min()?;
        fs::read_to_string(path).ok()
    }
}
