//! The plugin driver: XLA as a shared library with PJRT's C API, opened at run time.

mod absent_gpu;
mod accelerators;
#[cfg(target_os = "linux")]
mod arena;
mod buffer;
mod client;
mod compile_options;
mod connection;
mod cuda;
mod executable;
mod ffi;
pub(crate) mod ffi_extension;
mod install;
mod key_values;
#[cfg(test)]
mod layout_tests;
mod library;
mod named_values;
mod partitioner;
mod pip;
mod profiler;
mod registration;
mod staging;

pub use absent_gpu::{optimized_hlo_on, plan_on};
pub(crate) use install::find_accelerator;
pub use install::{install_plugin, install_plugin_wheel, installed_plugin};

use traxel_base::Variable;

use self::client::PluginClient;
use crate::backend::Backend;
use crate::{ClientOptions, Platform, Result};

pub(crate) fn connect(options: &ClientOptions) -> Result<Box<dyn Backend>> {
    if let Some(path) = Variable::Plugin.get() {
        return Ok(Box::new(PluginClient::new(path.as_ref(), options)?));
    }
    let platform = options.platform.unwrap_or(Platform::Cpu);
    let path = match platform {
        Platform::Cpu => install_plugin(platform)?,
        Platform::Cuda | Platform::Tpu => find_accelerator(platform)?,
    };
    let client = PluginClient::new(&path, &options.clone().platform(platform))?;
    // Only the pinned plugin is known to free all its arrays itself.
    #[cfg(target_os = "linux")]
    if let (Platform::Cpu, Ok(path)) = (platform, path.canonicalize()) {
        arena::serve(&path);
    }
    Ok(Box::new(client))
}

/// The bytes that are kept for the next call.
pub(crate) fn idle_memory() -> usize {
    #[cfg(target_os = "linux")]
    return arena::idle_bytes();
    #[cfg(not(target_os = "linux"))]
    0
}

/// Gives the system the memory that is kept for the next call.
fn release_idle_memory() {
    #[cfg(target_os = "linux")]
    arena::release_idle();
}

/// Whether [`connect`] would find a plugin for this platform with no download.
pub(crate) fn is_at_hand(platform: Platform) -> bool {
    if Variable::Plugin.get().is_some() {
        return true;
    }
    match platform {
        Platform::Cpu => installed_plugin(platform).is_some(),
        Platform::Cuda | Platform::Tpu => find_accelerator(platform).is_ok(),
    }
}
