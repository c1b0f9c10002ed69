//! From a finished program to numbers: the process's client, arrays on its devices, compiled
//! programs, and the cache that runs single ops.

mod array;
mod backend;
mod compiled;
pub(crate) mod eager;
mod memory;
mod place;
mod plan;
mod portable;

pub(crate) use array::Array;
pub use backend::{Backend, Config, Profiler, backend, configure};
pub(crate) use backend::{debugs_nans, is_at_hand, precision};
pub(crate) use compiled::Compiled;
pub(crate) use memory::show_bytes;
pub use place::{device_put, shard};
pub(crate) use plan::{Mapping, Plan};
pub use portable::{Loaded, Portable, PortableModule};
