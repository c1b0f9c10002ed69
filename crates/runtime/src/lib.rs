//! Devices, buffers and executables for traxel, over PJRT.
//!
//! This crate takes serialised `HloModuleProto`s and knows no IR. [`Client`], [`Executable`] and
//! [`Buffer`] check every request before a driver sees it, because XLA answers some mistakes by
//! aborting the process. It is the only crate of the workspace with `unsafe` code.

mod at_exit;
mod backend;
mod buffer;
mod by_blocks;
mod cache;
mod callback;
mod client;
mod cusolver;
mod custom_call;
mod dump;
mod error;
mod executable;
mod fused;
mod gpu;
mod handlers;
mod in_flight;
mod kernel_call;
mod log;
mod log_level;
mod nvidia;
mod options;
mod peers;
mod plugin;
mod pool;
mod profile;
mod rows;
mod session;
mod shape;
mod signature;
mod subnormals;
mod unoptimised;
#[cfg(feature = "xla-rs")]
mod xla_rs;

use traxel_base::{DType, Error, Result};

pub use backend::{DeviceInfo, MemoryStats};
pub use buffer::Buffer;
pub use callback::{Compute, HostCall};
pub use client::Client;
pub use executable::{Executable, launches};
pub use fused::run_fused;
pub use gpu::Gpu;
pub use kernel_call::{best_isa, has_fast_kernels};
pub use log::log;
pub use log_level::quiet_xla;
pub use options::{ClientOptions, CompileOptions, Driver, OptionValue, Platform};
pub use peers::{Peers, set_peers};
pub use plugin::{install_plugin, install_plugin_wheel, installed_plugin};
pub use plugin::{optimized_hlo_on, plan_on};
pub use profile::{DeviceOp, Profiler};
pub use unoptimised::slow_build_note;
#[cfg(feature = "xla-rs")]
pub use xla_rs::{canonical_hlo_from_proto, canonical_hlo_from_text, hlo_text_to_proto};
