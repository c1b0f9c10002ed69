//! The options that XLA's compiler for CUDA needs on this machine. They decide nothing that the
//! compile cache's key does not already cover.

use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use traxel_base::foreign_variable;

use super::releases::Release;
use crate::cache::Cache;
use crate::plugin::library::Api;
use crate::{CompileOptions, OptionValue, Result, log};

/// The first minor version of PJRT's API whose plugin has the second name for the folder of
/// timings.
const RENAMED_IN: i32 = 118;

pub struct Compiler {
    /// NVIDIA's wheel with `ptxas`. Unless it is named, XLA prefers any on `PATH` or in
    /// `/usr/local/cuda`, and one that is too old ends the process.
    toolkit: Option<PathBuf>,
    /// Where XLA keeps which kernel was fastest for each op, and its option for that.
    timings: Option<(&'static str, PathBuf)>,
}

impl Compiler {
    /// For a GPU that is only described, on which nothing is timed.
    pub fn new(plugin: &Path) -> Self {
        let toolkit = Release::of(plugin).and_then(|release| release.toolkit(plugin));
        Self {
            toolkit,
            timings: None,
        }
    }

    /// Keeps the timings beside the compile cache, so that an edit to a model tunes only the ops
    /// that it changed. `identity` tells plugins, GPUs and libraries apart.
    pub fn keeping_timings(self, api: Api, identity: &str) -> Result<Self> {
        let option = match api.minor_version() {
            RENAMED_IN.. => "xla_autotune_cache_dir",
            _ => "xla_gpu_per_fusion_autotune_cache_dir",
        };
        let name = format!("{:.16x}", Sha256::digest(identity));
        let folder = Cache::from_environment()?.and_then(|cache| cache.folder_for_timings(&name));
        Ok(Self {
            timings: folder.map(|folder| (option, folder)),
            ..self
        })
    }

    pub fn compile<T>(
        &self,
        options: &CompileOptions,
        compile: impl Fn(&CompileOptions) -> Result<T>,
    ) -> Result<T> {
        let mut options = options.clone();
        if let Some(toolkit) = &self.toolkit {
            options = with_folder(options, "xla_gpu_cuda_data_dir", toolkit);
        }
        if options.hosts == 1 {
            // XLA would wait for the job's other processes, which need not compile this program.
            options = options.apart();
        }
        // Timings would undo determinism. Ranks that share their tuning must all tune the same ops.
        let is_deterministic =
            options.xla_options.get("xla_gpu_deterministic_ops") == Some(&OptionValue::Bool(true));
        let timings = self
            .timings
            .as_ref()
            .filter(|_| !is_deterministic && options.hosts == 1);
        let Some((option, folder)) = timings else {
            return with_retry(&options, &compile);
        };
        with_retry(&with_folder(options.clone(), option, folder), &compile).or_else(|error| {
            // XLA fails on an entry that it cannot read or write.
            log(format_args!(
                "a program is compiled again, without kept timings: {error}"
            ));
            with_retry(&options, &compile)
        })
    }
}

/// Sets an option, unless the user has.
fn with_folder(options: CompileOptions, name: &str, folder: &Path) -> CompileOptions {
    let is_flagged =
        foreign_variable("XLA_FLAGS").is_some_and(|it| it.to_string_lossy().contains(name));
    match folder.to_str() {
        Some(folder) if !is_flagged && !options.xla_options.contains_key(name) => {
            options.xla_option(name, folder)
        }
        _ => options,
    }
}

/// XLA makes a Triton kernel of what looks like a softmax, and cannot always compile it if it joins
/// arrays. Such a program is compiled again without those kernels.
fn with_retry<T>(
    options: &CompileOptions,
    compile: &impl Fn(&CompileOptions) -> Result<T>,
) -> Result<T> {
    match compile(options) {
        // That is how MLIR reports a kernel that is not well formed.
        Err(error) if error.to_string().contains("error: loc(") => {
            log(format_args!(
                "a program is compiled again, without Triton's softmax"
            ));
            compile(
                &options
                    .clone()
                    .listing("xla_disable_hlo_passes", "triton-softmax-rewriter"),
            )
        }
        outcome => outcome,
    }
}
