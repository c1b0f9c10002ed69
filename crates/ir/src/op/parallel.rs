//! Mapping over devices, and the ops through which the instances of a map talk to each other.

use crate::{Mesh, Program, ReduceOp, Sharding};
use std::sync::Arc;

/// Runs `size` instances of a body in step, and stacks every result along a new leading axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pmap {
    /// One instance.
    pub body: Arc<Program>,
    /// The name by which the body's collectives refer to this map. It hides an outer one.
    pub name: Option<Arc<str>>,
    /// The number of instances: at least 1.
    pub size: usize,
    /// For each operand, whether instance `i` gets its row `i`, rather than all of it.
    pub mapped: Vec<bool>,
    /// Set if the instances are the devices of this mesh, whose axes' names are then bound too.
    pub mesh: Option<Mesh>,
}

impl Pmap {
    /// The distance between neighbours along the axis of this name, and its size, if the map binds
    /// it.
    pub fn digit(&self, name: &str) -> Option<(usize, usize)> {
        if self.name.as_deref() == Some(name) {
            return Some((1, self.size));
        }
        self.mesh.as_ref()?.digit(name)
    }
}

/// What each device of a mesh runs on its own blocks, unseen by XLA's partitioner.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Manual {
    /// From blocks to blocks. Its replicas are the mesh's devices.
    pub local: Program,
    /// Which blocks it takes.
    pub operands: Vec<Sharding>,
    /// Which blocks it gives.
    pub results: Vec<Sharding>,
}

/// The instances that a collective spans.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum Axis {
    /// Those of the innermost enclosing `pmap` or `vmap` with this name.
    Named { name: Arc<str>, size: usize },
    /// Replicas of the whole program. Replica `r` has index `r / stride % size`, and talks to
    /// those that differ from it in that digit alone.
    Replicas { stride: usize, size: usize },
    /// The processes of a job, each of which runs the whole program. A replica talks to its like in
    /// the others.
    Hosts { size: usize },
}

impl Axis {
    /// The number of instances.
    pub fn size(&self) -> usize {
        match *self {
            Axis::Named { size, .. } | Axis::Replicas { size, .. } | Axis::Hosts { size } => size,
        }
    }
}

/// What instance `i` of `n` gets, where instance `j` gave `x_j`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Collective {
    /// `i`, as `i32[]`.
    Index,
    /// The sum, maximum or minimum of the `x_j`.
    Reduce(ReduceOp),
    /// The `x_j` stacked along a new leading axis.
    Gather,
    /// The sum of the `x_j[i]`; the leading axis has size `n`.
    ReduceScatter,
    /// The `x_j[i]` stacked; the leading axis has size `n`.
    AllToAll,
    /// `x_j` if `(j, i)` is listed, else zeros. No source or destination stands twice.
    Permute(Vec<(usize, usize)>),
}

impl Collective {
    pub(crate) fn name(&self) -> &'static str {
        match self {
            Collective::Index => "axis_index",
            Collective::Reduce(ReduceOp::Sum) => "psum",
            Collective::Reduce(ReduceOp::Prod) => "pprod",
            Collective::Reduce(ReduceOp::Max) => "pmax",
            Collective::Reduce(ReduceOp::Min) => "pmin",
            Collective::Gather => "all_gather",
            Collective::ReduceScatter => "psum_scatter",
            Collective::AllToAll => "all_to_all",
            Collective::Permute(_) => "ppermute",
        }
    }
}
