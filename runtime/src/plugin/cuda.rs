//! Which CUDA plugin suits this machine, what it needs there, and which GPUs a process opens.

#![allow(unsafe_code)]

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::Library;

use super::accelerators::{CUDA_12, CUDA_13, Maker, no_device};
use super::library::check_whole;
use super::named_values::Value;
use crate::gpu::MEMORY_SHARE;
use crate::home::variable;
use crate::nvidia::Driver;
use crate::peers::PEERS;
use crate::{CompileOptions, Error, Platform, Result, log};

/// The option by which a client knows that it has peers.
pub(super) const NODE: &str = "node_id";

/// A major version of CUDA.
struct Release {
    major: i32,
    maker: &'static Maker,
    /// NVIDIA's name for the oldest driver that runs it, and its oldest compute capability.
    least: (u32, [i32; 2]),
    /// What every client loads: its folder below `nvidia` in site-packages, name, and package.
    libraries: [(&'static str, &'static str, &'static str); 4],
}

/// The newer comes first. cuDNN finds NVRTC only if that is already loaded.
const RELEASES: [Release; 2] = [
    Release {
        major: 13,
        maker: &CUDA_13,
        least: (580, [7, 5]),
        libraries: [
            ("cu13", "libcudart.so.13", "nvidia-cuda-runtime"),
            ("cu13", "libnvrtc.so.13", "nvidia-cuda-nvrtc"),
            ("cu13", "libcublas.so.13", "nvidia-cublas"),
            ("cudnn", "libcudnn.so.9", "nvidia-cudnn-cu13"),
        ],
    },
    Release {
        major: 12,
        maker: &CUDA_12,
        least: (525, [5, 2]),
        libraries: [
            ("cuda_runtime", "libcudart.so.12", "nvidia-cuda-runtime-cu12"),
            ("cuda_nvrtc", "libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12"),
            ("cublas", "libcublas.so.12", "nvidia-cublas-cu12"),
            ("cudnn", "libcudnn.so.9", "nvidia-cudnn-cu12"),
        ],
    },
];

impl Release {
    /// With no driver there is nothing to go by, so any release passes.
    fn check(&self) -> Result<()> {
        let (Some(driver), Self { major, least: (name, capability), .. }) = (Driver::get(), self)
        else {
            return Ok(());
        };
        let or_older = |fix: String| match major {
            12 => fix,
            _ => fix + ", or run `traxel plugin install cuda`, which picks a plugin that suits",
        };
        if driver.version < 1000 * major {
            let found = format!("{}.{}", driver.version / 1000, driver.version % 1000 / 10);
            return Err(Error::unavailable(
                format!("NVIDIA's driver is too old: it runs CUDA {found}, and not {major}"),
                or_older(format!("update the driver to version {name} or later")),
            ));
        }
        match driver.gpus().into_iter().flatten().min().filter(|found| found < capability) {
            Some([first, second]) => Err(Error::unavailable(
                format!("CUDA {major} does not run a GPU of compute capability {first}.{second}"),
                or_older("hide that GPU with CUDA_VISIBLE_DEVICES".into()),
            )),
            None => Ok(()),
        }
    }

    /// Loads each library from NVIDIA's wheels beside the plugin, or else from the system.
    fn load_libraries(&self, plugin: &Path) -> Result<()> {
        self.libraries.iter().try_for_each(|(folder, name, package)| {
            let beside = plugin.with_file_name(format!("../../nvidia/{folder}/lib/{name}"));
            let whole = check_whole(&beside).map(|_| beside);
            // SAFETY: the plugin, whose code is already running, would load the same library.
            let library = unsafe {
                whole
                    .ok()
                    .and_then(|it| Library::new(it).ok())
                    .map_or_else(|| Library::new(*name), Ok)
            };
            library.map(std::mem::forget).map_err(|_| {
                Error::unavailable(
                    format!("{} needs {name}, which cannot be loaded", plugin.display()),
                    format!(
                        "run `traxel plugin install cuda`; or install `{package}` with pip beside \
                         the plugin, or add the library's folder to LD_LIBRARY_PATH"
                    ),
                )
            })
        })
    }
}

/// What to install: the newest release that the driver and the GPUs can run.
pub(super) fn maker() -> Result<&'static Maker> {
    let [newer, older] = &RELEASES;
    newer.check().map(|()| newer.maker).or_else(|_| older.check().map(|()| older.maker))
}

/// The best plugin in traxel's home.
pub(super) fn installed_in(home: &Path) -> Option<PathBuf> {
    RELEASES.iter().find_map(|it| it.maker.installed_in(home).filter(|_| it.check().is_ok()))
}

/// The best plugin of a JAX that Python would import. If none suits, [`client_options`] says why.
pub(super) fn of_jax() -> Option<PathBuf> {
    // The first entry is the working directory, whose files nobody has chosen to run.
    let arguments = ["-c", "import sys; print(*sys.path[1:], sep='\\n')"];
    let output = Command::new("python3").args(arguments).stdin(Stdio::null()).output().ok()?;
    let folders = String::from_utf8_lossy(&output.stdout);
    let found = RELEASES.iter().flat_map(|release| {
        let paths = folders.lines().map(|folder| Path::new(folder).join(release.maker.library));
        paths.filter(|path| path.is_file()).map(move |path| (release, path))
    });
    found.min_by_key(|(release, _)| release.check().is_err()).map(|(_, path)| path)
}

/// Checks that `plugin` can start a client, since its own errors name no fix.
pub(super) fn client_options(plugin: &Path, all_gpus: bool) -> Result<Vec<(&'static str, Value)>> {
    let missing = |cause: &str| no_device(Platform::Cuda, cause);
    let driver = Driver::get().ok_or_else(|| missing("NVIDIA's driver is not installed"))?;
    let count = match driver.gpus() {
        Ok(gpus) if !gpus.is_empty() => gpus.len(),
        Ok(_) | Err(100) => return Err(missing("the driver sees none")),
        Err(number) => return Err(missing(&format!("the driver fails with CUDA error {number}"))),
    };
    if let Some(release) = RELEASES.iter().find(|it| plugin.ends_with(it.maker.library)) {
        release.check().and_then(|()| release.load_libraries(plugin))?;
    }
    // By default each process would take three quarters of every GPU at once.
    let memory =
        [("preallocate", Value::Bool(false)), ("memory_fraction", Value::Float(MEMORY_SHARE))];
    let own = local_rank()
        .filter(|_| !all_gpus)
        .map(|rank| ("visible_devices", Value::List(share(count, rank))));
    // NCCL refuses two ranks on one GPU.
    let is_own = !all_gpus && local_rank().is_none_or(|[_, ranks]| ranks <= count);
    let place = PEERS.get().filter(|_| is_own).into_iter().flat_map(|peers| peers.place());
    let job = [NODE, "num_nodes"].into_iter().zip(place.map(|it| Value::Int(it as i64)));
    Ok(memory.into_iter().chain(own).chain(job).collect())
}

/// This process's rank among those on its host, and their number: from Open MPI, or MPICH.
fn local_rank() -> Option<[usize; 2]> {
    let number = |name| variable(name)?.to_str()?.parse().ok();
    let names = [
        ["OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"],
        ["MPI_LOCALRANKID", "MPI_LOCALNRANKS"],
    ];
    let pair = |[rank, ranks]: [&'static str; 2]| Some([number(rank)?, number(ranks)?]);
    names.into_iter().find_map(pair).filter(|[rank, ranks]| rank < ranks)
}

/// An equal block of the GPUs for each rank. With too few, ranks take them in turn.
fn share(gpus: usize, [rank, ranks]: [usize; 2]) -> Vec<i64> {
    let each = (gpus / ranks).max(1);
    (rank * each..(rank + 1) * each).map(|gpu| (gpu % gpus) as i64).collect()
}

/// XLA makes a Triton kernel of what looks like a softmax, and cannot always compile it if it joins arrays. Such a
/// program is compiled again without those kernels.
pub(super) fn compile_with_retry<T>(
    options: &CompileOptions,
    compile: impl Fn(&CompileOptions) -> Result<T>,
) -> Result<T> {
    let compile = |options: &CompileOptions| super::quiet::compiling(options, || compile(options));
    match compile(options) {
        // That is how MLIR reports a kernel that is not well formed.
        Err(Error::Xla { message, .. }) if message.contains("error: loc(") => {
            log(format_args!("a program is compiled again, without Triton's softmax"));
            compile(&options.clone().listing("xla_disable_hlo_passes", "triton-softmax-rewriter"))
        }
        outcome => outcome,
    }
}
