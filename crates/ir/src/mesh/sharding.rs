//! Which block of an array each device of a mesh holds.

use super::{HOSTS, Mesh, repeated};
use crate::{Dims, Error, Result, Type};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// For each axis of an array, the axes of a [`Mesh`] that shard it. Along the mesh's other axes,
/// devices hold copies.
///
/// It prints as its spec: `(data, ..)`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sharding {
    mesh: Mesh,
    spec: Arc<[Vec<Arc<str>>]>,
}

impl Sharding {
    pub(super) fn new(mesh: &Mesh, mut spec: Vec<Vec<Arc<str>>>) -> Sharding {
        // An axis of one device shards nothing, so shardings that differ only in it are equal.
        for names in &mut spec {
            names.retain(|name| mesh.digit(name).is_none_or(|(_, size)| size > 1));
        }
        while spec.pop_if(|names| names.is_empty()).is_some() {}
        Sharding { mesh: mesh.clone(), spec: spec.into() }
    }

    /// The mesh whose devices hold the blocks.
    pub fn mesh(&self) -> &Mesh {
        &self.mesh
    }

    /// The shape of each device's block of an array of this shape.
    pub fn block_shape(&self, shape: &[usize]) -> Vec<usize> {
        let counts = self.counts(shape.len());
        shape.iter().zip(counts).map(|(size, count)| size / count).collect()
    }

    /// Whether each device holds the whole array.
    pub fn is_replicated(&self) -> bool {
        self.spec.is_empty()
    }

    /// Whether other hosts hold blocks that this host lacks.
    pub fn spans_hosts(&self) -> bool {
        self.mesh.hosts() > 1 && self.uses(HOSTS)
    }
}

/// For traxel's own crates.
#[doc(hidden)]
impl Sharding {
    /// The axes of the mesh that shard this axis of the array, from the slowest.
    pub fn names(&self, axis: usize) -> &[Arc<str>] {
        self.spec.get(axis).map_or(&[], Vec::as_slice)
    }

    pub fn uses(&self, name: &str) -> bool {
        self.spec.iter().flatten().any(|used| **used == *name)
    }

    /// The sharding of an array with `count` more axes in front, which stay whole.
    pub fn after(&self, count: usize) -> Sharding {
        let whole_axes = vec![Vec::new(); count];
        Sharding::new(&self.mesh, [&whole_axes, &*self.spec].concat())
    }

    /// The same spec on another mesh, without the axes that the other mesh lacks.
    pub fn on(&self, mesh: &Mesh) -> Sharding {
        let mut spec = self.spec.to_vec();
        for names in &mut spec {
            names.retain(|name| mesh.digit(name).is_some());
        }
        Sharding::new(mesh, spec)
    }

    /// Whether a program on `mesh` can take an array that is laid out so, without moving it.
    pub fn fits(&self, mesh: &Mesh) -> bool {
        self.mesh == *mesh || (self.is_replicated() && self.mesh.devices() == mesh.devices())
    }

    fn digits(&self, axis: usize) -> impl Iterator<Item = (usize, usize)> {
        self.names(axis).iter().filter_map(|name| self.mesh.digit(name))
    }

    /// The number of blocks along each axis.
    pub fn counts(&self, rank: usize) -> Dims {
        (0..rank).map(|axis| self.digits(axis).map(|(_, size)| size).product()).collect()
    }

    /// The type of an array whose blocks have the type `block`.
    pub fn whole(&self, block: &Type) -> Type {
        let sizes = block.shape.iter().zip(self.counts(block.rank()));
        block.with_shape(&sizes.map(|(size, count)| size * count).collect::<Dims>())
    }

    /// The type of each block of an array of the type `whole`.
    pub fn block_type(&self, whole: &Type) -> Type {
        whole.with_shape(&self.block_shape(&whole.shape))
    }

    /// Which block along each axis the device at this position in the mesh has.
    pub fn block_index(&self, position: usize, rank: usize) -> Dims {
        let next = |index, (stride, size)| index * size + position / stride % size;
        (0..rank).map(|axis| self.digits(axis).fold(0, next)).collect()
    }

    /// The elements that the device at this position in the mesh has.
    pub fn block(&self, position: usize, shape: &[usize]) -> Vec<Range<usize>> {
        let indices = self.block_index(position, shape.len());
        let sides = self.block_shape(shape).into_iter().zip(indices);
        sides.map(|(size, index)| index * size..(index + 1) * size).collect()
    }

    /// Refuses an array that cannot be sharded so. `path` is what the user calls the array.
    pub fn check(&self, ty: &Type, path: &str) -> Result<()> {
        let refuse = |note: String, help: &str| {
            let title = format!("`{path}`, which is {ty}, cannot be sharded as {self}");
            Err(Error::mismatch(title).note(note).help(help))
        };
        let names: Vec<_> = self.spec.iter().flatten().collect();
        if let Some(name) = names.iter().find(|name| self.mesh.digit(name).is_none()) {
            let note = format!("the mesh ({}) has no axis {name:?}", self.mesh);
            let help = "name one of its axes, or write `..` for an axis that stays whole";
            return refuse(note, help);
        }
        if let Some(name) = repeated(&names, |name| name) {
            let note = format!("{name:?} stands twice");
            return refuse(note, "let each axis of the mesh shard only one axis of the array");
        }
        let rank = ty.rank();
        if self.spec.len() > rank {
            let note = format!("the spec has {} axes, and the array {rank}", self.spec.len());
            return refuse(note, "give this leaf a rule of its own; `()` leaves it whole");
        }
        for (axis, (size, count)) in ty.shape.iter().zip(self.counts(rank)).enumerate() {
            if !size.is_multiple_of(count) {
                let note = format!("axis {axis} has size {size}, which {count} does not divide");
                let help = "pad that axis, shard another, or give this leaf a rule of its own";
                return refuse(note, help);
            }
        }
        Ok(())
    }
}

impl fmt::Display for Sharding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |names: &Vec<Arc<str>>| match &names[..] {
            [] => "..".to_owned(),
            [only] => only.escape_debug().to_string(),
            all => format!("[{}]", all.join(", ").escape_debug()),
        };
        let axes: Vec<_> = self.spec.iter().map(show).collect();
        write!(f, "({})", axes.join(", "))
    }
}
