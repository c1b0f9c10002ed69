//! Arrays that are sharded over the devices of a mesh, and programs that run there.
//!
//! [`device_put`] lays arrays out. `jit` and eager ops then run on their mesh, and XLA adds the
//! collectives that they need. [`shard_map`] is for writing the collectives by hand.

mod map;
mod put;
mod rules;
mod slices;

pub use map::shard_map;
pub(crate) use put::put;
pub use put::{device_put, from_local};
pub use rules::Rules;
pub use slices::Slices;
pub use traxel_ir::{IntoSpec, Mesh, Sharding, SpecAxis};
