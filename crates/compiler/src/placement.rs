//! Which devices run a program, and which block of each parameter and result each device has.

use std::sync::Arc;
use traxel_ir::{Mesh, Sharding};

/// Where a program and its arrays are.
#[derive(Clone, Debug)]
pub struct Placement {
    /// The devices that run the program.
    pub mesh: Mesh,
    /// How the work is divided among them.
    pub form: Form,
    /// The sharding of each parameter.
    pub params: Vec<Sharding>,
    /// The sharding of each result, or `None` if XLA is to choose it.
    pub results: Vec<Option<Sharding>>,
    /// Whether the user chose the mesh. The results then take later programs to it too.
    pub is_committed: bool,
}

/// How a program's work is divided among the devices of its mesh.
#[derive(Clone, Debug)]
pub enum Form {
    /// The program is written over whole arrays, and XLA's partitioner shards it.
    Partitioned,
    /// The program is written over one device's blocks, and every device runs it.
    ///
    /// This form needs no partitioner. So it can call the CPU's kernels, run on xla-rs, and cross
    /// hosts.
    Replicas {
        /// The axes that the program's collectives can name. They are the mesh's first axes. Along
        /// the mesh's other axes, devices do the same work, except inside a nested `pmap`.
        instances: Mesh,
    },
}

/// How a `pmap` divides its arrays.
#[derive(Clone, Debug)]
pub struct Mapping {
    /// The name of the mapped axis.
    pub name: Option<Arc<str>>,
    /// The number of instances.
    pub size: usize,
    /// For each parameter, whether each instance gets its own row, and not the whole array.
    pub params: Vec<bool>,
    /// For each result, whether the instances' results are stacked, and not all the same.
    pub results: Vec<bool>,
    /// The devices to use; by default the first ones.
    pub devices: Option<Vec<usize>>,
}
