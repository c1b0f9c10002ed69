//! From a finished program to numbers: the process's client, arrays on its devices, compiled
//! programs, and the cache that runs single ops.

mod array;
mod backend;
mod block;
mod compiled;
pub(crate) mod eager;
mod explain;
pub mod job;
mod machine;
mod memory;
mod operands;
mod place;
mod portable;
mod proof;
mod reshard;

pub(crate) use array::Array;
pub use backend::{Backend, Config, Profiler, backend, configure};
pub(crate) use backend::{debugs_nans, precision};
use block::Place;
pub(crate) use compiled::Compiled;
pub(crate) use explain::explain;
pub(crate) use machine::{Machine, can_partition, check_devices};
pub(crate) use operands::shardings_of;
pub(crate) use place::{joined_across_hosts, laid_out};
pub use portable::{Loaded, Portable, Replay, reported};
pub(crate) use traxel_compiler::Plan;
pub use traxel_compiler::PortableModule;
