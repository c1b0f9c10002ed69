//! Finds a platform's plugin in traxel's home, or puts it there. The CPU's is installed once,
//! checked against a pinned hash, and whole or not at all.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use traxel_base::{Variable, home};

use super::accelerators::{TPU, no_device};
use super::staging::Staging;
use super::{cuda, pip};
use crate::error::{bad_input, unavailable, unwritable};
use crate::{Platform, Result};

#[cfg(test)]
#[path = "install_tests.rs"]
mod tests;

const REQUIREMENT: &str = "xla-cpu-pjrt==0.0.1";
const SHA256: &str = match cfg!(target_arch = "aarch64") {
    true => "8f613be6e891858f40d64f9799319502fff42689661944fc18a6ffd8210b30c9",
    false => "55837b6b7b47daa717f2d9a5a03563ea0ceaa338d06a81a1e2d3f060d960decc",
};
const FOLDER: &str = "plugins/xla-cpu-pjrt-0.0.1";
const LIBRARY: &str = "xla_cpu_pjrt.so";
/// Each file's folder in the wheel, and its name. The library comes last: it marks success.
const FILES: [(&str, &str); 2] = [
    ("xla_plugins/xla_cpu_pjrt/include", "pjrt_c_api.h"),
    ("xla_plugins/xla_cpu_pjrt", LIBRARY),
];

/// The path of the plugin in traxel's home, if it is there. Downloads nothing.
pub fn installed_plugin(platform: Platform) -> Option<PathBuf> {
    let home = home().ok()?;
    match platform {
        Platform::Cpu => installed_in(&home),
        Platform::Cuda => cuda::installed_in(&home),
        Platform::Tpu => TPU.installed_in(&home),
    }
}

fn installed_in(home: &Path) -> Option<PathBuf> {
    Some(home.join(FOLDER).join(LIBRARY)).filter(|path| path.is_file())
}

/// Downloads a platform's PJRT plugin into `TRAXEL_HOME` with pip, unless it is there, and returns
/// its path. The first op does this for the CPU; call it to do so ahead of time, or for a GPU or
/// TPU.
///
/// # Errors
/// If pip is missing, the download fails, or the folder cannot be written.
pub fn install_plugin(platform: Platform) -> Result<PathBuf> {
    match platform {
        Platform::Cpu => install_once(&home()?, SHA256, download),
        Platform::Cuda => cuda::maker()?.install(&home()?),
        Platform::Tpu => TPU.install(&home()?),
    }
}

/// Returns the wheel's path in `folder`, which must be empty.
fn download(folder: &Path) -> Result<PathBuf> {
    let failure = |cause: &str, fix: &str| {
        unavailable(
            format!("cannot download XLA's CPU plugin: {cause}"),
            format!(
                "{fix}; or run `pip download --no-deps {REQUIREMENT}` on another machine and \
                 `traxel plugin install WHEEL` on this one; or set TRAXEL_PLUGIN to a plugin"
            ),
        )
    };
    pip::run(folder, &["download", "--dest=.", REQUIREMENT], failure)?;
    let mut files = folder
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    files
        .find(|path| path.extension().is_some_and(|extension| extension == "whl"))
        .ok_or_else(|| failure("pip saved no wheel", "check pip's settings"))
}

/// Installs the CPU plugin from its wheel, for a machine that is offline, and returns its path.
///
/// # Errors
/// If the file is not the wheel that traxel pins, or `TRAXEL_HOME` cannot be written.
pub fn install_plugin_wheel(wheel: &Path) -> Result<PathBuf> {
    check_system()?;
    let wheel = open_checked(wheel, SHA256).map_err(|cause| {
        bad_input(
            format!("cannot install {}: {cause}", wheel.display()),
            format!(
                "get the wheel with `pip download --no-deps {REQUIREMENT}`; for any other plugin, \
                 set TRAXEL_PLUGIN to its shared library"
            ),
        )
    })?;
    let home = home()?;
    unpack(wheel, &Staging::lock(&home)?, &home)
}

