//! The plugin driver: XLA as a shared library with PJRT's C API, opened at run time.

mod absent_gpu;
pub(crate) mod accelerators;
mod buffer;
mod client;
mod compile_options;
pub(crate) mod cuda;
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
mod quiet;

pub use absent_gpu::{optimized_hlo_on, plan_on};
pub use install::{install_plugin, install_plugin_wheel, installed_plugin};

use traxel_base::Variable;

use self::client::PluginClient;
use crate::backend::Backend;
use crate::{ClientOptions, Platform, Result};

pub(crate) fn connect(options: &ClientOptions) -> Result<Box<dyn Backend>> {
    let client = match Variable::Plugin.get() {
        Some(path) => PluginClient::new(path.as_ref(), options),
        None => {
            let platform = options.platform.unwrap_or(Platform::Cpu);
            let path = if platform == Platform::Cpu { install_plugin } else { accelerators::find };
            PluginClient::new(&path(platform)?, &options.clone().platform(platform))
        }
    };
    Ok(Box::new(client?))
}
