//! Which CUDA plugin suits this machine, and the libraries that it needs there.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use libloading::Library;

use crate::Result;
use crate::error::unavailable;
use crate::nvidia::Driver;
use crate::plugin::accelerators::{CUDA_12, CUDA_13, Maker};
use crate::plugin::library::check_whole;

/// A major version of CUDA.
pub(super) struct Release {
    major: i32,
    maker: &'static Maker,
    /// NVIDIA's name for the oldest driver that runs it, and its oldest compute capability.
    least: (u32, [i32; 2]),
    /// What every client loads: the runtime, NVRTC, cuBLAS and cuDNN.
    libraries: [Needed; 4],
    /// The folder below `nvidia` that has `bin/ptxas`.
    toolkit: &'static str,
    cusolver: Needed,
}

/// A library's folder below `nvidia` in site-packages, its name, and its package.
type Needed = (&'static str, &'static str, &'static str);

/// The versions of the libraries whose kernels XLA picks among.
#[derive(Debug)]
pub struct Versions {
    pub cublas: [c_int; 3],
    pub cudnn: usize,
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
        toolkit: "cu13",
        cusolver: ("cu13", "libcusolver.so.12", "nvidia-cusolver"),
    },
    Release {
        major: 12,
        maker: &CUDA_12,
        least: (525, [5, 2]),
        libraries: [
            (
                "cuda_runtime",
                "libcudart.so.12",
                "nvidia-cuda-runtime-cu12",
            ),
            ("cuda_nvrtc", "libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12"),
            ("cublas", "libcublas.so.12", "nvidia-cublas-cu12"),
            ("cudnn", "libcudnn.so.9", "nvidia-cudnn-cu12"),
        ],
        toolkit: "cuda_nvcc",
        cusolver: ("cusolver", "libcusolver.so.11", "nvidia-cusolver-cu12"),
    },
];

impl Release {
    /// The one that a plugin is made for, if it lies where JAX's package puts it.
    pub fn of(plugin: &Path) -> Option<&'static Release> {
        RELEASES
            .iter()
            .find(|release| plugin.ends_with(release.maker.library))
    }

    /// With no driver there is nothing to go by, so any release passes.
    pub fn check(&self) -> Result<()> {
        let (
            Some(driver),
            Self {
                major,
                least: (name, capability),
                ..
            },
        ) = (Driver::get(), self)
        else {
            return Ok(());
        };
        let or_older = |fix: String| match major {
            12 => fix,
            _ => fix + ", or run `traxel plugin install cuda`, which picks a plugin that suits",
        };
        if driver.version < 1000 * major {
            let found = format!("{}.{}", driver.version / 1000, driver.version % 1000 / 10);
            return Err(unavailable(
                format!("NVIDIA's driver is too old: it runs CUDA {found}, and not {major}"),
                or_older(format!("update the driver to version {name} or later")),
            ));
        }
        let oldest = driver
            .gpus()
            .into_iter()
            .flatten()
            .map(|gpu| gpu.capability)
            .min();
        match oldest.filter(|found| found < capability) {
            Some([first, second]) => Err(unavailable(
                format!("CUDA {major} does not run a GPU of compute capability {first}.{second}"),
                or_older("hide that GPU with CUDA_VISIBLE_DEVICES".into()),
            )),
            None => Ok(()),
        }
    }

    /// NVIDIA's compiler for GPU code, if its wheel lies beside the plugin.
    pub fn toolkit(&self, plugin: &Path) -> Option<PathBuf> {
        let folder = wheels_beside(plugin)?.join(self.toolkit);
        folder.join("bin/ptxas").is_file().then_some(folder)
    }

    /// Loads what every client needs.
    pub fn load_libraries(&self, plugin: &Path) -> Result<Versions> {
        let [runtime, nvrtc, cublas, cudnn] = self.libraries;
        load(plugin, runtime)?;
        load(plugin, nvrtc)?;
        let cublas = load(plugin, cublas)?;
        let cudnn = load(plugin, cudnn)?;
        // SAFETY: `cudnn_graph.h` gives the function this signature.
        let cudnn = unsafe {
            let version = cudnn.get::<unsafe extern "C" fn() -> usize>("cudnnGetVersion");
            version.map_or(0, |version| version())
        };
        Ok(Versions {
            cublas: version_by(cublas, "cublasGetProperty"),
            cudnn,
        })
    }

    /// Lets programs call cuSOLVER, and gives its version.
    pub fn load_cusolver(&self, plugin: &Path) -> Result<[c_int; 3]> {
        let [_, _, cublas, _] = self.libraries;
        let cusolver = load(plugin, self.cusolver)?;
        let cublas = load(plugin, cublas)?;
        // SAFETY: they have those libraries' names.
        unsafe { crate::cusolver::provide([cusolver, cublas]) }.map_err(|cause| {
            unavailable(
                format!("{} cannot be used: {cause}", self.cusolver.1),
                "run `traxel plugin install cuda`",
            )
        })?;
        Ok(version_by(cusolver, "cusolverGetProperty"))
    }
}

