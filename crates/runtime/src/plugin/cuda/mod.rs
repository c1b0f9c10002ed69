//! What the CUDA plugin needs that other plugins do not.

mod compiler;
mod memory;
mod ranks;
mod releases;

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub(super) use self::compiler::Compiler;
use self::releases::{Release, Versions};
pub(super) use self::releases::{installed_in, maker, of_jax};
use super::accelerators::no_device;
use super::library::Api;
use super::named_values::Value;
use crate::error::unavailable;
use crate::nvidia::{Device, Driver};
use crate::{Platform, Result};

/// The option by which a client knows that it has peers.
pub(super) const NODE: &str = "node_id";

/// A machine on which a plugin can start a client.
pub(super) struct Machine {
    plugin: PathBuf,
    gpus: Vec<Device>,
    driver_version: i32,
    /// Not known for a plugin that is not in JAX's package.
    versions: Option<Versions>,
    cusolver: OnceLock<Result<[i32; 3]>>,
}

impl Machine {
    /// Checks the driver, the GPUs and the libraries, since the plugin's own errors name no fix.
    pub fn check(plugin: &Path) -> Result<Self> {
        let missing = |cause: &str| no_device(Platform::Cuda, cause);
        let driver = Driver::get().ok_or_else(|| missing("NVIDIA's driver is not installed"))?;
        let gpus = match driver.gpus() {
            Ok(gpus) if !gpus.is_empty() => gpus,
            Ok(_) | Err(100) => return Err(missing("the driver sees none")),
            Err(number) => {
                return Err(missing(&format!(
                    "the driver fails with CUDA error {number}"
                )));
            }
        };
        let load = |release: &Release| {
            release
                .check()
                .and_then(|()| release.load_libraries(plugin))
        };
        let versions = Release::of(plugin).map(load).transpose()?;
        Ok(Self {
            plugin: plugin.to_owned(),
            gpus,
            driver_version: driver.version,
            versions,
            cusolver: OnceLock::new(),
        })
    }

    /// Which GPUs the client opens, how it takes their memory, and its place in a job.
    pub fn client_options(&self, api: Api, all_gpus: bool) -> Result<Vec<(&'static str, Value)>> {
        let share = ranks::share(&self.gpus, all_gpus)?;
        let mut options = memory::options(api, share.may_be_shared)?;
        if share.gpus.len() < self.gpus.len() {
            let own = share.gpus.iter().map(|&gpu| gpu as i64).collect();
            options.push(("visible_devices", Value::List(own)));
        }
        if let Some([rank, ranks]) = share.place {
            options.push((NODE, Value::Int(rank as i64)));
            options.push(("num_nodes", Value::Int(ranks as i64)));
        }
        Ok(options)
    }

    /// The oldest GPU's.
    pub fn capability(&self) -> Option<[i32; 2]> {
        self.gpus.iter().map(|gpu| gpu.capability).min()
    }

    /// Loads it the first time, and gives its version.
    pub fn cusolver(&self) -> Result<[i32; 3]> {
        let unknown = || {
            unavailable(
                format!(
                    "it is not known which CUDA {} is made for",
                    self.plugin.display()
                ),
                "leave the plugin in the folders of its package",
            )
        };
        let load = || {
            Release::of(&self.plugin)
                .ok_or_else(unknown)?
                .load_cusolver(&self.plugin)
        };
        self.cusolver.get_or_init(load).clone()
    }

    /// Differs between any two machines whose libraries may have other kernels.
    pub fn identity(&self) -> String {
        let versions = self.versions.as_ref().map(|it| (it.cublas, it.cudnn));
        format!("{:?}", (self.driver_version, versions))
    }
}