/// `download` saves the wheel in the folder that it is given.
fn install_once(
    home: &Path,
    sha256: &str,
    download: impl FnOnce(&Path) -> Result<PathBuf>,
) -> Result<PathBuf> {
    // Before the lock, so that a home that is ready may be read-only.
    if let Some(path) = installed_in(home) {
        return Ok(path);
    }
    check_system()?;
    let staging = Staging::lock(home)?;
    // Another process may have done the work while this one waited for the lock.
    if let Some(path) = installed_in(home) {
        return Ok(path);
    }
    eprintln!("Downloading XLA's CPU plugin ({REQUIREMENT}, 63 MB); this happens once");
    let wheel = open_checked(&download(&staging.folder)?, sha256).map_err(|cause| {
        unavailable(
            format!("pip's download of {REQUIREMENT} cannot be used: {cause}"),
            "check pip's mirror and cache, or get the wheel elsewhere and run `traxel plugin \
             install WHEEL`",
        )
    })?;
    let path = unpack(wheel, &staging, home)?;
    eprintln!("Installed {}", path.display());
    Ok(path)
}

fn check_system() -> Result<()> {
    let has_processor = cfg!(any(target_arch = "x86_64", target_arch = "aarch64"));
    if has_processor && cfg!(all(target_os = "linux", target_env = "gnu")) {
        return Ok(());
    }
    Err(unavailable(
        "XLA's CPU plugin is published only for Linux with glibc, on x86-64 and aarch64",
        "run `scripts/setup-xla-rs`, build with `--features xla-rs` and set TRAXEL_DRIVER=xla-rs; \
         or set TRAXEL_PLUGIN to a plugin built for this system",
    ))
}

/// Returns the open file, so that what gets unpacked is what was checked.
fn open_checked(wheel: &Path, sha256: &str) -> Result<File, String> {
    let mut hasher = Sha256::new();
    let file = File::open(wheel)
        .and_then(|mut file| {
            io::copy(&mut file, &mut hasher)
                .and(file.rewind())
                .and(Ok(file))
        })
        .map_err(|error| error.to_string())?;
    match format!("{:x}", hasher.finalize()) {
        found if found == sha256 => Ok(file),
        found => Err(format!("its SHA-256 checksum is {found}, not {sha256}")),
    }
}

/// Moves the wheel's files into `home`, by way of the staging folder, and returns the library's
/// path.
fn unpack(wheel: File, staging: &Staging, home: &Path) -> Result<PathBuf> {
    let target = home.join(FOLDER);
    let unpack = || -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(wheel)?;
        for (folder, name) in FILES {
            let mut file = File::create(staging.folder.join(name))?;
            io::copy(
                &mut archive.by_name(&format!("{folder}/{name}"))?,
                &mut file,
            )?;
            file.sync_all()?;
        }
        // Renaming also leaves the old file intact for a process that has it mapped.
        fs::create_dir_all(&target)?;
        for (_, name) in FILES {
            fs::rename(staging.folder.join(name), target.join(name))?;
        }
        Ok(())
    };
    unpack().map_err(|error| unwritable(&target, error, Variable::Home))?;
    Ok(target.join(LIBRARY))
}

/// The plugin for an accelerator. It is too large to download unasked.
pub(crate) fn find_accelerator(platform: Platform) -> Result<PathBuf> {
    let of_jax = || (platform == Platform::Cuda).then(cuda::of_jax).flatten();
    let path = installed_plugin(platform).or_else(of_jax).ok_or_else(|| {
        unavailable(
            format!("the plugin for {platform} is not installed"),
            format!("run `traxel plugin install {platform}`, or set TRAXEL_PLUGIN to one"),
        )
    })?;
    // Without a TPU, its library would wait for minutes for the cloud's metadata server.
    if platform == Platform::Tpu && !has_tpu() {
        return Err(no_device(platform, "none is on this machine's PCI bus"));
    }
    Ok(path)
}

/// Google's own network and storage cards have the same vendor, and those classes.
fn has_tpu() -> bool {
    let devices = fs::read_dir("/sys/bus/pci/devices")
        .into_iter()
        .flatten()
        .flatten();
    devices.map(|device| device.path()).any(|device| {
        let [vendor, class] = ["vendor", "class"]
            .map(|name| fs::read_to_string(device.join(name)).unwrap_or_default());
        vendor.trim() == "0x1ae0" && !class.starts_with("0x01") && !class.starts_with("0x02")
    })
}