fn wheels_beside(plugin: &Path) -> Option<PathBuf> {
    Some(
        std::path::absolute(plugin)
            .ok()?
            .ancestors()
            .nth(3)?
            .join("nvidia"),
    )
}

/// Loads a library for good, from NVIDIA's wheels beside the plugin, or else from the system.
fn load(plugin: &Path, (folder, name, package): Needed) -> Result<&'static Library> {
    let beside = wheels_beside(plugin).map(|wheels| wheels.join(folder).join("lib").join(name));
    let whole = beside.filter(|path| check_whole(path).is_ok());
    // SAFETY: these are the libraries that the plugin, whose code is already running, is made for.
    let library = unsafe {
        let own = whole.and_then(|path| Library::new(path).ok());
        own.map_or_else(|| Library::new(name), Ok)
    };
    let library = library.map_err(|_| {
        unavailable(
            format!("{} needs {name}, which cannot be loaded", plugin.display()),
            format!(
                "run `traxel plugin install cuda`; or install `{package}` with pip beside the \
                 plugin, or add the library's folder to LD_LIBRARY_PATH"
            ),
        )
    })?;
    Ok(Box::leak(Box::new(library)))
}

/// The major version, the minor one and the patch level, from a library's `...GetProperty`.
fn version_by(library: &Library, function: &str) -> [c_int; 3] {
    [0, 1, 2].map(|property| {
        let mut value = 0;
        // SAFETY: each of NVIDIA's libraries gives that function this signature.
        unsafe {
            let get = library.get::<unsafe extern "C" fn(c_int, *mut c_int) -> c_int>(function);
            if let Ok(get) = get {
                get(property, &mut value);
            }
        }
        value
    })
}

/// What to install: the newest release that the driver and the GPUs can run.
pub fn maker() -> Result<&'static Maker> {
    let [newer, older] = &RELEASES;
    newer
        .check()
        .map(|()| newer.maker)
        .or_else(|_| older.check().map(|()| older.maker))
}

/// The best plugin in traxel's home.
pub fn installed_in(home: &Path) -> Option<PathBuf> {
    RELEASES
        .iter()
        .find_map(|it| it.maker.installed_in(home).filter(|_| it.check().is_ok()))
}

/// The best plugin of a JAX that Python would import. If none suits, starting a client says why.
pub fn of_jax() -> Option<PathBuf> {
    // The first entry is the working directory, whose files nobody has chosen to run.
    let arguments = ["-c", "import sys; print(*sys.path[1:], sep='\\n')"];
    let output = Command::new("python3")
        .args(arguments)
        .stdin(Stdio::null())
        .output()
        .ok()?;
    let folders = String::from_utf8_lossy(&output.stdout);
    let found = RELEASES.iter().flat_map(|release| {
        let paths = folders
            .lines()
            .map(|folder| Path::new(folder).join(release.maker.library));
        paths
            .filter(|path| path.is_file())
            .map(move |path| (release, path))
    });
    found
        .min_by_key(|(release, _)| release.check().is_err())
        .map(|(_, path)| path)
}
