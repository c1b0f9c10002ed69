//! From a finished program to numbers: the process's client, arrays on its devices, compiled
//! programs, and the cache that runs single ops.

mod array;
mod backend;
mod block;
mod compiled;
pub(crate) mod eager;
pub mod job;
mod layout;
mod memory;
mod place;
mod plan;
mod portable;
mod proof;
mod reshard;

pub(crate) use array::Array;
pub use backend::{Backend, Config, Profiler, backend, configure};
pub(crate) use backend::{debugs_nans, is_at_hand, precision};
use block::Place;
pub(crate) use compiled::Compiled;
pub(crate) use layout::shardings_of;
pub(crate) use memory::show_bytes;
pub(crate) use place::laid_out;
pub use place::{device_put, shard};
pub(crate) use plan::{Mapping, Plan};
pub use portable::{Loaded, Portable, PortableModule};
