//! Puts the CPU plugin into traxel's home: once, checked against a pinned hash, whole or not at all.

use std::fs::{self, File, TryLockError};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};
use traxel_base::{Variable, home};

use super::accelerators::TPU;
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
const FILES: [(&str, &str); 2] =
    [("xla_plugins/xla_cpu_pjrt/include", "pjrt_c_api.h"), ("xla_plugins/xla_cpu_pjrt", LIBRARY)];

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

/// Downloads the platform's plugin with pip, unless it is installed, and returns its path.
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
    let mut files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    files
        .find(|path| path.extension().is_some_and(|extension| extension == "whl"))
        .ok_or_else(|| failure("pip saved no wheel", "check pip's settings"))
}

/// Installs the CPU plugin from its wheel, for a machine that is offline, and returns its path.
pub fn install_plugin_wheel(wheel: &Path) -> Result<PathBuf> {
    check_system()?;
    let wheel = open_checked(wheel, SHA256).map_err(|cause| {
        bad_input(
            format!("cannot install {}: {cause}", wheel.display()),
            format!(
                "get the wheel with `pip download --no-deps {REQUIREMENT}`; \
                 for any other plugin, set TRAXEL_PLUGIN to its shared library"
            ),
        )
    })?;
    Staging::lock(&home()?)?.unpack(wheel)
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
            "check pip's mirror and cache, or get the wheel elsewhere \
             and run `traxel plugin install WHEEL`",
        )
    })?;
    let path = staging.unpack(wheel)?;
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
        "run `scripts/setup-xla-rs` and build with `--features xla-rs`, \
         or set TRAXEL_PLUGIN to a plugin built for this system",
    ))
}

/// Returns the open file, so that what gets unpacked is what was checked.
fn open_checked(wheel: &Path, sha256: &str) -> Result<File, String> {
    let mut hasher = Sha256::new();
    let file = File::open(wheel)
        .and_then(|mut file| io::copy(&mut file, &mut hasher).and(file.rewind()).and(Ok(file)))
        .map_err(|error| error.to_string())?;
    match format!("{:x}", hasher.finalize()) {
        found if found == sha256 => Ok(file),
        found => Err(format!("its SHA-256 checksum is {found}, not {sha256}")),
    }
}

/// The right to install, and an empty folder to work in, on the same file system as the target.
pub(super) struct Staging {
    pub folder: PathBuf,
    target: PathBuf,
    _lock: File,
}

impl Staging {
    pub fn lock(home: &Path) -> Result<Self> {
        Self::lock_in(home).map_err(|error| unwritable(home, error, Variable::Home))
    }

    fn lock_in(home: &Path) -> io::Result<Self> {
        let plugins = home.join("plugins");
        fs::create_dir_all(&plugins)?;
        let lock = File::create(plugins.join(".lock"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            eprintln!("Waiting for another process to install a plugin");
        }
        lock.lock()?;
        // The name is fixed, so that the leftovers of a killed process get cleared.
        let folder = plugins.join(".staging");
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir(&folder)?;
        Ok(Self { folder, target: home.join(FOLDER), _lock: lock })
    }

    fn unpack(&self, wheel: File) -> Result<PathBuf> {
        let unpack = || -> io::Result<()> {
            let mut archive = zip::ZipArchive::new(wheel)?;
            for (folder, name) in FILES {
                let mut file = File::create(self.folder.join(name))?;
                io::copy(&mut archive.by_name(&format!("{folder}/{name}"))?, &mut file)?;
                file.sync_all()?;
            }
            // Renaming also leaves the old file intact for a process that has it mapped.
            fs::create_dir_all(&self.target)?;
            FILES.iter().try_for_each(|(_, name)| {
                fs::rename(self.folder.join(name), self.target.join(name))
            })
        };
        unpack().map_err(|error| unwritable(&self.target, error, Variable::Home))?;
        Ok(self.target.join(LIBRARY))
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}
