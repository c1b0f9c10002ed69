//! Installs a maker's plugin for a GPU or TPU, with the libraries that it needs, by pip.

use std::fs;
use std::path::{Path, PathBuf};

use traxel_base::Variable;

use super::pip;
use super::staging::Staging;
use crate::error::{unavailable, unwritable};
use crate::{Error, Platform, Result};

pub(super) struct Maker {
    /// What messages call it.
    name: &'static str,
    /// Below traxel's home.
    folder: &'static str,
    /// Below the folder. It finds the other packages' libraries by their places beside it.
    pub library: &'static str,
    size: &'static str,
    requirements: &'static [&'static str],
}

// The plugins and the least versions that JAX 0.10.2 is released with.

pub(super) const CUDA_12: Maker = Maker {
    name: "the plugin for CUDA 12",
    folder: "plugins/jax-cuda12-pjrt-0.10.2",
    library: "jax_plugins/xla_cuda12/xla_cuda_plugin.so",
    size: "5 GB",
    requirements: &[
        "jax-cuda12-pjrt==0.10.2",
        "nvidia-cublas-cu12>=12.1.3.1",
        "nvidia-cuda-cupti-cu12>=12.1.105",
        "nvidia-cuda-nvcc-cu12>=12.6.85",
        "nvidia-cuda-nvrtc-cu12>=12.1.55",
        "nvidia-cuda-runtime-cu12>=12.1.105",
        "nvidia-cudnn-cu12>=9.8,<10",
        "nvidia-cufft-cu12>=11.0.2.54",
        "nvidia-cusolver-cu12>=11.4.5.107",
        "nvidia-cusparse-cu12>=12.1.0.106",
        "nvidia-nccl-cu12>=2.18.1",
        "nvidia-nvjitlink-cu12>=12.1.105",
        "nvidia-nvshmem-cu12>=3.2.5",
    ],
};

pub(super) const CUDA_13: Maker = Maker {
    name: "the plugin for CUDA 13",
    folder: "plugins/jax-cuda13-pjrt-0.10.2",
    library: "jax_plugins/xla_cuda13/xla_cuda_plugin.so",
    size: "4 GB",
    requirements: &[
        "jax-cuda13-pjrt==0.10.2",
        "nvidia-cublas>=13.0.0.19,<14",
        "nvidia-cuda-cupti>=13.0.48,<14",
        "nvidia-cuda-nvcc>=13.0.48,<14",
        "nvidia-cuda-nvrtc>=13.0.48,<14",
        "nvidia-cuda-runtime>=13.0.48,<14",
        "nvidia-cudnn-cu13>=9.12.0.46,<10",
        "nvidia-cufft>=12.0.0.15,<13",
        "nvidia-cusolver>=12.0.3.29,<13",
        "nvidia-cusparse>=12.6.2.49,<13",
        "nvidia-nccl-cu13>=2.27.7",
        "nvidia-nvjitlink>=13.0.39,<14",
        "nvidia-nvshmem-cu13>=3.3.20",
        "nvidia-nvvm>=13.0.48,<14",
    ],
};

/// As much of that as compiling needs.
pub(super) const CUDA_COMPILER: Maker = Maker {
    name: "XLA's compiler for CUDA",
    folder: "plugins/cuda13-compiler-0.10.2",
    size: "0.7 GB",
    requirements: &[
        "jax-cuda13-pjrt==0.10.2",
        "nvidia-cuda-nvcc>=13.0.48,<14",
        "nvidia-cuda-runtime>=13.0.48,<14",
        "nvidia-nvvm>=13.0.48,<14",
    ],
    ..CUDA_13
};

pub(super) const TPU: Maker = Maker {
    name: "the plugin for TPUs",
    folder: "plugins/libtpu-0.0.42",
    library: "libtpu/libtpu.so",
    size: "1 GB",
    requirements: &["libtpu==0.0.42.*"],
};

impl Maker {
    pub fn installed_in(&self, home: &Path) -> Option<PathBuf> {
        Some(home.join(self.folder).join(self.library)).filter(|path| path.is_file())
    }

    pub fn install(&self, home: &Path) -> Result<PathBuf> {
        if let Some(path) = self.installed_in(home) {
            return Ok(path);
        }
        let staging = Staging::lock(home)?;
        // Another process may have done the work while this one waited for the lock.
        if let Some(path) = self.installed_in(home) {
            return Ok(path);
        }
        let Self {
            name,
            size,
            requirements,
            ..
        } = self;
        eprintln!(
            "Downloading {name} and its libraries ({}, about {size} once unpacked)",
            requirements[0]
        );
        let failure = |cause: &str, fix: &str| {
            unavailable(
                format!("cannot install {name}: {cause}"),
                format!(
                    "{fix}. With no network, set PIP_NO_INDEX=1, and PIP_FIND_LINKS to a folder \
                     from `pip download --no-deps '{}'`",
                    requirements.join("' '")
                ),
            )
        };
        let arguments = [
            "install",
            "--no-compile",
            "--no-cache-dir",
            "--no-user",
            "--target=packages",
        ];
        pip::run(
            &staging.folder,
            &[&arguments, *requirements].concat(),
            failure,
        )?;
        let packages = staging.folder.join("packages");
        let target = home.join(self.folder);
        if !packages.join(self.library).is_file() {
            return Err(failure(
                &format!("its package has no {}", self.library),
                "check pip's mirror",
            ));
        }
        // Only what lost its library can be in the way.
        let _ = fs::remove_dir_all(&target);
        fs::rename(packages, &target)
            .map_err(|error| unwritable(&target, error, Variable::Home))?;
        Ok(target.join(self.library))
    }
}

pub(crate) fn no_device(platform: Platform, cause: impl std::fmt::Display) -> Error {
    let (device, check) = match platform {
        Platform::Tpu => ("TPU", "run on a TPU's own host"),
        _ => (
            "NVIDIA GPU",
            "check that `nvidia-smi` lists one, with a driver of 525 or later",
        ),
    };
    unavailable(
        format!("no {device} can be used: {cause}"),
        format!("{check}; or use `--platform cpu`"),
    )
}
